package model

import (
	"slices"

	"tacho/engine/internal/settings"
	"tacho/kernels"
)

func init() {
	register("qwen3_moe", architecture{classes: "Qwen3MoeForCausalLM", read: readQwen3MoE, build: newQwen3MoE})
}

func readQwen3MoE(s settings.Object, c *Config) {
	for key, fallback := range map[string]float64{"hidden_size": 2048, "num_hidden_layers": 24} {
		if !s.Has(key) {
			s.Values[key] = fallback
		}
	}
	c.readDecoder(s, Config{Vocab: 151936, FFNDim: 6144, Context: 32768, KVHeads: 4})
	c.QKVBias, c.OutBias, c.QKNorm = s.Flag("attention_bias", false), s.Flag("attention_bias", false), true
	if s.Flag("use_sliding_window", false) {
		c.setWindows(s, slidingWindow(s, 4096), everyLayer) // unlike the dense Qwen3, in every layer
	}
	if s.Number("num_experts", 1) == 0 {
		return
	}
	e := Experts{Count: 128, Top: 8, FFNDim: s.Size("moe_intermediate_size", 768), Router: kernels.Router{Normalize: s.Flag("norm_topk_prob", false)}}
	c.readExperts(s, e, sparseLayers(s))
}

func sparseLayers(s settings.Object) func(layer int) bool {
	step, dense := s.Size("decoder_sparse_step", 1), settings.List[float64](s, "mlp_only_layers", "a list of layers")
	return func(i int) bool { return (i+1)%step == 0 && !slices.Contains(dense, float64(i)) }
}

// newQwen3MoE returns Qwen3 with experts in some layers or all.
func newQwen3MoE(c Config, w binder) Model {
	return newSparseLlama(c, w, func(layer string) *mixture { return w.mixture(c, layer+"mlp.", usualNames) })
}
