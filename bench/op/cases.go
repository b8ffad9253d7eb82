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
// with weights and caches of type t, or caches alone if it is an 8-bit float. It returns how many runs passed; a variant
// does not run on a case that it does not fit. The error names the first failure.
func CheckVariants(dev kernels.Device, t kernels.DType, which func(op, variant string) bool) (ran int, err error) {
	err = runCases(dev, t, optest.Cases(), which, func(c optest.Case, r optest.Result) error {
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

func runCases(dev kernels.Device, t kernels.DType, cases []optest.Case, which func(op, variant string) bool,
	each func(optest.Case, optest.Result) error) error {
	checker := optest.Checker{
		Device: dev, DType: t, Options: kernels.Options{Poison: true},
		Only: func(op kernels.Op, variant string) bool { return which(op.Def.Name, variant) },
	}
	if t == kernels.E4M3 || t == kernels.E5M2 {
		checker.DType, checker.KVDType = kernels.BF16, t
	}
	var unpicked []string // an op has the same variants in all its cases
	for _, c := range cases {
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
			if r.Err != nil && err != nil {
				break // the variant has left the device past use, which is no fault of the next
			}
		}
		if err != nil {
			return fmt.Errorf("the case %s in %v: %w", c.Name, t, err)
		}
	}
	return nil
}

func casesOf(op string) []optest.Case {
	return slices.DeleteFunc(optest.Cases(), func(c optest.Case) bool { return c.Op != op })
}

// variantsOf adds to the device's variants those that every fused op has.
func variantsOf(dev kernels.Device, op kernels.Op) []kernels.Variant {
	all := dev.Variants(op)
	if op.Def.Fused() {
		all = append(all, kernels.Variant{Name: kernels.Unfused}, kernels.Variant{Name: kernels.Plain})
	}
	return all
}

// A tally is how one variant does on an op's cases.
type tally struct {
	variant      string
	fits, failed int
	misfits      []string
	failure      string // the first
}

type tallies []*tally

func (all *tallies) add(v kernels.Variant) *tally {
	at := slices.IndexFunc(*all, func(t *tally) bool { return t.variant == v.Name })
	if at < 0 {
		at, *all = len(*all), append(*all, &tally{variant: v.Name})
	}
	t := (*all)[at]
	if v.Misfit == "" {
		t.fits++
	} else if !slices.Contains(t.misfits, v.Misfit) {
		t.misfits = append(t.misfits, v.Misfit)
	}
	return t
}

// survey finds which variants fit an op's cases, and runs none.
func survey(dev kernels.Device, op string, t kernels.DType) (all tallies, err error) {
	checker := optest.Checker{Device: dev, DType: t, Only: func(op kernels.Op, name string) bool {
		for _, v := range variantsOf(dev, op) {
			if v.Name == name {
				all.add(v)
			}
		}
		return false
	}}
	for _, c := range casesOf(op) {
		if _, err := checker.Check(c); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Runnable returns the variants of an op that fit any of its cases on dev, best first.
func Runnable(dev kernels.Device, op string) (names []string, err error) {
	all, err := survey(dev, op, kernels.BF16)
	for _, t := range all {
		if t.fits > 0 {
			names = append(names, t.variant)
		}
	}
	return names, err
}
