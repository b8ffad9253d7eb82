package model

import (
	"fmt"
	"slices"
	"strings"

	"tacho/engine/internal/settings"
	"tacho/kernels"
)

// A Layer is what may differ among a model's.
type Layer struct {
	Number int // in the whole model
	Scale  float64
	Kind
}

// A Kind is all that sets a layer's work.
type Kind struct {
	Window   int  // of attention; zero for none
	Linear   bool // it has the gated delta rule in place of attention
	Indexed  bool // it has an indexer
	Compress int  // it also attends to a key for every so many tokens
	Experts  bool
	Hashed   bool // a table gives each token its experts
}

func (l Layer) attention() kernels.Attention {
	return kernels.Attention{Scale: l.Scale, Window: l.Window}
}

// module returns the start of the names of the layer's tensors.
func (l Layer) module() string { return fmt.Sprintf("model.layers.%d.", l.Number) }

// Keep leaves the first layer of each kind, and then the earliest others until there are n.
func (c *Config) Keep(n int) {
	firsts := map[Kind]int{}
	for _, l := range slices.Backward(c.Layers) {
		firsts[l.Kind] = l.Number
	}
	n -= len(firsts)
	c.Layers = slices.DeleteFunc(slices.Clone(c.Layers), func(l Layer) bool {
		if firsts[l.Kind] == l.Number {
			return false
		}
		n--
		return n < 0
	})
}

// Kept returns the numbers of the layers that [Config.Keep] has left, or nil if that is all of them.
func (c Config) Kept() (numbers []int) {
	for _, l := range c.Layers {
		if len(c.Layers) < c.AllLayers {
			numbers = append(numbers, l.Number)
		}
	}
	return numbers
}

// LeftOnDisk reports whether a tensor belongs to a part of the checkpoint that is not meant to run:
// a vision tower, a layer for drafts, or one that is not kept.
func (c Config) LeftOnDisk(name string) bool {
	if name = strings.TrimPrefix(name, "model."); strings.HasPrefix(name, "visual.") || strings.HasPrefix(name, "mtp.") {
		return true
	}
	number, ok := LayerOf(name)
	_, runs := slices.BinarySearchFunc(c.Layers, number, func(l Layer, number int) int { return l.Number - number })
	return ok && !runs && number < c.AllLayers+c.DraftLayers
}

// layerLists are the keys with an entry for each layer.
var layerLists = []string{"layer_types", "mlp_layer_types", "indexer_types", "compress_ratios"}

// layerTypes returns one of the layerLists, whose entries must be among some. If it is absent, they are those of fallback.
func (c *Config) layerTypes(s settings.Object, key string, fallback func(layer int) string, known ...string) []string {
	types := settings.List[string](s, key, "a list of strings")
	if types != nil && len(types) != len(c.Layers) {
		s.Fail("%s has %d entries, but num_hidden_layers is %d", key, len(types), len(c.Layers))
		types = nil
	}
	for i := range c.Layers {
		if i == len(types) {
			types = append(types, fallback(i))
		}
		if !slices.Contains(known, types[i]) {
			s.Fail("%s has %q, but tacho has only %s", key, types[i], strings.Join(known, " and "))
		}
	}
	return types
}

// either returns a fallback for [Config.layerTypes].
func either(yes, no string, holds func(layer int) bool) func(int) string {
	return func(layer int) string {
		if holds(layer) {
			return yes
		}
		return no
	}
}

func slidingWindow(s settings.Object, fallback int) int {
	if s.Null("sliding_window") {
		return 0
	}
	return s.Size("sliding_window", fallback)
}

// setWindows gives the window to the layers that layer_types names, or else to those that slide.
func (c *Config) setWindows(s settings.Object, window int, slides func(layer int) bool) {
	const full, sliding = "full_attention", "sliding_attention"
	for i, t := range c.layerTypes(s, "layer_types", either(sliding, full, slides), full, sliding) {
		if t == sliding {
			c.Layers[i].Window = window
		}
		if t == sliding && window == 0 && s.Has("layer_types") {
			s.Fail("layer_types gives layer %d a sliding window, but sliding_window is null or not in use", i)
		}
	}
}

func everyLayer(int) bool { return true }
