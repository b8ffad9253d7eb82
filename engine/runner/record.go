package runner

import (
	"slices"

	"tacho/kernels"
	"tacho/scheduler"
)

// Record returns the ops of a step over a batch, before the choice of variants. Their weights are
// the Runner's; the other operands have addresses only to tell which share memory. A decode step may
// have rows of padding after the batch's. On a group, they are the ops of the first rank in this process.
func (r *Runner) Record(batch []kernels.Extent) ([]kernels.Op, error) {
	return r.recordShape(r.shapeOfBatch(batch))
}

// RecordServed is like [Runner.Record], for requests that also ask for penalties and log-probabilities.
func (r *Runner) RecordServed(batch []kernels.Extent) ([]kernels.Op, error) {
	s := r.shapeOfBatch(batch)
	s.verify, s.penalties, s.scoring, s.top = false, roomFor(1), true, min(usualTop, r.o.Config.Vocab)
	return r.recordShape(s)
}

// usualTop is how many alternatives to a token clients mostly ask for.
const usualTop = 5

// Select gives recorded ops the variants that the Runner would run.
func (r *Runner) Select(ops ...kernels.Op) ([]kernels.Op, error) {
	return kernels.Select(r.ranks[0].dev, ops, r.o.Kernels, r.o.Preferred...)
}

func (r *Runner) shapeOfBatch(batch []kernels.Extent) shape {
	work := make([]scheduler.Work, len(batch))
	for i, extent := range batch {
		work[i] = scheduler.Work{Seq: padding.Seq, Start: extent.Past, N: extent.New}
	}
	return r.shapeOf(work)
}

func (r *Runner) recordShape(s shape) ([]kernels.Op, error) {
	rank := *r.ranks[0]
	rank.output = kernels.NewTensor(0, kernels.I32, s.sampled())
	p, err := r.sketch(&rank, s)
	return slices.Clip(p.recorded), err
}
