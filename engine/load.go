package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"tacho/engine/checkpoint"
	"tacho/engine/model"
	"tacho/engine/runner"
	"tacho/kernels"
	"tacho/kvcache"
	"tacho/scheduler"
)

// Open loads a model onto dev. It finds what is wrong with the settings, the
// memory or the files before it allocates. The weights and the KV cache last
// until dev is closed.
func Open(ctx context.Context, dev kernels.Device, ckpt *checkpoint.Checkpoint, o Options) (*Engine, error) {
	e, err := openRunnable(dev, ckpt.Config, o)
	if err != nil {
		return nil, err
	}
	weights, err := ckpt.OpenWeights(ctx, e.Budget.tensors)
	if err != nil {
		return nil, err
	}
	if weights.OwnHead {
		_ = weights.Close() // they were only read
		ckpt.Config.Tied = false
		return Open(ctx, dev, ckpt, o)
	}
	c := ckpt.Config
	c.Quantization = weights.Quantization // the files have the last word on what is quantised
	if c.Quantization.Type != 0 || c.Quantization.KV {
		if e, err = openRunnable(dev, c, o); err != nil {
			return nil, errors.Join(err, weights.Close())
		}
	}
	e.Unused = weights.Unused
	if err := e.Runner.Load(ctx, weights, e.Budget.types, o.KeepFiles); err != nil {
		return nil, err
	}
	return e, nil
}

// Fork returns an Engine that runs e's weights under other Options, such as a
// changed copy of those in e's Budget. Only the weights' types and shards cannot change.
//
// The two share the memory of their activations, and that of their state
// if the layout is the same, so that where memory lies favours neither. They
// may therefore be busy at once only with the same requests, step for step.
func (e *Engine) Fork(o Options) (*Engine, error) {
	b := e.Budget
	o.DType, o.MatrixType, o.ExpertRanks = cmp.Or(o.DType, b.DType), cmp.Or(o.MatrixType, b.MatrixType), cmp.Or(o.ExpertRanks, b.ExpertRanks)
	if o.DType != b.DType || o.MatrixType != b.MatrixType {
		return nil, fmt.Errorf("the weights are loaded as %v, so a fork cannot give them another type", b.MatrixType)
	}
	if o.OneOf = cmp.Or(o.OneOf, b.OneOf); o.OneOf != b.OneOf {
		return nil, errors.New("a fork cannot run another share of the model")
	}
	if o.ExpertRanks != b.ExpertRanks {
		return nil, fmt.Errorf("the experts are spread over %d ranks, so a fork cannot spread them otherwise", b.ExpertRanks)
	}
	fork, err := openRunnable(e.Runner.Device(), e.Config, o)
	if err != nil {
		return nil, err
	}
	fork.Unused = e.Unused
	if err := fork.Runner.Borrow(e.Runner); err != nil {
		return nil, errors.Join(err, fork.Close())
	}
	return fork, nil
}

// OpenShapes returns an Engine whose tensors have shapes but no memory, so that
// the model need not fit. Its Runner can record steps, but not run them.
func OpenShapes(dev kernels.Device, c model.Config, o Options) (*Engine, error) {
	b, err := Plan(c, dev.Info(), o)
	if err != nil {
		return nil, err
	}
	pool := kvcache.NewPool(b.Pages, b.PageSize)
	limits := scheduler.Limits{
		Seqs: b.MaxSeqs, Slots: b.Slots, Tokens: b.MaxTokens, PrefillRows: b.PrefillRows, FreshRows: runner.ScoredRows,
		Policy: b.Policy, ReusePrefixes: b.ReusePrefixes, Window: b.windows.Widest(), Sinks: b.windows.Sinks, Drafts: b.DraftTokens,
	}
	return &Engine{Config: c, Budget: b, pool: pool, scheduler: scheduler.New(pool, limits), Runner: runner.Outline(dev, runner.Options{
		Config: c, Outlines: b.outlines, DType: b.DType, KVDType: b.KVDType, Pool: pool, Limits: limits, Context: b.Context, Windows: b.windows,
		Room:          func() int64 { return dev.Info().Memory - b.WeightBytes - b.stateBytes(pool.Used()) },
		DecodeBatches: b.DecodeBatches, Eager: b.Eager, Kernels: b.Kernels, Preferred: b.Preferred, Exact: b.Exact, Observers: b.Observers,
		Program: kernels.Options{Timed: b.TimeOps, NoOverlap: b.NoOverlap, Threads: b.Threads, Poison: b.Poison},
	})}, nil
}

// openRunnable is [OpenShapes] for a model that must fit, and be able to run each forced variant.
func openRunnable(dev kernels.Device, c model.Config, o Options) (*Engine, error) {
	e, err := OpenShapes(dev, c, o)
	if err != nil {
		return nil, err
	}
	if e.Budget.MaxTokens == 0 {
		return nil, e.Budget.tooLarge(dev.Info())
	}
	return e, e.Runner.CheckForcedCanRun()
}
