package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/tokenizer"
	"tacho/kernels"
)

// A model is one whose settings have been read, and whose weights have not.
type model struct {
	*engineFlags
	*checkpoint.Checkpoint
}

func (f *engineFlags) openModel(ctx context.Context) (model, error) {
	if f.model == "" {
		return model{}, usagef("--model-path is required: a folder, or a hub id such as openai-community/gpt2")
	}
	if err := f.settle(); err != nil {
		return model{}, err
	}
	routing, err := f.expertRouting()
	if err != nil {
		return model{}, err
	}
	ckpt, err := checkpoint.Open(ctx, f.model, checkpoint.Options{
		HubOptions: f.hub, Overrides: f.overrides, Dummy: f.loadFormat == "dummy", Seed: uint64(f.seed), Routing: routing,
	})
	if err != nil {
		return model{}, err
	}
	if ckpt.Config.Experts == nil {
		f.ignore("the model has no experts", "expert-routing")
	}
	for _, key := range ckpt.Unread {
		f.log.warnf("%q in --json-model-override-args is ignored: it is no setting of a %s model that tacho reads", key, ckpt.Config.Architecture)
	}
	if c := ckpt.Config; f.options.Context > c.Context && c.Rope != nil {
		f.log.warnf("--context-length %d is past the model's %d: timings hold, but its text may not", f.options.Context, c.Context)
	}
	if err := f.matchQuantization(ckpt.Config.Quantization); err != nil {
		return model{}, err
	}
	f.ranks.agreeOn("a model's config", ckpt.Config)
	return model{f, ckpt}, f.checkRanks(ckpt.Config)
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

func (m model) context() int { return cmp.Or(m.options.Context, m.Config.Context) }

// batchOf lets a batch of that size run, unless --max-running-requests says otherwise.
func (m model) batchOf(size int) { m.options.MaxSeqs = cmp.Or(m.options.MaxSeqs, size) }

// run loads the model as the flags say, calls use, and unloads it.
func (m model) run(ctx context.Context, use func(*engine.Engine) error) error {
	dev, err := m.openDevice(ctx)
	if err != nil {
		return err
	}
	if err := m.loadKernelFiles(dev); err != nil {
		leave(dev, err)
		return err
	}
	if m.suit != nil {
		m.suit(dev.Info())
	}
	start := time.Now()
	return m.runOn(ctx, dev, m.options, func(e *engine.Engine) error {
		info := e.Device()
		m.log.infof("device: %s (%s); threads: %d%s", info.Name, info.Hardware, info.Threads, describeRanks(e.Budget.Ranks, e.Nodes()))
		if m.whyNoGPU != nil {
			m.log.infof("%v", m.whyNoGPU)
		}
		m.log.infof("loaded %s in %.1f s: %s of %v weights%s", m.model, time.Since(start).Seconds(),
			humanize.IBytes(uint64(e.Budget.WeightBytes)), e.Budget.MatrixType, map[bool]string{true: " on each rank"}[e.Budget.Ranks > 1])
		if asked := m.options.MaxTokens; asked > e.Budget.MaxTokens {
			m.log.warnf("--max-total-tokens is %d, but the memory holds only %d", asked, e.Budget.MaxTokens)
		}
		for _, caveat := range e.Budget.Caveats {
			m.log.warnf("%s", caveat)
		}
		if len(e.Unused) > 0 {
			m.log.warnf("the model does not use these tensors of its checkpoint: %s", strings.Join(e.Unused, ", "))
		}
		defer printKernelFiles(os.Stderr, dev)
		return cmp.Or(use(e), e.CheckForcedRan())
	})
}

// runOn loads the model onto dev, calls use, and closes dev.
func (m model) runOn(ctx context.Context, dev kernels.Device, o engine.Options, use func(*engine.Engine) error) (err error) {
	defer func() { leave(dev, err) }()
	e, err := engine.Open(ctx, dev, m.Checkpoint, o)
	if err != nil {
		return err
	}
	defer e.Close()
	return use(e)
}

// leave closes a device. If this host alone has failed, the others of its group hear why.
func leave(dev kernels.Device, cause error) {
	if g, ok := dev.(kernels.Group); ok && cause != nil && !errors.Is(cause, errReported) {
		g.Abort(cause)
	}
	_ = dev.Close() // the results are out
}

func (m model) loadTokenizer(ctx context.Context) (*tokenizer.Tokenizer, error) {
	folder := m.Folder
	if m.tokenizer != "" && m.tokenizer != m.model {
		var err error
		o := m.hub
		o.Revision = "" // it is the model's
		if folder, err = checkpoint.OpenFolder(m.tokenizer, o); err != nil {
			return nil, err
		}
	}
	return loadTokenizer(ctx, folder)
}

func loadTokenizer(ctx context.Context, folder *checkpoint.Folder) (*tokenizer.Tokenizer, error) {
	files := tokenizer.Files()
	path, err := folder.Fetch(ctx, files[0])
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no %s, the only tokenizer format that tacho reads; name a folder that has one with --tokenizer-path", folder, files[0])
	} else if err != nil {
		return nil, fmt.Errorf("a tokenizer is needed, which --tokenizer-path can name: %w", err)
	}
	for _, name := range files[1:] {
		if _, err := folder.Find(ctx, name); err != nil {
			return nil, err
		}
	}
	return tokenizer.Load(filepath.Dir(path))
}
