package model

import (
	"slices"

	"tacho/engine/internal/settings"
	"tacho/kernels"
)

func init() {
	for modelType, a := range map[string]architecture{
		"qwen3_5":     {classes: "Qwen3_5ForConditionalGeneration Qwen3_5ForCausalLM", read: readQwen35},
		"qwen3_5_moe": {classes: "Qwen3_5MoeForConditionalGeneration Qwen3_5MoeForCausalLM", read: readQwen35MoE},
	} {
		a.build, a.multimodal, a.renames = newQwen35, true, []string{".language_model.", "."}
		register(modelType, a)
	}
	register("qwen3_next", architecture{classes: "Qwen3NextForCausalLM", read: readQwen3Next, build: newQwen35})
}

// Delta describes the layers that have the gated delta rule.
type Delta struct {
	Heads, KeyHeads  int
	KeyDim, ValueDim int
	ConvWidth        int
	ByKeyHead        bool // its projections are stored fused, with all the rows of a key head together
}

func readQwen35(s settings.Object, c *Config) {
	c.readHybrid(s, Config{Vocab: 248320, Dim: 4096, FFNDim: 12288, KVHeads: 4, AllLayers: 32})
}

func readQwen35MoE(s settings.Object, c *Config) {
	c.readHybrid(s, Config{Vocab: 248320, Dim: 2048, KVHeads: 2, AllLayers: 40})
	require(s, "norm_topk_prob", true)
	c.readSharedExperts(s, Experts{Count: 256, Top: 8, Router: kernels.Router{Normalize: true}}, everyLayer)
}

func readQwen3Next(s settings.Object, c *Config) {
	c.readHybrid(s, Config{Vocab: 151936, Dim: 2048, FFNDim: 5632, KVHeads: 2, AllLayers: 48})
	if c.Delta.ByKeyHead = true; s.Count("num_experts", 1) > 0 {
		c.readSharedExperts(s, Experts{Count: 512, Top: 10, Router: kernels.Router{Normalize: s.Flag("norm_topk_prob", true)}}, sparseLayers(s))
	}
}

func (c *Config) readSharedExperts(s settings.Object, e Experts, sparse func(layer int) bool) {
	e.FFNDim, e.SharedDim = s.Size("moe_intermediate_size", 512), s.Size("shared_expert_intermediate_size", 512)
	c.readExperts(s, e, sparse)
}

func (c *Config) readHybrid(s settings.Object, defaults Config) {
	defaults.Heads, defaults.HeadDim, defaults.Context = 16, 256, 32768
	c.readSizes(s, defaults)
	c.readKVHeads(s, defaults.KVHeads)
	c.NormEps, c.Activation = s.Number("rms_norm_eps", 1e-6), settings.Pick(s, "hidden_act", "silu", activations)
	c.QKVBias, c.OutBias, c.QKNorm = s.Flag("attention_bias", false), s.Flag("attention_bias", false), true
	// Text has the same position on all three of its rope's axes, so their sections change nothing.
	scaling := s.Object("rope_scaling")
	c.Rope = c.readRopeOf(s, scaling, s.Positive("rope_theta", 1e4), int(float64(c.HeadDim)*partialFactor(s, scaling, 0.25)))
	require(s, "attn_output_gate", true)
	require(s, "mamba_ssm_dtype", "float32")
	require(s, "use_sliding_window", false)

	d := &Delta{
		Heads: s.Size("linear_num_value_heads", 32), KeyHeads: s.Size("linear_num_key_heads", 16),
		KeyDim: s.Size("linear_key_head_dim", 128), ValueDim: s.Size("linear_value_head_dim", 128), ConvWidth: s.Size("linear_conv_kernel_dim", 4),
	}
	switch c.Delta = d; {
	case d.Heads%d.KeyHeads != 0:
		s.Fail("linear_num_value_heads %d is not a multiple of linear_num_key_heads %d", d.Heads, d.KeyHeads)
	case d.ConvWidth < 2 || d.ConvWidth > 64:
		s.Reject("linear_conv_kernel_dim", "from 2 to 64")
	case max(d.Heads, d.KeyDim, d.ValueDim) > 1024:
		s.Fail("linear_num_value_heads, linear_key_head_dim and linear_value_head_dim have a limit of 1024")
	}
	const full, linear = "full_attention", "linear_attention"
	interval := s.Size("full_attention_interval", 4)
	for i, t := range c.layerTypes(s, "layer_types", either(full, linear, func(i int) bool { return (i+1)%interval == 0 }), full, linear) {
		c.Layers[i].Linear = t == linear
	}
}

// qwen35 is Qwen3.5 and Qwen3-Next. Most of their layers have the gated delta rule, after a short
// convolution. The others have attention with a gate on its result, and rope in a part of each head.
type qwen35 struct {
	Config
	ends
	freqs  kernels.Tensor
	blocks []hybridBlock
}

type hybridBlock struct {
	block // whose qkv, for attention, ends with the gates
	deltaNet
}

