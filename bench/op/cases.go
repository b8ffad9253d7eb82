// Package op lists, checks and times a device's variants one op at a time: on
// each op's awkward cases, at the shapes of a model, and on saved ops.
// docs/op.md describes what it prints.
package op

import (
	"fmt"
	"slices"

	"tacho/kernels"
	"tacho/kernels/optest"
)

// CheckVariants runs the variants that `which` picks on their ops' awkward cases,
// with weights and caches of type t. It returns how many runs passed; a variant
// does not run on a case that it does not fit. The error names the first failure.
func CheckVariants(dev kernels.Device, t kernels.DType, which func(op, variant string) bool) (ran int, err error) {
	err = runCases(dev, t, which, func(c optest.Case, r optest.Result) error {
		if r.Err != nil {
			return fmt.Errorf("variant %s fails the case %s in %v: %w", r.Name, c.Name, t, r.Err)
		}
		if r.Misfit == "" {
			ran++
		}
		return nil
	})
	return ran, err
}

func runCases(dev kernels.Device, t kernels.DType, which func(op, variant string) bool, each func(optest.Case, optest.Result) error) error {
	checker := optest.Checker{
		Device: dev, DType: t, Options: kernels.Options{Poison: true},
		Only: func(op kernels.Op, variant string) bool { return which(op.Def.Name, variant) },
	}
	var unpicked []string // an op has the same variants in all its cases
	for _, c := range optest.Cases() {
		if slices.Contains(unpicked, c.Op) {
			continue
		}
		results, err := checker.Check(c)
		if len(results) == 0 {
			unpicked = append(unpicked, c.Op)
		}
		for _, r := range results {
			if err := each(c, r); err != nil {
				return err
			}
		}
		if err != nil {
			return fmt.Errorf("the case %s in %v: %w", c.Name, t, err)
		}
	}
	return nil
}
