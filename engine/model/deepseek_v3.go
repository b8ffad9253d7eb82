package model

import (
	"cmp"
	"math"
	"strings"

	"tacho/engine/internal/settings"
	"tacho/kernels"
)

func init() {
	v3 := architecture{classes: "DeepseekV3ForCausalLM", read: readDeepSeekV3, build: newDeepSeekV3}
	register("deepseek_v3", v3)
	register("kimi_k2", v3)
	register("deepseek_v32", architecture{classes: "DeepseekV32ForCausalLM", read: readDeepSeekV32, build: newDeepSeekV3})
	register("glm_moe_dsa", architecture{classes: "GlmMoeDsaForCausalLM", read: readGLM, build: newDeepSeekV3})
}

// Latent describes attention whose heads all share one vector for each token. The Config's HeadDim counts a query's rope too.
type Latent struct {
	QueryRank int // of the queries' own latent; zero for none
	Rank      int // of the vector, without its rope
	ValueDim  int
	// These say how rope turns attention's heads, and the indexer's.
	Turn, IndexTurn kernels.Turn
}

var deepSeekV3Sizes = Config{Vocab: 129280, Dim: 7168, FFNDim: 18432, Heads: 128, HeadDim: 128, AllLayers: 61, Context: 4096, NormEps: 1e-6}

func readDeepSeekV3(s settings.Object, c *Config) {
	c.readLatent(s, deepSeekV3Sizes, Latent{QueryRank: 1536, ValueDim: 128})
	if c.Latent.Turn.Interleaved = unlessOff(s, "rope_interleave"); s.Null("q_lora_rank") {
		c.Latent.QueryRank = 0
	}
	dense := s.Count("first_k_dense_replace", 3)
	c.readGroupedExperts(s, 8, 4, func(i int) bool { return i >= dense })
}

func readDeepSeekV32(s settings.Object, c *Config) {
	sizes := deepSeekV3Sizes
	sizes.Context = 163840
	c.readLatent(s, sizes, Latent{QueryRank: 1536, ValueDim: 128})
	c.readSparse(s, 64, 8, 4)
	for i := range c.Layers {
		c.Layers[i].Indexed = true
	}
}

func readGLM(s settings.Object, c *Config) {
	sizes := Config{Vocab: 154880, Dim: 6144, FFNDim: 12288, Heads: 64, HeadDim: 192, AllLayers: 78, Context: 202752, NormEps: 1e-5}
	c.readLatent(s, sizes, Latent{QueryRank: 2048, ValueDim: 256, IndexTurn: kernels.Turn{Interleaved: true}})
	c.readSparse(s, 32, 1, 1)
	pattern := settings.List[string](s, "index_topk_pattern", "a string of F and S, or a list")
	if _, isText := s.Values["index_topk_pattern"].(string); isText {
		pattern = strings.Fields(strings.NewReplacer("F", " full ", "S", " shared ").Replace(pattern[0]))
	}
	every, offset := max(s.Count("index_topk_freq", 1), 1), s.Count("index_skip_topk_offset", 2)
	fallback := either("full", "shared", func(i int) bool { return max(i-offset+1, 0)%every == 0 })
	if len(pattern) >= len(c.Layers) {
		fallback = func(i int) string { return pattern[i] }
	} else if pattern != nil && !s.Has("indexer_types") {
		s.Fail("index_topk_pattern has %d entries, but num_hidden_layers is %d", len(pattern), len(c.Layers))
	}
	for i, t := range c.layerTypes(s, "indexer_types", fallback, "full", "shared") {
		c.Layers[i].Indexed = t == "full"
	}
	if !c.Layers[0].Indexed {
		s.Fail("indexer_types has layer 0 share the keys of an earlier indexer, but there is none")
	}
}