type deltaNet struct {
	z, ba        kernels.Linear
	conv         kernels.Tensor
	aLog, dtBias kernels.Tensor
	outNorm      kernels.Norm
}

func newQwen35(c Config, w binder) Model {
	norm := func(module string) kernels.Norm { return kernels.Norm{Weight: w.gains(module, c.Dim), Eps: c.NormEps} }
	m := &qwen35{Config: c, ends: w.ends(c, "model.embed_tokens", norm("model.norm")), freqs: w.Constant(c.Rope.Freqs)}
	for _, layer := range c.Layers {
		var l hybridBlock
		module := layer.module()
		if layer.Linear {
			l = w.deltaNet(c, module+"linear_attn.")
		} else {
			l.block = w.gatedAttention(c, module+"self_attn.")
		}
		l.attnNorm = norm(module + "input_layernorm")
		if mlpNorm := norm(module + "post_attention_layernorm"); layer.Experts {
			l.mlp = w.gatedMLP(mlpNorm, module+"mlp.shared_expert.", usualNames, w.sharedFFN, false)
			l.gate = w.unquantized().linear(w.dim, false, projection{module + "mlp.shared_expert_gate", span{0, 1}})
			l.experts = w.mixture(c, module+"mlp.", usualNames)
		} else {
			l.mlp = w.gatedMLP(mlpNorm, module+"mlp.", usualNames, w.ffn, false)
		}
		m.blocks = append(m.blocks, l)
	}
	return m
}

// gatedAttention takes apart q_proj, which has each head's query and then its gate.
func (w binder) gatedAttention(c Config, attn string) block {
	half := func(which int) (parts []projection) {
		for head := w.heads.first; head < w.heads.end(); head++ {
			parts = append(parts, projection{attn + "q_proj", span{2*head + which, 1}.times(c.HeadDim)})
		}
		return parts
	}
	return block{
		qkv:      w.linear(w.dim, c.QKVBias, slices.Concat(half(0), w.keysAndValues(attn), half(1))...),
		rotation: kernels.Rotation{QNorm: w.gains(attn+"q_norm", c.HeadDim), KNorm: w.gains(attn+"k_norm", c.HeadDim), Eps: c.NormEps},
		out:      w.linear(w.queries, c.OutBias, projection{attn + "o_proj", w.dim}),
	}
}

// channels returns where some key heads have their queries, keys and values in the convolution.
func (d *Delta) channels(keyHeads span) [3]span {
	keys, all := keyHeads.times(d.KeyDim), d.KeyHeads*d.KeyDim
	return [3]span{keys, keys.after(all), d.headsOf(keyHeads).times(d.ValueDim).after(2 * all)}
}

func (d *Delta) headsOf(keyHeads span) span { return keyHeads.times(d.Heads / d.KeyHeads) }

// projections returns the rows of some key heads' q, k, v, z, b and a.
func (d *Delta) projections(module string, keyHeads span) (parts [6][]projection) {
	heads, channels := d.headsOf(keyHeads), d.channels(keyHeads)
	if !d.ByKeyHead {
		for i, rows := range []span{channels[0], channels[1], channels[2], heads.times(d.ValueDim), heads, heads} {
			parts[i] = []projection{{module + "in_proj_" + []string{"qkv", "qkv", "qkv", "z", "b", "a"}[i], rows}}
		}
		return parts
	}
	group := d.Heads / d.KeyHeads
	for head := keyHeads.first; head < keyHeads.end(); head++ {
		next := map[string]int{"qkvz": head * 2 * (d.KeyDim + group*d.ValueDim), "ba": head * 2 * group}
		for i, n := range []int{d.KeyDim, d.KeyDim, group * d.ValueDim, group * d.ValueDim, group, group} {
			name := []string{"qkvz", "ba"}[i/4]
			parts[i] = append(parts[i], projection{module + "in_proj_" + name, span{next[name], n}})
			next[name] += n
		}
	}
	return parts
}

func (w binder) deltaNet(c Config, module string) (l hybridBlock) {
	d := c.Delta
	heads, parts := d.headsOf(w.keyHeads), d.projections(module, w.keyHeads)
	l.qkv, l.z = w.linear(w.dim, false, slices.Concat(parts[:3]...)...), w.linear(w.dim, false, parts[3]...)
	l.ba = w.unquantized().linear(w.dim, false, slices.Concat(parts[4:]...)...)
	channels := d.channels(w.keyHeads)
	l.conv = w.array(Tensor{Name: module + "conv1d.weight", Width: d.ConvWidth}, channels[:]...)
	l.aLog, l.dtBias = w.floats(module+"A_log", heads), w.floats(module+"dt_bias", heads)
	l.outNorm = kernels.Norm{Weight: w.floats(module+"norm.weight", span{0, d.ValueDim}), Eps: c.NormEps}
	l.out = w.linear(heads.times(d.ValueDim), false, projection{module + "out_proj", w.dim})
	return l
}

