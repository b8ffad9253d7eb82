package main

import (
	"cmp"
	"context"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/kernels"
)

// An opened model is one whose settings have been read, and whose weights have not.
type opened struct {
	*engineFlags
	*checkpoint.Checkpoint
}

func (f *engineFlags) openModel(ctx context.Context) (opened, error) {
	if f.model == "" {
		return opened{}, usagef("--model-path is required: a folder, or a hub id such as openai-community/gpt2")
	}
	if err := f.settle(); err != nil {
		return opened{}, err
	}
	routing, err := f.expertRouting()
	if err != nil {
		return opened{}, err
	}
	ckpt, err := checkpoint.Open(ctx, f.model, checkpoint.Options{
		HubOptions: f.hub, Overrides: f.overrides, Dummy: f.loadFormat == "dummy", Seed: uint64(f.seed), Routing: routing, KeepLayers: f.keepLayers,
	})
	if err != nil {
		return opened{}, err
	}
	if ckpt.Config.Experts == nil {
		f.ignore("the model has no experts", "expert-routing")
	}
	for _, key := range ckpt.Unread {
		f.log.warnf("%q in --json-model-override-args is ignored: it is no setting of a %s model that tacho reads", key, ckpt.Config.Architecture)
	}
	if len(ckpt.Unknown) > 0 {
		f.log.warnf("these keys of %s are ignored, since no %s model of transformers that tacho knows reads them: %q", ckpt.Origin, ckpt.Config.Architecture, ckpt.Unknown)
	}
	if c := ckpt.Config; f.options.Context > c.Context && c.Rope != nil {
		f.log.warnf("--context-length %d is past the model's %d: timings hold, but its text may not", f.options.Context, c.Context)
	}
	if err := f.matchQuantization(ckpt.Config.Quantization); err != nil {
		return opened{}, err
	}
	f.ranks.agreeOn("a model's config", ckpt.Config.Digest())
	return opened{f, ckpt}, f.checkRanks(ckpt.Config)
}

// expertRouting is uniform by default for dummy weights, whose routers no training has balanced.
func (f *engineFlags) expertRouting() (kernels.Routing, error) {
	switch dummy := f.loadFormat == "dummy"; {
	case f.routing == "model", f.routing == "" && !dummy:
		return kernels.ModelRouting, nil
	case !dummy:
		return 0, usagef("--expert-routing %s would change what real weights compute; drop it, or add --load-format dummy", f.routing)
	case f.routing == "skewed":
		return kernels.SkewedRouting, nil
	}
	return kernels.UniformRouting, nil
}

func (m opened) context() int { return cmp.Or(m.options.Context, m.Config.Context) }

// allowBatch lets a batch of that size run, unless --max-running-requests says otherwise.
func (m opened) allowBatch(size int) { m.options.MaxSeqs = cmp.Or(m.options.MaxSeqs, size) }

// run is [opened.load] for a command in which each variant that the flags ask for must run.
func (m opened) run(ctx context.Context, use func(*engine.Engine) error) error {
	return m.load(ctx, func(e *engine.Engine) error { return cmp.Or(use(e), e.Runner.CheckForcedRan()) })
}

// load loads the model as the flags say, calls use, and unloads it.
func (m opened) load(ctx context.Context, use func(*engine.Engine) error) error {
	dev, err := m.openWithKernels(ctx, false)
	if err != nil {
		return err
	}
	m.options = m.optionsOn(dev)
	if m.adapt != nil {
		m.adapt(dev.Info())
	}
	start := time.Now()
	return m.runOn(ctx, dev, m.options, func(e *engine.Engine) error {
		m.announce(e.Runner.Info(), describeRanks(e.Budget.Ranks, e.Runner.Nodes()))
		m.log.infof("loaded %s in %.1f s: %s of %v weights%s", m.model, time.Since(start).Seconds(),
			humanize.IBytes(uint64(e.Budget.WeightBytes)), e.Budget.MatrixType, map[bool]string{true: " on each rank"}[e.Budget.Ranks > 1])
		if part := e.Part(); part != "" {
			m.log.warnf("this run has only %s, so its times and logits are not the whole model's", part)
		}
		if asked := m.options.MaxTokens; asked > e.Budget.MaxTokens {
			m.log.warnf("--max-total-tokens is %d, but the memory holds only %d", asked, e.Budget.MaxTokens)
		}
		for _, caveat := range e.Budget.Caveats {
			m.log.warnf("%s", caveat)
		}
		if len(e.Unused) > 0 {
			m.log.warnf("the model does not use these tensors of its checkpoint: %s", strings.Join(e.Unused, ", "))
		}
		if err := m.autotune(ctx, e); err != nil {
			return err
		}
		defer printKernelFiles(os.Stderr, dev)
		return use(e)
	})
}

// runOn loads the model onto dev, calls use, and closes dev.
func (m opened) runOn(ctx context.Context, dev kernels.Device, o engine.Options, use func(*engine.Engine) error) (err error) {
	defer func() { closeDevice(dev, err) }()
	e, err := engine.Open(ctx, dev, m.Checkpoint, o)
	if err != nil {
		return err
	}
	defer e.Close()
	return use(e)
}