// readLatent takes the default HeadDim for that of a head without its rope.
func (c *Config) readLatent(s settings.Object, defaults Config, l Latent) {
	ropeDim := s.Size("qk_rope_head_dim", 64)
	s.Values["head_dim"] = float64(s.Size("qk_nope_head_dim", defaults.HeadDim) + ropeDim)
	c.readSizes(s, defaults)
	c.KVHeads, c.Latent = 1, &l
	require(s, "num_key_value_heads", float64(c.Heads))
	l.QueryRank, l.Rank, l.ValueDim = s.Size("q_lora_rank", l.QueryRank), s.Size("kv_lora_rank", 512), s.Size("v_head_dim", l.ValueDim)
	if max(l.Rank, l.ValueDim) > maxHeadDim {
		s.Fail("kv_lora_rank and v_head_dim have a limit of %d", maxHeadDim)
	}
	c.NormEps, c.Activation = s.Number("rms_norm_eps", defaults.NormEps), settings.Pick(s, "hidden_act", "silu", activations)
	c.QKVBias, c.OutBias = s.Flag("attention_bias", false), s.Flag("attention_bias", false)
	c.DraftLayers = s.Count("num_nextn_predict_layers", s.Count("num_mtp_layers", 1))

	scaling := s.Object("rope_scaling")
	require(scaling, "partial_rotary_factor", 1.0)
	c.Rope = c.readRopeOf(s, scaling, s.Positive("rope_theta", 1e4), ropeDim)
	if all := scaling.Number("mscale_all_dim", 0); all != 0 && c.Rope.Type != "default" {
		for i := range c.Layers {
			c.Layers[i].Scale *= math.Pow(yarnGain(scaling.Positive("factor", 0), all), 2)
		}
	}
}

func (c *Config) readGroupedExperts(s settings.Object, groups, topGroups int, sparse func(layer int) bool) {
	require(s, "scoring_func", "sigmoid")
	require(s, "topk_method", "noaux_tc")
	require(s, "moe_layer_freq", 1.0)
	e := Experts{Count: 256, Top: 8, FFNDim: s.Size("moe_intermediate_size", 2048), Router: kernels.Router{
		Scoring: kernels.Sigmoid, Normalize: unlessOff(s, "norm_topk_prob"), Scale: s.Positive("routed_scaling_factor", 2.5),
		Groups: s.Size("n_group", groups), TopGroups: s.Size("topk_group", topGroups),
	}}
	if e.SharedDim = e.FFNDim * s.Count("n_shared_experts", 1); e.SharedDim > settings.MaxSize {
		s.Fail("n_shared_experts times moe_intermediate_size is past the limit of %d", settings.MaxSize)
	}
	c.readExperts(s, e, sparse)
}

// readSparse reads what the models with an indexer add.
func (c *Config) readSparse(s settings.Object, indexHeads, groups, topGroups int) {
	c.readIndexer(s, Indexer{Heads: indexHeads, Top: 2048})
	c.Latent.Turn.Interleaved = true
	require(s, "rope_interleave", true)
	require(s, "indexer_rope_interleave", c.Latent.IndexTurn.Interleaved)
	require(s, "mlp_bias", false)
	if s.Null("q_lora_rank") {
		s.Reject("q_lora_rank", "a size, since the indexer's queries come from that latent")
	}
	c.layerTypes(s, "layer_types", func(int) string { return "indexed_attention" }, "indexed_attention", "deepseek_sparse_attention")
	dense := s.Count("first_k_dense_replace", 3)
	types := c.layerTypes(s, "mlp_layer_types", either("dense", "sparse", func(i int) bool { return i < dense }), "dense", "sparse")
	c.readGroupedExperts(s, groups, topGroups, func(i int) bool { return types[i] == "sparse" })
}

// deepSeekV3 is also Kimi K2 and, with an indexer, DeepSeek V3.2 and GLM-5. It caches each token's latent, and never makes keys and
// values of it: their projection goes into the queries before attention, and onto its results after. A layer without an indexer
// of its own attends to what the last one picked.
type deepSeekV3 struct {
	Config
	ends
	freqs  kernels.Tensor
	blocks []latentBlock
}

type latentBlock struct {
	attnNorm, queryNorm, latentNorm kernels.Norm
	latents, queries, out           kernels.Linear // the first gives the queries' latent, then the token's, then its rope
	keys, values                    kernels.Weight
	indexer
	indexKey  kernels.Linear
	indexNorm kernels.Norm
	mlp
}

