package engine

import (
	"errors"
	"slices"

	"tacho/kernels"
)

// A program is the step of one shape.
type program struct {
	kernels.Program
	shape
	input         input
	recorded, ops []kernels.Op // before and after the choice of variants
	logits        kernels.Tensor
	hidden        []kernels.Tensor
	scores        scored
	used          int64 // when, by the workspace's clock
}

// record returns the uncompiled program of a shape, and the bytes of workspace that it needs.
func (e *Engine) record(s shape) (*program, int, error) {
	b := kernels.NewBuilder(e.workspace.Addr, e.dev.Activation(e.Budget.DType))
	b.Tapping = s.hidden
	tables := min(s.seqs*e.pool.PagesFor(e.Budget.Context), max(e.pool.Pages(), s.entries)+s.seqs)
	draws := e.Config.Experts != nil && e.Config.Experts.Routing != kernels.ModelRouting
	p := &program{shape: s, input: newInput(b, s, tables, draws)}
	p.logits = e.model.Forward(b, p.input.Step, e.kv)
	sampled, logits := e.output.Slice(0, 0, s.seqs), p.logits.Slice(0, 0, s.seqs)
	if s.penalties > 0 {
		penalized := b.TempOf(kernels.F32, s.seqs, e.Config.Vocab)
		b.Penalize(penalized, logits, p.input.penalties)
		logits = penalized
	}
	if b.Sample(sampled, logits, p.input.Sampling); s.scoring {
		p.recordScores(b, sampled)
	}
	p.hidden = b.Taps

	var err error
	if p.recorded, err = b.Ops(); err == nil {
		p.ops, err = kernels.Select(e.dev, p.recorded, e.Budget.Kernels, e.Budget.Preferred...)
	}
	return p, b.WorkspaceBytes(), err
}

// compiled returns a shape's program, or nil if it has none yet.
func (e *Engine) compiled(s shape) *program {
	p := e.workspace.programs[programKey{e, s}]
	if e.workspace.clock++; p != nil {
		p.used = e.workspace.clock
	}
	return p
}

// programFor compiles a shape's program the first time that it is needed.
func (e *Engine) programFor(s shape) (*program, error) {
	if p := e.compiled(s); p != nil {
		return p, nil
	}
	p, need, err := e.record(s)
	if err != nil {
		return nil, err
	}
	if need > e.workspace.Bytes() {
		if err := e.growWorkspace(s, need); err != nil {
			return nil, err
		}
		return e.programFor(s)
	}
	if err := e.workspace.makeRoom(); err != nil {
		return nil, err
	}
	b := e.Budget
	o := kernels.Options{Timed: b.TimeOps || s.timed, Graph: s.graph, NoOverlap: b.NoOverlap, Threads: b.Threads, Poison: b.Poison}
	if !s.graph {
		o.Observer = b.Observer
	}
	if p.Program, err = e.dev.Compile(p.ops, p.input.whole, e.output.Slice(0, 0, s.seqs), o); err != nil {
		return nil, err
	}
	e.staging = slices.Grow(e.staging[:0], p.input.whole.Bytes())
	e.workspace.programs[programKey{e, s}], p.used = p, e.workspace.clock
	e.compilations++
	for user := e; user != nil; user = user.parent {
		user.ran.add(p.ops)
		user.ranFP8 = user.ranFP8 || slices.ContainsFunc(p.ops, func(op kernels.Op) bool { return op.Rounds == kernels.E4M3 })
	}
	e.noteMisfits(p.recorded)
	return p, nil
}

// WarmUp spares an idle Engine's first requests the costs that come only once. It
// makes room for the largest usual step, compiles the decode buckets, and runs a short prompt.
func (e *Engine) WarmUp() error {
	b := e.Budget
	seqs := min(b.MaxSeqs, b.Pages)
	rows := min(b.PrefillRows, b.MaxTokens, maxUsualRows) + seqs
	largest := shape{rows: rows, seqs: seqs, logits: seqs + min(scoredRows, rows), penalties: roomFor(1), scoring: true, top: min(MaxTop, e.Config.Vocab)}
	_, need, err := e.record(largest)
	if err == nil && need > e.workspace.Bytes() {
		err = e.growWorkspace(largest, need)
	}
	for _, n := range b.DecodeBatches {
		if err == nil {
			_, err = e.programFor(e.pad(shape{seqs: n, decode: true}))
		}
	}
	var failure error
	if longest := min(b.Context, b.MaxTokens); err == nil && longest >= 4 {
		_, err = e.Add(Request{Prompt: []int32{0, 0}, NewTokens: 2, Failed: func(err error) { failure = err }})
	}
	for err == nil && !e.Idle() {
		err = e.Step()
	}
	if e.Clear(); err == nil && !errors.Is(failure, ErrNotFinite) {
		return failure
	}
	return err
}

// maxUsualRows stands in for a PrefillRows without limit.
const maxUsualRows = 16384
