package model

import (
	"maps"

	"tacho/engine/internal/settings"
	"tacho/kernels"
)

func init() {
	register("deepseek_v4", architecture{classes: "DeepseekV4ForCausalLM", read: readDeepSeekV4, build: newDeepSeekV4, renames: []string{
		".embed.", ".embed_tokens.", ".model.head.", ".head.", ".head.", ".lm_head.", ".hc_head.hc_", ".hc_head_",
		".attn_hc.", ".hc_attn_", ".ffn_hc.", ".hc_ffn_", ".input_layernorm.", ".attn_norm.", ".post_attention_layernorm.", ".ffn_norm.",
		".self_attn.", ".attn.", ".attn.norm.", ".attn.kv_norm.", ".sinks", ".attn_sink", ".q_a_norm.", ".q_norm.",
		".q_a_proj.", ".wq_a.", ".q_b_proj.", ".wq_b.", ".kv_proj.", ".wkv.", ".o_a_proj.", ".wo_a.", ".o_b_proj.", ".wo_b.",
		".compressor.indexer.scorer.", ".indexer.", ".compressor.indexer.wq_b.", ".indexer.wq_b.", ".compressor.indexer.", ".indexer.compressor.",
		".compressor.kv_norm.", ".compressor.norm.", ".compressor.gate_proj.", ".compressor.wgate.", ".position_bias", ".ape",
		".mlp.", ".ffn.", ".e_score_correction_bias", ".bias", ".gate_proj.", ".w1.", ".down_proj.", ".w2.", ".up_proj.", ".w3.",
	}})
}

// Hyper describes a model with several residual streams, and the rest of what DeepSeek V4 alone has.
type Hyper struct {
	Streams, Iterations int
	Eps                 float64
	OutGroups, OutRank  int // attention's result passes through a latent for each group of heads
}

func readDeepSeekV4(s settings.Object, c *Config) {
	c.readSizes(s, Config{Vocab: 129280, Dim: 4096, Heads: 64, HeadDim: 512, Context: 1 << 20, AllLayers: 43})
	c.KVHeads, c.NormEps = 1, s.Number("rms_norm_eps", 1e-6)
	for key, value := range map[string]any{
		"num_key_value_heads": 1.0, "hidden_act": "silu", "attention_bias": false, "mlp_bias": false,
		"n_shared_experts": 1.0, "norm_topk_prob": true, "topk_method": "noaux_tc",
	} {
		require(s, key, value)
	}
	h := &Hyper{s.Size("hc_mult", 4), s.Size("hc_sinkhorn_iters", 20), s.Number("hc_eps", 1e-6), s.Size("o_groups", 8), s.Size("o_lora_rank", 1024)}
	switch c.Hyper = h; {
	case h.Streams > kernels.MaxStreams || h.Iterations > 1000:
		s.Fail("hc_mult has a limit of %d, and hc_sinkhorn_iters of 1000", kernels.MaxStreams)
	case c.Heads%h.OutGroups != 0 || h.OutGroups*h.OutRank > settings.MaxSize:
		s.Fail("o_groups %d must divide num_attention_heads %d, and times o_lora_rank be at most %d", h.OutGroups, c.Heads, settings.MaxSize)
	}
	c.readV4Ropes(s)
	turn := kernels.Turn{Interleaved: true}
	c.Latent = &Latent{QueryRank: s.Size("q_lora_rank", 1024), Rank: c.HeadDim - c.Rope.dim(), ValueDim: c.HeadDim, Turn: turn, IndexTurn: turn}
	if c.Latent.Rank < 1 {
		s.Fail("rope takes all of a head of %d, but tacho needs a part without it", c.HeadDim)
	}
	c.readIndexer(s, Indexer{Heads: 64, Top: 512})
	c.readCompression(s)

	width, hashed := s.Size("moe_intermediate_size", 2048), s.Count("num_hash_layers", 3)
	require(s, "intermediate_size", float64(width))
	c.FFNDim = width
	c.readExperts(s, Experts{
		Count: 256, Top: 6, FFNDim: width, SharedDim: width, Clamp: &kernels.Clamp{Limit: s.Positive("swiglu_limit", 10), Alpha: 1},
		Router: kernels.Router{Normalize: true, Scale: s.Positive("routed_scaling_factor", 1.5), Scoring: settings.Pick(s, "scoring_func", "sqrtsoftplus",
			map[string]kernels.Scoring{"sqrtsoftplus": kernels.SqrtSoftplus, "sigmoid": kernels.Sigmoid})},
	}, everyLayer)
	for i, t := range c.layerTypes(s, "mlp_layer_types", either("hash_moe", "moe", func(i int) bool { return i < hashed }), "hash_moe", "moe") {
		c.Layers[i].Hashed = t == "hash_moe"
	}
}

// readV4Ropes reads that of the layers that compress, and as the local one that of the others. transformers saves them under two keys.
func (c *Config) readV4Ropes(s settings.Object) {
	scaling, local := s.Object("rope_scaling"), s.Nested(nil)
	theta, localTheta := s.Positive("compress_rope_theta", 160000), s.Positive("rope_theta", 1e4)
	dim := int(float64(c.HeadDim) * s.Positive("partial_rotary_factor", s.Positive("qk_rope_head_dim", float64(c.HeadDim)/8)/float64(c.HeadDim)))
	if scaling.Has("main") && scaling.Has("compress") {
		scaling, local = scaling.Object("compress"), scaling.Object("main")
		theta, localTheta = scaling.Positive("rope_theta", theta), local.Positive("rope_theta", localTheta)
		for _, rope := range []settings.Object{scaling, local} {
			if int(float64(c.HeadDim)*rope.Positive("partial_rotary_factor", 1)) != dim {
				s.Fail("each rope of rope_parameters must have the partial_rotary_factor that gives %d of a head's %d", dim, c.HeadDim)
			}
		}
	} else {
		require(scaling, "rope_theta", 1e4) // transformers would pass over any other
		values := map[string]any{"attention_factor": 1.0}
		maps.Copy(values, scaling.Values)
		scaling = s.Nested(values)
	}
	c.LocalRope, c.Rope = c.readRopeOf(s, local, localTheta, dim), c.readRopeOf(s, scaling, theta, dim)
}

func (c *Config) readCompression(s settings.Object) {
	const sliding, sparse, heavy = "sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"
	given := s.Object("compress_rates")
	rates := map[string]int{sparse: s.Size("compress_rate_csa", given.Size(sparse, 4)), heavy: s.Size("compress_rate_hca", given.Size(heavy, 128))}
	fallback := either(sparse, heavy, func(i int) bool { return i > 2 && i%2 == 1 })
	if ratios := settings.List[float64](s, "compress_ratios", "a list of numbers"); ratios != nil {
		fallback = func(i int) string {
			byRatio := map[float64]string{0: sliding, 4: sparse, 128: heavy}
			if i >= len(ratios) || byRatio[ratios[i]] == "" {
				s.Reject("compress_ratios", "a list with 0, 4 or 128 for each layer")
				return sliding
			}
			return byRatio[ratios[i]]
		}
	}
	window := s.Size("sliding_window", 128)
	if max(window, rates[sparse], rates[heavy]) > 1<<16 {
		s.Fail("sliding_window and compress_rates have a limit of %d", 1<<16)
	}
	for i, t := range c.layerTypes(s, "layer_types", fallback, sliding, sparse, heavy) {
		c.Layers[i].Kind = Kind{Window: window, Compress: rates[t], Indexed: t == sparse}
	}
}
