package runner

import (
	"cmp"
	"slices"

	"tacho/engine/model"
	"tacho/internal/option"
	"tacho/scheduler"
)

// Windows limit what a model's layers attend to. The zero value leaves it as it is.
type Windows struct {
	layers []int // each one's window, or zero for none
	sizes  []int // the different ones among those, rising and without zero
	Sinks  int   // leading tokens that stay in view
}

// PlanWindows repeats sizes over the layers; where the model has a window too, the smaller counts.
// With sinks they leave prompts alone, and the first so many tokens stay in view.
func PlanWindows(c model.Config, sizes []int, sinks, context int) (w Windows, err error) {
	switch {
	case len(sizes) == 0 && sinks == 0:
		return w, nil
	case c.Latent != nil:
		return w, option.Errorf("{Windows} and {Sinks} need keys and values, but the model caches latents; drop them")
	case len(sizes) > len(c.Layers):
		return w, option.Errorf("{Windows} has %d values, but the model only %d layers; shorten the list", len(sizes), len(c.Layers))
	case len(sizes) > 0 && slices.Min(sizes) < 1:
		return w, option.Errorf("{Windows} has a value of %d, but a token attends at least to itself; give 1 or more", slices.Min(sizes))
	case sinks < 0:
		return w, option.Errorf("{Sinks} is %d; give 0 or more", sinks)
	}
	for i, layer := range c.Layers {
		size := cmp.Or(layer.Window, context)
		if len(sizes) > 0 {
			size = min(size, sizes[i%len(sizes)])
		}
		if size >= context {
			size = 0
		} else {
			w.sizes, w.Sinks = append(w.sizes, size), sinks
		}
		w.layers = append(w.layers, size)
	}
	slices.Sort(w.sizes)
	w.sizes = slices.Compact(w.sizes)
	if w.Sinks > 0 && w.Sinks >= w.sizes[0] {
		return w, option.Errorf("{Sinks} is %d, but the sinks and the newest token must fit in layer %d's window of %d; lower it",
			w.Sinks, slices.Index(w.layers, w.sizes[0]), w.sizes[0])
	}
	return w, nil
}

// Widest returns how many positions some layer still attends to, or zero if one attends to all.
func (w Windows) Widest() int {
	if len(w.layers) == 0 || slices.Contains(w.layers, 0) {
		return 0
	}
	return slices.Max(w.layers)
}

// decodes reports whether attn_decode may take some work. With sinks it may not take even one token of a prompt.
func (w Windows) decodes(work scheduler.Work) bool {
	return work.N == 1 && (w.Sinks == 0 || work.Decodes())
}

// byLayer returns the windows that replace the model's own, which cannot know of them since forks share it.
func (w Windows) byLayer() (decode, prefill []int) {
	if w.Sinks > 0 {
		return w.layers, nil
	}
	return w.layers, w.layers
}

// pagesInView returns the part of a sequence's table that some work attends to.
// Attention needs only the distances between positions, so it takes that part for the whole.
func (r *Runner) pagesInView(w scheduler.Work) (from, to int) {
	return r.o.Limits.WindowStart(w.Seq, w.Start) / r.o.Pool.PageSize(), r.o.Pool.PagesFor(w.Start + w.N)
}
