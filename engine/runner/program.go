package runner

import (
	"slices"

	"tacho/kernels"
	"tacho/scheduler"
)

// A program is the step of one shape, on every rank.
type program struct {
	kernels.Program // nil once it is closed
	shape
	*part         // the first rank's, which has all the results, and an input laid out like the others'
	parts []*part // of each rank
	used  int64   // when, by the workspace's clock
}

// A part is what one rank does in a step.
type part struct {
	input         input
	recorded, ops []kernels.Op // before and after the choice of variants
	logits        kernels.Tensor
	hidden        []kernels.Tensor
	scores        scored
	need          int // bytes of workspace
	compiled      kernels.Program
}

const usualOpsInLayer = 5

// sketch records a rank's part in the step of a shape, but chooses no variants.
func (r *Runner) sketch(rank *rank, s shape) (p *part, err error) {
	b := kernels.NewBuilder(rank.temps.Addr, rank.dev.Activation(r.o.DType))
	b.Tapping, b.Exact = s.hidden, r.o.Exact || r.o.DType != kernels.BF16
	b.Grow(usualOpsInLayer * (len(rank.state) + 4))
	p = &part{input: r.newInput(b, s)}
	r.o.Windows.copySinks(b, rank.state, p.input.sinks)
	p.logits = rank.model.Forward(b, p.input.Step, rank.state)
	sampled, logits := rank.output.Slice(0, 0, s.sampled()), p.logits.Slice(0, 0, s.sampled())
	if s.penalties > 0 {
		penalized := b.TempOf(kernels.F32, s.seqs, r.o.Config.Vocab)
		b.Penalize(penalized, logits, p.input.penalties)
		logits = penalized
	}
	b.Sample(sampled, logits, p.input.Sampling)
	if s.scoring {
		p.recordScores(b, s, sampled)
	}
	p.hidden, p.need = b.Taps, b.WorkspaceBytes()
	if p.recorded, err = b.Ops(); err == nil {
		p.recorded = kernels.Fuse(rank.dev, p.recorded, r.o.Preferred, r.reasons)
	}
	return p, err
}

// record returns a rank's part in the step of a shape, uncompiled.
func (r *Runner) record(rank *rank, s shape) (*part, error) {
	p, err := r.sketch(rank, s)
	if err == nil {
		p.ops, err = kernels.Select(rank.dev, p.recorded, r.o.Kernels, r.o.Preferred...)
	}
	return p, err
}

// recordAll returns the uncompiled program of a shape, and the bytes of workspace that each rank needs for it.
// Those on other hosts count too, so that every host grows its workspace, and so recompiles, in the same steps.
func (r *Runner) recordAll(s shape) (p *program, need int, err error) {
	p = &program{shape: s, parts: make([]*part, len(r.ranks))}
	for i, rank := range r.ranks {
		if p.parts[i], err = r.record(rank, s); err != nil {
			return nil, 0, err
		}
		need = max(need, p.parts[i].need)
	}
	for _, rank := range r.remote {
		theirs, err := r.sketch(rank, s)
		if err != nil {
			return nil, 0, err
		}
		need = max(need, theirs.need)
	}
	p.part = p.parts[0]
	return p, need, nil
}

// compiled returns a shape's program, or nil if it has none yet.
func (r *Runner) compiled(s shape) *program {
	p := r.workspace.programs[programKey{r, s}]
	if r.workspace.clock++; p != nil {
		p.used = r.workspace.clock
	}
	return p
}

// programFor compiles a shape's program the first time that it is needed.
func (r *Runner) programFor(s shape) (*program, error) {
	if p := r.compiled(s); p != nil {
		return p, nil
	}
	p, need, err := r.recordAll(s)
	if err != nil {
		return nil, err
	}
	if need > r.workspace.bytes {
		if err := r.growWorkspace(s, need); err != nil {
			return nil, err
		}
		return r.programFor(s)
	}
	if err := r.workspace.makeRoom(); err != nil {
		return nil, err
	}
	if err := r.compile(p); err != nil {
		return nil, err
	}
	r.staging = slices.Grow(r.staging[:0], p.input.whole.Bytes())
	r.workspace.programs[programKey{r, s}], p.used = p, r.workspace.clock
	r.compilations++
	for _, part := range p.parts {
		r.noteVariants(part)
		part.recorded = nil
	}
	return p, nil
}

func (r *Runner) compile(p *program) error {
	programs := make([]kernels.Program, len(r.ranks))
	if err := r.workspace.workers.all(func(i int) (err error) {
		rank, part := r.ranks[i], p.parts[i]
		o := r.o.Program
		o.Timed, o.Graph, o.Threads = o.Timed || p.timed, p.graph, r.threads()
		if !p.graph && i < len(r.o.Observers) {
			o.Observer = r.o.Observers[i]
		}
		programs[i], err = rank.dev.Compile(part.ops, part.input.whole, rank.output.Slice(0, 0, p.seqs), o)
		part.compiled = programs[i]
		return err
	}); err != nil {
		_ = closeAll(programs) // the first error is the one that tells
		return err
	}
	p.Program = join(r.workspace.workers, programs)
	return nil
}

// Compilations counts the programs compiled so far. A step that raises it was
// slower than its shape will be from then on.
func (r *Runner) Compilations() int { return r.compilations }

// CompilePrefill compiles the step that prefills plain prompts of these lengths together.
func (r *Runner) CompilePrefill(lengths []int) error {
	work := make([]scheduler.Work, len(lengths))
	for i, n := range lengths {
		work[i] = scheduler.Work{Seq: &scheduler.Seq{PromptLen: n, Tag: &Request{}}, N: n}
	}
	_, err := r.programFor(r.shapeOf(work))
	return err
}

// CompileUsual makes room for the largest usual step, and compiles the decode buckets.
func (r *Runner) CompileUsual() error {
	l := r.o.Limits
	seqs := min(l.Seqs, r.o.Pool.Pages())
	rows := min(l.PrefillRows, l.Tokens, maxUsualRows) + seqs
	largest := shape{rows: rows, seqs: seqs, logits: seqs + min(ScoredRows, rows), penalties: roomFor(1), scoring: true, top: min(MaxTop, r.o.Config.Vocab)}
	_, need, err := r.recordAll(largest)
	if err == nil && need > r.workspace.bytes {
		err = r.growWorkspace(largest, need)
	}
	for _, n := range r.o.DecodeBatches {
		if err == nil {
			_, err = r.programFor(r.pad(shape{seqs: n, decode: true, longest: r.longest(nil, true)}))
		}
	}
	return err
}

// maxUsualRows stands in for a PrefillRows without limit.
const maxUsualRows = 16384
