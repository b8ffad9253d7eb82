package check

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"slices"

	"tacho/bench/internal/stats"
	"tacho/engine"
	"tacho/scheduler"
)

const huntRepeats = 3

// A hunt compares runs of one engine that should agree.
type hunt struct {
	ctx       context.Context
	e         *engine.Engine
	seqs      []Sequence
	cut       int
	tolerance Tolerance
	w         io.Writer

	first    []Sequence
	graphs   bool // some step of the first run was a graph
	unsteady bool // repeats differ, so no two runs can be held to equal bits
	culprit  *search
	failure  string
}

// Hunt looks for faults that one run can hide. It runs the sequences in several
// ways that should agree, prints how they did, and returns the first failure,
// if any. Those that may differ in rounding are held to t. Like [Locate], it
// saves a bad op in the file saveTo.
func Hunt(ctx context.Context, e *engine.Engine, seqs []Sequence, cut int, t Tolerance, saveTo string, w io.Writer) (failure string, err error) {
	h := &hunt{ctx: ctx, e: e, cut: cut, tolerance: t, w: w}
	if h.first, err = run(ctx, e, seqs, cut, func([]*scheduler.Seq) error {
		h.graphs = h.graphs || e.LastStep().Graph
		return nil
	}); err != nil {
		return "", err
	}
	h.seqs = h.first // so that every run is fed the same tokens
	// The poison comes last, since it stays in the memory that forks share.
	for _, part := range []func() error{h.repeat, h.eager, h.serial, h.byOp, h.alone, h.poison} {
		if err := part(); err != nil {
			return "", fmt.Errorf("--hunt: %w", err)
		}
	}
	if h.culprit != nil {
		h.culprit.printBad(w, e, saveTo)
	}
	return h.failure, nil
}

func (h *hunt) say(name, fault, otherwise string) {
	if fault != "" {
		h.failure, otherwise = cmp.Or(h.failure, fmt.Sprintf("%s: %s", name, fault)), "WRONG: "+fault
	}
	fmt.Fprintf(h.w, "hunt: %-24s %s\n", name+":", otherwise)
}

// runWith runs the sequences on a fork.
func (h *hunt) runWith(o engine.Options) ([]Sequence, error) {
	fork, err := h.e.Fork(o)
	if err != nil {
		return nil, err
	}
	defer fork.Close()
	return run(h.ctx, fork, h.seqs, h.cut, nil)
}

// difference describes the first row of logits whose bits differ, if there is one.
func difference(got, want []Sequence) string {
	same := func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) }
	for i, s := range want {
		for row, position := range s.Positions {
			if g, w := got[i].Logits[row], s.Logits[row]; !stats.Finite(g...) && stats.Finite(w...) {
				return fmt.Sprintf("sequence %d has a NaN or an infinity at position %d", i, position)
			} else if !slices.EqualFunc(g, w, same) {
				return fmt.Sprintf("sequence %d differs from position %d on, by a row error of %.2g", i, position, rowError(widen(g), widen(w)))
			}
		}
	}
	return ""
}

// wantEqual says whether two runs have the same bits, and reports whether they agree.
func (h *hunt) wantEqual(name string, got, want []Sequence) bool {
	fault, otherwise := difference(got, want), "bitwise equal"
	if h.unsteady {
		fault, otherwise = Compare(got, want, h.cut, h.tolerance).Failure(), "within the tolerance, which is all that unequal repeats allow"
	}
	h.say(name, fault, otherwise)
	return fault == ""
}

func (h *hunt) repeat() error {
	fault := ""
	for range huntRepeats {
		again, err := run(h.ctx, h.e, h.seqs, h.cut, nil)
		if err != nil {
			return err
		}
		fault = cmp.Or(fault, difference(again, h.first))
	}
	h.unsteady = fault != ""
	h.say("repeats", fault, fmt.Sprintf("%d runs are bitwise equal", huntRepeats+1))
	return nil
}

// against compares the first run with one under changed Options, if that applies.
func (h *hunt) against(name string, applies bool, whyNot string, change func(*engine.Options)) error {
	if !applies {
		h.say(name, "", "not compared, since "+whyNot)
		return nil
	}
	o := h.e.Budget.Options
	change(&o)
	other, err := h.runWith(o)
	if err == nil {
		h.wantEqual(name, h.first, other)
	}
	return err
}

func (h *hunt) eager() error {
	return h.against("graph against eager", h.graphs, "no step runs as a graph", func(o *engine.Options) { o.Eager = true })
}

func (h *hunt) serial() error {
	return h.against("overlap against none", h.e.Device().Overlap, "no kernels overlap", func(o *engine.Options) { o.NoOverlap = true })
}

// seek looks for a bad op under o, unless one is known.
func (h *hunt) seek(o engine.Options, seqs []Sequence, first int, how string) (*search, error) {
	if h.culprit != nil {
		return h.culprit, nil
	}
	s, err := runSearch(h.ctx, h.e, o, seqs, h.cut, first)
	if err == nil && s.bad != nil {
		h.culprit, s.bad.Source = s, s.bad.Source+how
	}
	return s, err
}

func (h *hunt) byOp() error {
	s, err := h.seek(h.e.Budget.Options, h.seqs, 0, "")
	switch {
	case err != nil:
	case s.bad != nil:
		h.say("op by op", s.name()+" differs from float64", "")
	default:
		h.say("op by op", "", s.String())
		if s.notFinite != "" {
			s.printRest(h.w)
		}
	}
	return err
}

func (h *hunt) alone() error {
	const name = "alone against batched"
	if len(h.seqs) == 1 {
		h.say(name, "", "not compared, since there is only one sequence")
		return nil
	}
	var alone []Sequence
	for i := range h.seqs {
		done, err := run(h.ctx, h.e, h.seqs[i:i+1], h.cut, nil)
		if err != nil {
			return err
		}
		alone = append(alone, done...)
	}
	r := Compare(alone, h.first, h.cut, h.tolerance)
	h.say(name, r.Failure(), fmt.Sprintf("within the tolerance, with a median row error of %.2g and logits up to %.2g apart", r.MedianRowError(), r.MaxAbsError()))
	for i := 0; i < len(h.seqs) && r.Failure() != ""; i++ {
		if _, err := h.seek(h.e.Budget.Options, h.seqs[i:i+1], i, " of that sequence alone"); err != nil {
			return err
		}
	}
	return nil
}

// poison compares two runs with a cache just large enough, since all of it is filled.
func (h *hunt) poison() error {
	o := h.e.Budget.Options
	o.MaxTokens = 0
	for _, s := range h.seqs {
		o.MaxTokens += len(s.Tokens) + 1
	}
	clean, err := h.runWith(o)
	if err != nil {
		return err
	}
	o.Poison = true
	poisoned, err := h.runWith(o)
	if err == nil && !h.wantEqual("poisoned against clean", poisoned, clean) {
		_, err = h.seek(o, h.seqs, 0, " of the poisoned run")
	}
	return err
}
