package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"tacho/bench/check"
	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/kernels"
)

// verdictFlags say how logits are run and judged.
type verdictFlags struct {
	cut       int
	reference string
	tolerance float64
}

func (v *verdictFlags) addCut(flags *pflag.FlagSet) {
	v.cut = 4
	flags.Var(atLeast(&v.cut, 0), "cut-len", "prompt tokens that are prefilled before the rest; 0 for no split")
}

func (v *verdictFlags) addReference(flags *pflag.FlagSet, usage string) {
	flags.Var(path(&v.reference), "reference", usage)
	flags.Var(positive(&v.tolerance), "tolerance",
		"the yardstick of a 16-bit check, or the largest row error of a float32 one")
}

// readReference returns the file of --reference, or an empty Reference without that flag.
func (v verdictFlags) readReference(m model) (*check.Reference, error) {
	if v.reference == "" {
		return &check.Reference{}, nil
	}
	r, err := check.ReadReference(v.reference)
	if err != nil {
		return nil, fmt.Errorf("--reference: %w", err)
	}
	if err := check.Fit(r.Sequences, m.Config, m.context()); err != nil {
		return nil, fmt.Errorf("%s: %w", v.reference, err)
	}
	m.ranks.agreeOnSequences(r.Sequences)
	return r, nil
}

// A comparison is some logits, and those that they should be.
type comparison struct {
	got, want []check.Sequence
	tolerance check.Tolerance
	exact     func() *check.Report // if set, it compares a run without rounding with want
}

// runAgainst runs the sequences of a reference file.
func (v verdictFlags) runAgainst(ctx context.Context, e *engine.Engine, r *check.Reference) (comparison, error) {
	got, err := check.Run(ctx, e, r.Sequences, v.cut)
	if err != nil {
		return comparison{}, err
	}
	fmt.Printf("%s in %v against %s (%s)\n", e.Device().Name, e.Budget.DType, v.reference, cmp.Or(r.Source, "no source given"))
	return comparison{got: got, want: r.Sequences, tolerance: v.toleranceOf(e.Config, check.Narrowest(e.Budget), r.Yardstick, "the error of the reference's own bfloat16 run")}, nil
}

// toleranceOf returns the tolerance of a run in type t. The yardstick is for 16 bits, and zero if there is none.
func (v verdictFlags) toleranceOf(c checkpoint.Config, t kernels.DType, yardstick float64, basis string) check.Tolerance {
	if v.tolerance > 0 {
		yardstick, basis = v.tolerance, "--tolerance"
	} else if t == kernels.F32 {
		yardstick = 0
	}
	return check.NewTolerance(t, yardstick, basis).For(c)
}

func (v verdictFlags) judgeAgainst(ctx context.Context, m model, e *engine.Engine, r *check.Reference) error {
	c, err := v.runAgainst(ctx, e, r)
	if err != nil {
		return err
	}
	if e.Config.Experts != nil { // only a search tells a fault in one of them from a near-tie
		return (&checkFlags{engineFlags: m.engineFlags, verdictFlags: v}).concludeAgainst(ctx, m, e, c, r)
	}
	return v.print(c)
}

// judge prints the verdict on two runs of e.
func (v verdictFlags) judge(e *engine.Engine, got, want []check.Sequence) error {
	return v.print(comparison{got: got, want: want, tolerance: v.toleranceOf(e.Config, check.Narrowest(e.Budget), 0, "")})
}

func (v verdictFlags) print(c comparison) error {
	report := check.Compare(c.got, c.want, v.cut, c.tolerance)
	report.Print(os.Stdout)
	if report.Failure() != "" {
		return errReported
	}
	return nil
}