// innerEps is that of the norms within attention, whatever the config says.
const innerEps = 1e-6

func newDeepSeekV3(c Config, w binder) Model {
	m := &deepSeekV3{Config: c, ends: w.ends(c, "model.embed_tokens", w.norm("model.norm", c.Dim, c.NormEps)), freqs: w.Constant(c.Rope.Freqs)}
	for _, layer := range c.Layers {
		module := layer.module()
		l := w.latentAttention(c, module+"self_attn.")
		if index := module + "self_attn.indexer."; layer.Indexed {
			dim := span{0, c.Indexer.Dim}
			l.indexer, l.indexKey = w.indexer(c, index), w.linear(w.dim, false, projection{index + "wk", dim})
			l.indexNorm = kernels.Norm{Weight: w.floats(index+"k_norm.weight", dim), Bias: w.floats(index+"k_norm.bias", dim), Eps: innerEps, Center: true}
		}
		l.attnNorm = w.norm(module+"input_layernorm", c.Dim, c.NormEps)
		if mlpNorm := w.norm(module+"post_attention_layernorm", c.Dim, c.NormEps); layer.Experts {
			l.mlp = w.gatedMLP(mlpNorm, module+"mlp.shared_experts.", usualNames, w.sharedFFN, false)
			l.experts = w.mixture(c, module+"mlp.", usualNames)
			l.experts.steering.Bias = w.correctionBias(c, module+"mlp.gate.e_score_correction_bias")
		} else {
			l.mlp = w.gatedMLP(mlpNorm, module+"mlp.", usualNames, w.ffn, false)
		}
		m.blocks = append(m.blocks, l)
	}
	return m
}

func (w binder) correctionBias(c Config, name string) kernels.Tensor {
	return w.Weight(Tensor{Name: name, Rows: c.Experts.Count, Float32: true, Buffer: true}).Data
}

func (w binder) latentAttention(c Config, attn string) (l latentBlock) {
	rank, queryRank, ropeDim := c.Latent.Rank, c.Latent.QueryRank, c.Rope.dim()
	latents, queries := []projection{{attn + "kv_a_proj_with_mqa", span{0, rank + ropeDim}}}, "q_proj"
	if queryRank > 0 {
		latents, queries = []projection{{attn + "q_a_proj", span{0, queryRank}}, latents[0]}, "q_b_proj"
		l.queryNorm = w.norm(attn+"q_a_layernorm", queryRank, innerEps)
	}
	l.latents, l.latentNorm = w.linear(w.dim, c.QKVBias, latents...), w.norm(attn+"kv_a_layernorm", rank, innerEps)
	l.queries = w.linear(span{0, cmp.Or(queryRank, c.Dim)}, false, projection{attn + queries, w.queries})

	keyDim, valueDim := c.HeadDim-ropeDim, c.Latent.ValueDim
	var keys, values []Tensor
	for head := w.heads.first; head < w.heads.end(); head++ {
		t := Tensor{Name: attn + "kv_b_proj.weight", Row: head * (keyDim + valueDim), Rows: keyDim, Cols: rank, Widened: true, Flipped: true}
		keys = append(keys, t)
		t.Row, t.Rows, t.Flipped = t.Row+keyDim, valueDim, false
		values = append(values, t)
	}
	l.keys, l.values = w.Weight(keys...), w.Weight(values...)
	l.out = w.linear(w.heads.times(valueDim), c.OutBias, projection{attn + "o_proj", w.dim})
	return l
}

// latent in FP8 is as FlashMLA reads it.
func (m *deepSeekV3) latent() Buffer {
	return latentBuffer("latent", 1, kernels.Packing{Dim: m.Latent.Rank, Tile: 128, RopeDim: m.Rope.dim(), ScaleType: kernels.F32})
}

func (m *deepSeekV3) State() (state [][]Buffer) {
	for i, layer := range m.Layers {
		if state = append(state, []Buffer{m.latent()}); layer.Indexed {
			state[i] = append(state[i], m.Indexer.buffer(1))
		}
	}
	return state
}

