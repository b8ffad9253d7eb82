package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/kernels"
)

// Options say what [Model] runs, and what it compares that with.
type Options struct {
	Checkpoint *checkpoint.Checkpoint // that the Engine was loaded from
	Sequences  []Sequence             // to run, if there is no Reference
	Cut        int                    // as for [Run]

	Reference     *Reference // nil to compare with the ref device
	ReferenceName string
	Quantized     string  // what was quantised as the model was loaded, in words; empty if nothing
	Tolerance     float64 // if positive, it takes the place of the rows' spreads

	Hunt   bool
	SaveOp string    // where a bad op is saved; empty for nowhere
	Out    io.Writer // for the figures
}

// A modelCheck is one call of [Model].
type modelCheck struct {
	Options
	Verdict
	ctx context.Context
	e   *engine.Engine

	judged judged     // the run op by op
	got    []Sequence // and the same as the Engine runs it
}

// Model checks the model that e runs: each op of a run against float64, each variant that it
// would use on made-up cases, and then its logits. It stops at the first fault, which the Verdict has.
func Model(ctx context.Context, e *engine.Engine, o Options) (Verdict, error) {
	c := &modelCheck{Options: o, ctx: ctx, e: e}
	if o.Reference != nil {
		c.Sequences = o.Reference.Sequences
	}
	var err error
	for _, part := range []func() error{c.steps, c.cases, c.logits, c.hunt, c.drafts} {
		if err = part(); err != nil {
			break
		}
	}
	if group, ok := e.Runner.Device().(kernels.Group); ok && e.Runner.Nodes() > 1 && err != nil && c.got == nil {
		group.Abort(err) // the other hosts have judged other ops, and would wait for this one
	}
	inSteps, madeUp := c.Ops.Totals()
	c.Summary = fmt.Sprintf("%d ops of the model's steps and %d made-up cases match float64, and %d rows of logits are within what rounding explains",
		inSteps, madeUp, c.rows())
	if part := e.Part(); part != "" {
		c.Summary += ", in " + part
	}
	err = c.Conclude(err)
	return c.Verdict, err
}

func (c *modelCheck) rows() (n int) {
	for _, s := range c.Logits {
		n += s.Rows
	}
	return n
}

func (c *modelCheck) steps() (err error) {
	c.judged, err = runJudged(c.ctx, c.e, c.e.Budget.Options, c.Sequences, c.Cut, 0, c.SaveOp)
	c.Ops = c.judged.tallies
	if err != nil || c.judged.notFinite == nil {
		return err
	}
	if f := Compare(c.judged.seqs, c.judged.seqs, c.Cut).Fault(float32Bound); f != nil {
		return opFault(NotFinite, *c.judged.notFinite, "is the first to give a NaN or an infinity, as float64 does in its types; so a weight holds one, or the type overflows")
	}
	return nil
}

func (c *modelCheck) cases() (err error) {
	if c.e.Runner.Info().Name != "ref" { // which is what they are compared with
		c.Ops, err = testVariants(c.ctx, c.e, c.Ops, c.SaveOp, nil, nil, true)
	}
	if err == nil {
		fmt.Fprintf(c.Out, "%s in %v, op by op against float64\n", c.e.Runner.Info().Name, c.e.Budget.DType)
		c.Ops.print(c.Out)
	}
	return err
}

// testVariants tests e's variants, or only those that `only` picks, at the shapes of some steps and perhaps at
// many sizes. It adds to the tallies. A variant that was asked for and runs nowhere is a Fault.
func testVariants(ctx context.Context, e *engine.Engine, tallies Tallies, saveOp string, only func(variant string) bool, steps []Batch, sizes bool) (_ Tallies, err error) {
	dev, b := kernels.Members(e.Runner.Device())[0], e.Budget
	t := &Tester{Device: dev, Forced: b.Kernels, Eager: b.Eager || b.DecodeBatches == nil, SaveOp: saveOp, Tallies: tallies}
	defer func() { err = cmp.Or(err, t.Close()) }()
	plan := &Plan{Only: func(op kernels.Op) bool { return only == nil || only(op.Variant) }}
	if err = plan.AddSteps(e, steps...); err == nil && sizes {
		err = plan.AddSizes(e)
	}
	if err == nil {
		err = t.TestAll(ctx, plan.Cases)
	}
	if err != nil || !sizes {
		return t.Tallies, err
	}
	for _, name := range slices.Concat(b.Preferred, slices.Sorted(maps.Values(b.Kernels))) {
		if name != kernels.Unfused && name != kernels.Plain && !t.Tallies.Has(name) {
			return t.Tallies, NotRunFault(name, cmp.Or(plan.Reasons[name], e.Runner.WhyNot(name), "no step of this model has its ops, or another variant is chosen for them"))
		}
	}
	return t.Tallies, t.testAwkward(ctx, b.MatrixType, b.KVDType, func(variant string) bool { return kernels.IsFile(dev, variant) })
}

