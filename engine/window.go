package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"tacho/engine/checkpoint"
	"tacho/kernels"
	"tacho/scheduler"
)

// windows is what [Options.Windows] and [Options.Sinks] come to for a model. The zero value leaves it as it is.
type windows struct {
	layers []int // each one's window, or zero for none
	sizes  []int // the different ones among those, rising and without zero
	sinks  int
}

func planWindows(c checkpoint.Config, o Options) (w windows, err error) {
	switch {
	case len(o.Windows) == 0 && o.Sinks == 0:
		return w, nil
	case len(o.Windows) > len(c.Layers):
		return w, fmt.Errorf("--max_attention_window has %d values, but the model only %d layers; shorten the list", len(o.Windows), len(c.Layers))
	case len(o.Windows) > 0 && slices.Min(o.Windows) < 1:
		return w, fmt.Errorf("--max_attention_window has a value of %d, but a token attends at least to itself; give 1 or more", slices.Min(o.Windows))
	case o.Sinks < 0:
		return w, fmt.Errorf("--sink_token_len is %d; give 0 or more", o.Sinks)
	}
	for i, layer := range c.Layers {
		size := cmp.Or(layer.Window, o.Context)
		if len(o.Windows) > 0 {
			size = min(size, o.Windows[i%len(o.Windows)])
		}
		if size >= o.Context {
			size = 0
		} else {
			w.sizes, w.sinks = append(w.sizes, size), o.Sinks
		}
		w.layers = append(w.layers, size)
	}
	slices.Sort(w.sizes)
	switch w.sizes = slices.Compact(w.sizes); {
	case w.sinks == 0:
	case w.sinks >= w.sizes[0]:
		err = fmt.Errorf("--sink_token_len is %d, but the sinks and the newest token must fit in layer %d's window of %d; lower it",
			w.sinks, slices.Index(w.layers, w.sizes[0]), w.sizes[0])
	case o.ReusePrefixes:
		err = errors.New("with --sink_token_len a token's keys and values depend on where its prompt ended, so no prefix can be reused; drop it, or the reuse")
	case c.HeadDim*o.KVDType.Size()%4 != 0:
		err = fmt.Errorf("--sink_token_len needs KV heads of a multiple of 4 bytes, but they have %d values of %v; drop it, or use a wider type", c.HeadDim, o.KVDType)
	}
	return w, err
}

// widest returns how many positions some layer still attends to, or zero if one attends to all.
func (w windows) widest() int {
	if len(w.layers) == 0 || slices.Contains(w.layers, 0) {
		return 0
	}
	return slices.Max(w.layers)
}

// decodes reports whether attn_decode may take some work. With sinks it may not take even one token of a prompt.
func (w windows) decodes(work scheduler.Work) bool {
	return work.N == 1 && (w.sinks == 0 || work.Decodes())
}

// narrow gives the windows to the attention ops of a step. A model does not
// know of them, since forks share it, and its own windows may decide more than attention.
func (w windows) narrow(ops []kernels.Op) {
	if w.layers == nil {
		return
	}
	for _, op := range ops {
		if name := op.Def.Name; name == "attn_decode" || name == "attn_prefill" && w.sinks == 0 {
			op.Attr[slices.Index(op.Def.Attr, "window")] = float64(w.layers[op.Layer])
		}
	}
}

// pagesInView returns the part of a sequence's table that some work attends to.
// Attention needs only the distances between positions, so it takes that part for the whole.
func (e *Engine) pagesInView(w scheduler.Work) (from, to int) {
	return e.scheduler.WindowStart(w.Seq, w.Start) / e.Budget.PageSize, e.pool.PagesFor(w.Start + w.N)
}
