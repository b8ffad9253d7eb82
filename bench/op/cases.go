// Package op lists, checks and times a device's variants one op at a time: on
// each op's awkward cases, at the shapes of a model, and on saved ops.
// docs/reference/op.md describes what it prints.
package op

import (
	"slices"

	"tacho/bench/check"
	"tacho/kernels"
	"tacho/kernels/optest"
)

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
	rounds       bool // its inputs, in a case that it fits
	reasons      []string
	failure      *check.Fault // the first
}

type tallies []*tally

func (all *tallies) add(v kernels.Variant) *tally {
	at := slices.IndexFunc(*all, func(t *tally) bool { return t.variant == v.Name })
	if at < 0 {
		at, *all = len(*all), append(*all, &tally{variant: v.Name})
	}
	t := (*all)[at]
	if v.Unsupported == "" {
		t.fits, t.rounds = t.fits+1, t.rounds || v.Rounds != 0
	} else if !slices.Contains(t.reasons, v.Unsupported) {
		t.reasons = append(t.reasons, v.Unsupported)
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

// Runnable returns the variants of an op that fit any of its cases on dev, best first. Those that round
// their inputs take fewer types, and come last.
func Runnable(dev kernels.Device, op string) (names []string, err error) {
	all, err := survey(dev, op, kernels.BF16)
	var rounding []string
	for _, t := range all {
		if t.rounds {
			rounding = append(rounding, t.variant)
		} else if t.fits > 0 {
			names = append(names, t.variant)
		}
	}
	return append(names, rounding...), err
}