// logits compares the Engine's with those of the file, or of ref with the same types of weights and cache.
func (c *modelCheck) logits() (err error) {
	if c.got, err = run(c.ctx, c.e, c.judged.seqs, c.Cut, nil); err != nil {
		return err
	}
	types := TypesOf(c.e)
	source := rerun{e: c.e, base: c.judged.seqs, cut: c.Cut}
	var want []Sequence
	var against string
	if c.Reference != nil {
		if err := c.weights(); err != nil {
			return err
		}
	}
	if c.Reference != nil && c.Quantized == "" {
		want, against = c.Reference.Sequences, fmt.Sprintf("%s (%s)", c.ReferenceName, cmp.Or(c.Reference.Source, "no source given"))
		source.precision = kernels.Coarsest(types.coarsest(), c.Reference.types().coarsest())
	} else {
		if want, err = c.onRef(types); err != nil {
			return err
		}
		against = "ref in float64, with the same types of weights and cache"
	}
	comparison := Compare(c.got, want, c.Cut)
	err = comparison.judge(c.ctx, boundOf(c.Tolerance, types.coarsest()), source)
	if f, ok := errors.AsType[*Fault](err); ok {
		if f.Cause == NotFinite {
			return f
		}
		f.Summary += "; every op is right on its own inputs, so suspect the weights, the config, or how steps, graphs or ranks are joined"
	}
	c.Logits = stages(c.got, want, c.Cut)
	fmt.Fprintf(c.Out, "\nlogits against %s\n", against)
	printStages(c.Out, c.Logits)
	if err != nil || c.Quantized == "" {
		return err
	}
	return c.printCost()
}

// onRef returns what ref makes of the beginnings of the sequences.
func (c *modelCheck) onRef(t Types) (done []Sequence, err error) {
	some, err := beginnings(c.e, c.got)
	if err != nil {
		return nil, err
	}
	err = onRef(c.ctx, c.Checkpoint, c.e, t, some, func(r rerun) error {
		done = withPrompts(r.base, some)
		return nil
	})
	return done, err
}

// weights compares ref with the file, in the file's own types. That has none of the device's
// rounding in it, so it finds a small fault in the weights or the config whatever the run's types.
func (c *modelCheck) weights() error {
	file, t := c.Reference, c.Reference.types()
	want, err := beginnings(c.e, file.Sequences)
	if err != nil || len(want) == 0 || file.Types != nil && t.Activations != kernels.F32 {
		return err
	}
	if file.Types == nil {
		t = Types{Weights: kernels.F32, KV: kernels.F64, Activations: t.Activations}
	}
	return onRef(c.ctx, c.Checkpoint, c.e, t, want, func(r rerun) error {
		comparison := Compare(r.base, want, c.Cut)
		if t.Activations != kernels.F32 && !comparison.hasFloat32Row() {
			fmt.Fprintf(c.Out, "\n%s does not say how precise it is, so it is taken to be from bfloat16, and a small fault in the weights can pass\n", c.ReferenceName)
			return nil
		}
		bound := Bound{Row: max(float32Bound.Row, c.Tolerance), Median: max(float32Bound.Median, c.Tolerance)}
		err := comparison.judge(c.ctx, bound, r)
		if f, ok := errors.AsType[*Fault](err); ok {
			f.Cause, f.Summary = WrongWeights, fmt.Sprintf("the weights or the config are not those of %s: even in float64, %s", c.ReferenceName, f.Summary)
		}
		return err
	})
}

// hasFloat32Row reports whether some row is closer than 16 bits can come.
func (c *Comparison) hasFloat32Row() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(c.rows)), func(r *row) bool { return r.position > 0 && r.error < 10*float32Noise })
}

func (c *modelCheck) printCost() (err error) {
	var exact []Sequence
	source := "ref without it"
	if c.Reference != nil {
		exact, source = c.Reference.Sequences, c.ReferenceName
	} else if exact, err = c.onRef(Types{Weights: c.e.Budget.DType, KV: kernels.F64}); err != nil {
		return err
	}
	fmt.Fprintf(c.Out, "What %s costs, against %s: %v. That is no part of the verdict.\n", c.Quantized, source, Figures(c.got, exact, c.Cut, ""))
	return nil
}
