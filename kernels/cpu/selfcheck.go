package cpu

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"tacho/kernels"
	"tacho/kernels/optest"
)

// A selfCheck remembers which variants have matched the reference in this
// process. It covers processors and compilers that tacho's tests have not met.
type selfCheck struct {
	sync.Mutex                 // the ranks of a group share one
	failed     map[string]bool // by op, variant and type
}

func newSelfCheck() *selfCheck { return &selfCheck{failed: map[string]bool{}} }

// vet checks the tuned variants that fit op, best first, until one passes. Those that fail become unsupported.
func (d *device) vet(op kernels.Op, variants []kernels.Variant) {
	if d.NoSelfCheck || d.vetting {
		return
	}
	k := optest.Checker{Device: d, DType: kernels.F32, KVDType: optest.Float8Cache(op)}
	for o, x := range op.Operands() {
		if o.Weight || o.Role == kernels.RoleKeys && x.Present() && k.KVDType == 0 {
			k.DType = x.Type
		}
	}
	for i, v := range variants {
		if v.Unsupported != "" {
			continue
		}
		if v.Name == kernels.Plain || d.isFile(v.Name) || d.passes(op.Def.Name, v.Name, k) {
			return
		}
		variants[i].Unsupported = "failed its self-check on this processor"
	}
}

func (d *device) passes(op, variant string, k optest.Checker) bool {
	t := cmp.Or(k.KVDType, k.DType)
	s, key := d.checks, fmt.Sprint(op, " ", variant, " ", t)
	s.Lock()
	defer s.Unlock()
	if failed, ok := s.failed[key]; ok {
		return !failed
	}
	d.vetting = true
	err := runCases(op, variant, k)
	d.vetting, s.failed[key] = false, err != nil
	if err != nil {
		fmt.Fprintf(d.Warnings, "warning: SELF-CHECK FAILED: variant %s of %s is wrong in %v on this processor, and is dropped: %v\n", variant, op, t, err)
	}
	return err == nil
}

// runCases runs the op's first case that the variant fits, and its last: a small one and a deep one.
func runCases(op, variant string, checker optest.Checker) error {
	checker.Only = func(_ kernels.Op, name string) bool { return name == variant }
	cases := slices.DeleteFunc(optest.Cases(), func(c optest.Case) bool { return c.Op != op })
	for range 2 {
		for _, c := range cases {
			results, err := checker.Check(c)
			if err != nil {
				return err
			}
			if r := results[0]; r.Err != nil {
				return r.Err
			} else if r.Unsupported == "" {
				break
			}
		}
		slices.Reverse(cases)
	}
	return nil
}