func (m *deepSeekV3) Forward(b *kernels.Builder, in kernels.Step, state [][]kernels.Tensor) kernels.Tensor {
	x := b.Temp(in.Rows(), m.Dim)
	m.embed(b, x, m.embedding, in.Tokens)
	add := m.adder(b, x)
	attend, mlp := m.attention(b, x, in), m.mlps(b, m.Config, x, in, add)
	for i, l := range m.blocks {
		b.Layer(i)
		add(attend(l, m.Layers[i], state[i]), l.out)
		mlp(l.mlp)
		b.Tap(x)
	}
	return m.logits(b, x, in)
}

// attention returns what records a layer's on the residual stream x.
func (m *deepSeekV3) attention(b *kernels.Builder, x kernels.Tensor, in kernels.Step) func(latentBlock, Layer, []kernels.Tensor) kernels.Tensor {
	rows, heads, rank, queryRank, ropeDim := in.Rows(), m.heads.n, m.Latent.Rank, m.Latent.QueryRank, m.Rope.dim()
	angles, normed, latents := m.Rope.angles(b, m.freqs, in.Positions), b.Temp(rows, m.Dim), b.Temp(rows, queryRank+rank+ropeDim)
	q, absorbed := b.Temp(rows, heads, m.HeadDim), b.Temp(rows, heads, rank+ropeDim)
	mixed, y := b.Temp(rows, heads, rank), b.Temp(rows, heads, m.Latent.ValueDim)
	token, source := latents.Slice(1, queryRank, rank+ropeDim), normed
	if queryRank > 0 {
		source = b.Temp(rows, queryRank)
	}
	var index picker
	var indexKey kernels.Tensor
	if m.Indexer != nil {
		index, indexKey = m.Indexer.newPicker(b, in, 1), b.Temp(rows, 1, m.Indexer.Dim)
	}
	rotateStart := func(x kernels.Tensor) {
		b.Rope(x.Slice(2, 0, ropeDim), x.Slice(2, 0, ropeDim), angles, m.Latent.IndexTurn)
	}

	return func(l latentBlock, layer Layer, state []kernels.Tensor) kernels.Tensor {
		cache := m.latent().view(state[0], in)
		b.Norm(normed, x, l.attnNorm)
		b.MatMul(latents, normed, l.latents)
		b.Norm(token.Slice(1, 0, rank), token.Slice(1, 0, rank), l.latentNorm)
		b.Rope(token.Slice(1, rank, ropeDim), token.Slice(1, rank, ropeDim), angles, m.Latent.Turn)
		b.LatentWrite(cache, token, in.Slots)

		if queryRank > 0 {
			b.Norm(source, latents.Slice(1, 0, queryRank), l.queryNorm)
		}
		b.MatMul(q.Flat(), source, l.queries)
		b.HeadMatMul(absorbed.Slice(2, 0, rank), q.Slice(2, 0, m.HeadDim-ropeDim), l.keys)
		b.Rope(absorbed.Slice(2, rank, ropeDim), q.Slice(2, m.HeadDim-ropeDim, ropeDim), angles, m.Latent.Turn)

		if layer.Indexed {
			keys := m.Indexer.buffer(1).view(state[1], in)
			b.MatMul(indexKey.Flat(), normed, l.indexKey)
			b.Norm(indexKey, indexKey, l.indexNorm)
			rotateStart(indexKey)
			b.LatentWrite(keys, indexKey.Flat(), in.Slots)
			index.pick(b, l.indexer, normed, source, rotateStart, keys, in)
		}
		if m.Indexer != nil {
			b.SparseAttention(mixed, absorbed, kernels.Picked{Latent: cache, Picks: index.Picks}, kernels.Picked{}, 0, kernels.Tensor{}, layer.Scale)
		} else {
			b.LatentAttention(mixed, absorbed, cache, layer.Scale, in)
		}
		b.HeadMatMul(y, mixed, l.values)
		return y.Flat()
	}
}

// unlessOff reads a flag that is true by default, and that transformers takes for false if it is null.
func unlessOff(s settings.Object, key string) bool { return s.Flag(key, true) && !s.Null(key) }
