package check

import (
	"context"
	"slices"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/internal/progress"
	"tacho/kernels"
	"tacho/kernels/ref"
)

// The ref device reads the checkpoint once, for as many tokens as this much work allows.
const workOnRef, leastOnRef, mostOnRef = 1e11, 12, 4096

// beginnings returns as much of the sequences, from the first on, as float64 can take of the model that e runs.
func beginnings(e *engine.Engine, seqs []Sequence) (some []Sequence, err error) {
	one := Batch{{New: 2}}
	ops, err := e.Runner.Record(one)
	work := int64(1)
	for _, op := range ops {
		work += op.Cost(one).FLOPs * int64(e.Budget.Ranks) / 2
	}
	left := min(max(int(workOnRef/work), leastOnRef), mostOnRef)
	for _, s := range seqs {
		n := min(len(s.Tokens), left)
		rows, _ := slices.BinarySearch(s.Positions, n)
		if rows == 0 || n < min(len(s.Tokens), leastOnRef) {
			break
		}
		hidden := s.Hidden
		if hidden != nil {
			s.Hidden = map[int][]float32{}
		}
		for layer, h := range hidden {
			s.Hidden[layer] = h[:len(h)/len(s.Tokens)*n]
		}
		s.Tokens, s.Positions, s.Logits = s.Tokens[:n], s.Positions[:rows], s.Logits[:rows]
		some, left = append(some, s), left-n
	}
	return some, err
}

// onRef runs sequences as one prefill in float64, with weights and a cache of some types. It keeps no copy of the
// weights. The Engine lasts while use runs.
func onRef(ctx context.Context, ckpt *checkpoint.Checkpoint, like *engine.Engine, t Types, seqs []Sequence, use func(rerun) error) error {
	dev, err := ref.Open(ref.Options{Threads: like.Runner.Info().Threads, Stream: true})
	if err != nil {
		return err
	}
	defer dev.Close()
	defer progress.Clear(ctx)
	counter := &layerCounter{ctx: ctx}
	o := engine.Options{
		DType: t.Weights, MatrixType: t.Matrices, KVDType: t.KV, Context: like.Budget.Context, OneOf: like.Budget.OneOf,
		MaxSeqs: len(seqs), MaxTokens: mostOnRef + len(seqs), PrefillRows: mostOnRef, KeepFiles: true, Observers: []kernels.Observer{counter},
	}
	if o.OneOf > 1 {
		o.ExpertRanks = like.Budget.ExpertRanks
	}
	if counter.e, err = engine.Open(ctx, dev, ckpt, o); err != nil {
		return err
	}
	defer counter.e.Close()
	done, err := run(ctx, counter.e, whole(seqs), 0, nil)
	if err != nil {
		return err
	}
	progress.Clear(ctx)
	return use(rerun{e: counter.e, base: done})
}

// whole returns the sequences with all their tokens as their prompts.
func whole(seqs []Sequence) []Sequence {
	seqs = slices.Clone(seqs)
	for i := range seqs {
		seqs[i].PromptLen = len(seqs[i].Tokens)
	}
	return seqs
}

// withPrompts returns the results of whole sequences with the prompts that they had before.
func withPrompts(done, before []Sequence) []Sequence {
	done = slices.Clone(done)
	for i := range done {
		done[i].PromptLen = before[i].PromptLen
	}
	return done
}

// A layerCounter is the Observer that shows how far ref has come, and lets go of the weights that it has read.
type layerCounter struct {
	ctx context.Context
	e   *engine.Engine
}

// Around implements [kernels.Observer].
func (c *layerCounter) Around(op kernels.Op, run func() error) error {
	if op.Layer >= 0 {
		progress.Show(c.ctx, "ref: layer %d of %d", op.Layer+1, len(c.e.Config.Layers))
	}
	if err := context.Cause(c.ctx); err != nil {
		return err
	}
	if err := run(); err != nil {
		return err
	}
	return c.e.Runner.ReleaseFiles()
}
