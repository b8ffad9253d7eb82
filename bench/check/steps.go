package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"tacho/bench/internal/snapshot"
	"tacho/engine"
	"tacho/internal/progress"
	"tacho/kernels"
	"tacho/scheduler"
)

// workInSteps bounds the float64 operations for each op of a step, of which there are thousands.
const workInSteps = 1 << 23

// A judge is the Observer that compares each op of one rank with float64 on the very inputs
// that it had, until one is bad. So no op is blamed for an error that it inherits.
type judge struct {
	ctx        context.Context
	dev        kernels.Device
	ops, steps int
	tallies    Tallies
	logitRows  []int       // the rows of the step that the op's are, once the step has gathered them
	notFinite  *kernels.Op // the first whose reference is not finite either

	bad     *badOp
	crashed *Fault
	row     int // of the step, that the bad op's bad row belongs to
}

// judged is what a run that was judged op by op comes to.
type judged struct {
	seqs      []Sequence
	tallies   Tallies
	notFinite *kernels.Op
}

// runJudged is [Run] on a fork of e under o, with every op judged. The sequences are numbered from
// first on. The first bad op is its error, and is saved in the file saveTo unless that is empty.
func runJudged(ctx context.Context, e *engine.Engine, o engine.Options, seqs []Sequence, cut, first int, saveTo string) (done judged, err error) {
	var ranks []*judge
	o.Observers, o.Eager = nil, true
	for _, dev := range kernels.Members(e.Runner.Device()) {
		j := &judge{ctx: ctx, dev: dev}
		ranks, o.Observers = append(ranks, j), append(o.Observers, j)
	}
	fork, err := e.Fork(o)
	if err != nil {
		return done, err
	}
	defer fork.Close()
	defer progress.Clear(ctx)
	done.seqs, err = run(ctx, fork, seqs, cut, func(running []*scheduler.Seq) error {
		if bad := slices.DeleteFunc(slices.Clone(ranks), func(j *judge) bool { return j.bad == nil }); len(bad) > 0 {
			j := slices.MinFunc(bad, func(a, b *judge) int { return a.ops - b.ops })
			return j.bad.fault(j.place(fork.Result.Work, running, seqs, first), saveTo)
		}
		for _, j := range ranks {
			j.steps, j.logitRows = j.steps+1, nil
		}
		return context.Cause(ctx)
	})
	if refusal, ok := errors.AsType[*kernels.CompileError](err); ok {
		return done, FaultOf(refusal.Op, err)
	}
	slices.SortStableFunc(ranks, func(a, b *judge) int { return a.ops - b.ops })
	for _, j := range ranks {
		if j.crashed != nil {
			return done, j.crashed
		}
		done.notFinite = cmp.Or(done.notFinite, j.notFinite)
		done.tallies.addSteps(j.tallies)
	}
	return done, err
}

func (all *Tallies) addSteps(more Tallies) {
	for _, t := range more {
		sum := all.of(t.Op, t.Variant)
		sum.InSteps, sum.Rows, sum.Keys, sum.Error = sum.InSteps+t.InSteps, max(sum.Rows, t.Rows), max(sum.Keys, t.Keys), max(sum.Error, t.Error)
	}
}

// Around implements [kernels.Observer].
func (j *judge) Around(op kernels.Op, run func() error) error {
	switch {
	case op.Def.Collective(): // which has no reference on one rank
		return run()
	case j.bad != nil || j.ctx.Err() != nil: // the step is left to end, since an error would abort a group
		return nil
	}
	progress.Show(j.ctx, "judging step %d, %v", j.steps, op)
	before, err := snapshot.Capture(j.dev, op)
	if err != nil {
		return err
	}
	var result snapshot.Result
	if err = run(); err == nil {
		result, err = before.Result(op)
	}
	if err != nil {
		j.crashed = FaultOf(op, err)
		return err
	}
	v, err := before.Judge(result, nil, workInSteps, uint64(j.ops))
	if err != nil {
		return err
	}
	if op.Def.Has(kernels.RoleIndex) && !op.Def.In[0].Weight { // rows of the step are picked
		j.logitRows = before.Ints(kernels.RoleIndex)
	}
	if v.Cause != "" {
		j.bad, j.row = &badOp{op, v, j.dev, before, result.Outputs}, j.rowOfStep(op, v.Row)
		return nil
	}
	j.ops++
	j.tallies.note(op, before, v).InSteps++
	if v.NotFinite && j.notFinite == nil {
		j.notFinite = &op
	}
	return nil
}

// rowOfStep returns the row of the step that a row of op belongs to, or -1 if that is not known.
func (j *judge) rowOfStep(op kernels.Op, row int) int {
	switch {
	case row < 0:
		return -1
	case op.Within.Has(kernels.RoleChosen) && !op.Def.Has(kernels.RoleChosen) && op.Out[0].Rank() == 2 && op.In[0].Rank() == 2: // it has a row for each of a token's experts
		return -1
	case j.logitRows != nil:
		return j.logitRows[row]
	}
	return row
}

// place names the step of the bad op, and the token of its bad row.
func (j *judge) place(work []scheduler.Work, running []*scheduler.Seq, seqs []Sequence, first int) string {
	stage := "prefill"
	if w := work[0]; w.Start >= seqs[slices.Index(running, w.Seq)].PromptLen {
		stage = "decode"
	} else if w.Start > 0 {
		stage = "extend"
	}
	step, row := fmt.Sprintf("step %d (%s)", j.steps, stage), j.row
	if info := j.dev.Info(); info.Ranks > 1 {
		step += fmt.Sprint(" on rank ", info.Rank)
	}
	if row < 0 {
		return step
	}
	step += fmt.Sprintf(", row %d", j.bad.Row)
	for _, w := range work {
		if row < w.N {
			return fmt.Sprintf("%s (sequence %d, position %d)", step, first+slices.Index(running, w.Seq), w.Start+row)
		}
		row -= w.N
	}
	return step + " (padding)"
}
