package model

import (
	"tacho/engine/internal/settings"
	"tacho/kernels"
)

func init() {
	register("mixtral", architecture{
		classes: "MixtralForCausalLM", read: readMixtral, build: newMixtral,
		renames: []string{".mlp.", ".block_sparse_moe.", ".gate_proj.", ".w1.", ".down_proj.", ".w2.", ".up_proj.", ".w3."},
	})
}

func readMixtral(s settings.Object, c *Config) {
	if !s.Has("rope_theta") {
		s.Values["rope_theta"] = 1e6
	}
	c.readDecoder(s, Config{Vocab: 32000, FFNDim: 14336, Context: 131072, KVHeads: 8})
	c.NormEps = s.Number("rms_norm_eps", 1e-5)
	if s.Has("sliding_window") {
		c.setWindows(s, slidingWindow(s, 4096), everyLayer)
	}
	c.readExperts(s, Experts{Count: 8, Top: 2, FFNDim: c.FFNDim, Router: kernels.Router{Normalize: true}}, everyLayer)
}

// newMixtral returns Mistral with experts in every layer.
func newMixtral(c Config, w binder) Model {
	return newSparseLlama(c, w, func(layer string) *mixture { return w.mixture(c, layer+"block_sparse_moe.", numberedNames) })
}