func (m *qwen35) State() [][]Buffer {
	d, state := m.Delta, m.kvState(m.Config)
	unit := gcd(d.KeyDim, d.ValueDim) // channels that no rank divides
	conv := Buffer{Name: "convolution", PerSequence: true, Dim: unit * (d.ConvWidth - 1), Type: kernels.F32}
	for _, channels := range d.channels(m.keyHeads) {
		conv.Heads = append(conv.Heads, span{channels.first / unit, channels.n / unit}.all()...)
	}
	memory := Buffer{Name: "delta rule", PerSequence: true, Heads: d.headsOf(m.keyHeads).all(), Dim: d.KeyDim * d.ValueDim, Type: kernels.F32}
	for i, layer := range m.Layers {
		if layer.Linear {
			state[i] = []Buffer{conv, memory}
		}
	}
	return state
}

func (m *qwen35) Forward(b *kernels.Builder, in kernels.Step, state [][]kernels.Tensor) kernels.Tensor {
	x := b.Temp(in.Rows(), m.Dim)
	m.embed(b, x, m.embedding, in.Tokens)
	add := m.adder(b, x)
	recur, attend, mlp := m.recurrence(b, x, in), m.attention(b, x, in), m.mlps(b, m.Config, x, in, add)
	for i, l := range m.blocks {
		if b.Layer(i); m.Layers[i].Linear {
			add(recur(l, state[i][0], state[i][1]), l.out)
		} else {
			add(attend(l.block, m.Layers[i], kvOf(state[i])), l.out)
		}
		mlp(l.mlp)
		b.Tap(x)
	}
	return m.logits(b, x, in)
}

// recurrence returns what records a layer's delta rule on the residual stream x.
func (m *qwen35) recurrence(b *kernels.Builder, x kernels.Tensor, in kernels.Step) func(l hybridBlock, kept, memory kernels.Tensor) kernels.Tensor {
	d, rows, heads := m.Delta, in.Rows(), m.Delta.headsOf(m.keyHeads).n
	keys, values := m.keyHeads.n*d.KeyDim, heads*d.ValueDim
	qkv, mixed, ba := b.Temp(rows, 2*keys+values), b.Temp(rows, 2*keys+values), b.Temp(rows, 2*heads)
	z, y := b.Temp(rows, heads, d.ValueDim), b.Temp(rows, heads, d.ValueDim)
	q, k, v := mixed.Slice(1, 0, keys).Heads(d.KeyDim), mixed.Slice(1, keys, keys).Heads(d.KeyDim), mixed.Slice(1, 2*keys, values).Heads(d.ValueDim)
	return func(l hybridBlock, kept, memory kernels.Tensor) kernels.Tensor {
		slots := kept.Shape[0]
		b.NormMatMul(qkv, x, l.attnNorm, l.qkv)
		b.NormMatMul(z.Flat(), x, l.attnNorm, l.z)
		b.NormMatMul(ba, x, l.attnNorm, l.ba)
		b.CausalConv(mixed, kept.Reshape(slots, 2*keys+values, d.ConvWidth-1), qkv, l.conv, m.Activation, in)
		b.DeltaRule(y, memory.Reshape(slots, heads, d.KeyDim, d.ValueDim), q, k, v,
			kernels.DeltaGates{B: ba.Slice(1, 0, heads), A: ba.Slice(1, heads, heads), ALog: l.aLog, DTBias: l.dtBias}, in)
		b.GatedNorm(y, y, z, l.outNorm)
		return y.Flat()
	}
}

// attention returns what records a layer's gated attention on the residual stream x.
func (m *qwen35) attention(b *kernels.Builder, x kernels.Tensor, in kernels.Step) func(block, Layer, kernels.KV) kernels.Tensor {
	rows, heads, kvHeads, angles := in.Rows(), m.heads.n, len(m.kvHeads), m.Rope.angles(b, m.freqs, in.Positions)
	all, q, k, y := b.Temp(rows, 2*heads+2*kvHeads, m.HeadDim), b.Temp(rows, heads, m.HeadDim), b.Temp(rows, kvHeads, m.HeadDim), b.Temp(rows, heads, m.HeadDim)
	rotate := func(y kernels.Tensor, first int, gains kernels.Tensor) {
		b.Norm(y, all.Slice(1, first, y.Shape[1]), kernels.Norm{Weight: gains, Eps: m.NormEps})
		part := y.Slice(2, 0, angles.Shape[1])
		b.Rope(part, part, angles, kernels.Turn{})
	}
	return func(l block, layer Layer, kv kernels.KV) kernels.Tensor {
		b.NormMatMul(all.Flat(), x, l.attnNorm, l.qkv)
		rotate(q, 0, l.rotation.QNorm)
		rotate(k, heads, l.rotation.KNorm)
		b.KVWrite(kv, k, all.Slice(1, heads+kvHeads, kvHeads), in.Slots)
		b.Attention(y, q, kv, layer.attention(), in)
		b.SigmoidMul(y.Flat(), y.Flat(), all.Flat().Slice(1, (heads+2*kvHeads)*m.HeadDim, heads*m.HeadDim))
		return y.Flat()
	}
}
