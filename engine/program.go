package engine

import (
	"fmt"
	"slices"

	"tacho/kernels"
	"tacho/scheduler"
)

// A shape is all that a program fixes.
type shape struct {
	rows, seqs int
	logits     int // one row for each sequence, then those that probes ask for
	decode     bool
	graph      bool // the decode step is in one of the buckets
	hidden     bool // each layer's output is kept
}

func (e *Engine) shapeOf(work []scheduler.Work) shape {
	s := shape{seqs: len(work), logits: len(work)}
	for _, w := range work {
		s.rows += w.N
		if probe := requestOf(w).Probe; probe != nil {
			s.logits += len(probe.before(w))
			s.hidden = s.hidden || probe.KeepHidden
		}
	}
	if s.decode = s.rows == s.seqs; s.decode {
		buckets := e.Budget.DecodeBatches
		if i, _ := slices.BinarySearch(buckets, s.seqs); i < len(buckets) {
			s.rows, s.seqs, s.logits = buckets[i], buckets[i], buckets[i]
			s.graph = e.dev.Info().Graphs && !e.Budget.Eager
		}
	}
	return s
}

// A program is the step of one shape.
type program struct {
	kernels.Program
	shape
	input         input
	recorded, ops []kernels.Op // before and after the choice of variants
	logits        kernels.Tensor
	hidden        []kernels.Tensor
}

// record returns the uncompiled program of a shape, and the bytes of workspace that it needs.
func (e *Engine) record(s shape) (*program, int, error) {
	b := kernels.NewBuilder(e.workspace.Addr, e.dev.Activation(e.Budget.DType))
	b.Tapping = s.hidden
	tables := min(s.seqs*e.pool.PagesFor(e.Budget.Context), e.pool.Pages()+s.seqs)
	p := &program{shape: s, input: newInput(b, s, tables)}
	p.logits = e.model.Forward(b, p.input.Step, e.kv)
	b.Sample(e.output.Slice(0, 0, s.seqs), p.logits.Slice(0, 0, s.seqs), p.input.Sampling)
	p.hidden = b.Taps

	var err error
	if p.recorded, err = b.Ops(); err == nil {
		p.ops, err = kernels.Select(e.dev, p.recorded, e.Budget.Kernels, e.Budget.Preferred...)
	}
	return p, b.WorkspaceBytes(), err
}

// programFor compiles a shape's program the first time that it is needed.
func (e *Engine) programFor(s shape) (*program, error) {
	if p, ok := e.workspace.programs[programKey{e, s}]; ok {
		return p, nil
	}
	p, need, err := e.record(s)
	if err != nil {
		return nil, err
	}
	if need > e.workspace.Bytes() {
		if err := e.growWorkspace(need); err != nil {
			return nil, fmt.Errorf("a step of %d tokens in %d sequences: %w", s.rows, s.seqs, err)
		}
		return e.programFor(s)
	}
	b := e.Budget
	o := kernels.Options{Timed: b.TimeOps, Graph: s.graph, NoOverlap: b.NoOverlap, Threads: b.Threads, Poison: b.Poison}
	if !s.graph {
		o.Observer = b.Observer
	}
	if p.Program, err = e.dev.Compile(p.ops, p.input.whole, e.output.Slice(0, 0, s.seqs), o); err != nil {
		return nil, err
	}
	e.staging = slices.Grow(e.staging[:0], p.input.whole.Bytes())
	e.workspace.programs[programKey{e, s}] = p
	e.compilations++
	for user := e; user != nil; user = user.parent {
		user.ran.add(p.ops)
	}
	e.noteMisfits(p.recorded)
	return p, nil
}
