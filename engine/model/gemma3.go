package model

import (
	"math"

	"tacho/engine/internal/settings"
	"tacho/kernels"
)

func init() {
	register("gemma3_text", architecture{classes: "Gemma3ForCausalLM", read: readGemma3, build: newGemma3})
}

func readGemma3(s settings.Object, c *Config) {
	for _, key := range []string{"attn_logit_softcapping", "final_logit_softcapping"} {
		if s.Has(key) {
			s.Reject(key, "null, since tacho lacks soft-capping")
		}
	}
	if s.Flag("use_bidirectional_attention", false) {
		s.Fail("use_bidirectional_attention is true, but tacho has only causal attention")
	}
	c.readSizes(s, Config{Vocab: 262208, Dim: 2304, FFNDim: 9216, Heads: 8, HeadDim: 256, Context: 131072, Tied: true, AllLayers: 26})
	c.readKVHeads(s, 4)
	c.Overflows = true
	c.NormEps = s.Number("rms_norm_eps", 1e-6)
	c.Activation = settings.Pick(s, "hidden_activation", "gelu_pytorch_tanh", activations)
	c.QKVBias, c.OutBias, c.QKNorm = s.Flag("attention_bias", false), s.Flag("attention_bias", false), true
	if _, given := s.Values["eos_token_id"]; !given {
		c.EOS = []int32{1}
	}

	local := *c // whose scaling does not stretch the context
	local.readRope(s, localScaling, s.Positive("rope_local_base_freq", 1e4))
	c.LocalRope = local.Rope
	c.readRope(s, "rope_scaling", s.Positive("rope_theta", 1e6))

	pattern := s.Size("sliding_window_pattern", 6)
	if s.Null("sliding_window") && !s.Has("layer_types") && pattern > 1 {
		s.Fail("sliding_window_pattern gives layer 0 a sliding window, but sliding_window is null")
	}
	c.setWindows(s, slidingWindow(s, 4096), func(i int) bool { return (i+1)%pattern != 0 })
	for i := range c.Layers {
		c.Layers[i].Scale = 1 / math.Sqrt(s.Positive("query_pre_attn_scalar", 256))
	}
}

// gemma3 scales its embedding, norms what attention and the MLP give as well
// as what they take, and has a rope of its own in the layers with a window.
type gemma3 struct {
	Config
	ends
	globalFreqs, localFreqs kernels.Tensor
	blocks                  []gemma3Block
}

type gemma3Block struct {
	block
	afterAttn, afterMLP kernels.Norm
}

func newGemma3(c Config, w binder) Model {
	norm := func(module string) kernels.Norm { return kernels.Norm{Weight: w.gains(module, c.Dim), Eps: c.NormEps} }
	m := &gemma3{
		Config: c, ends: w.ends(c, "model.embed_tokens", norm("model.norm")),
		globalFreqs: w.Constant(c.Rope.Freqs), localFreqs: w.Constant(c.LocalRope.Freqs),
	}
	for _, l := range c.Layers {
		layer, attn := l.module(), l.module()+"self_attn."
		m.blocks = append(m.blocks, gemma3Block{block{
			attnNorm: norm(layer + "input_layernorm"),
			qkv:      w.qkv(attn, c.QKVBias),
			rotation: kernels.Rotation{QNorm: w.gains(attn+"q_norm", c.HeadDim), KNorm: w.gains(attn+"k_norm", c.HeadDim), Eps: c.NormEps},
			out:      w.linear(w.queries, c.OutBias, projection{attn + "o_proj", w.dim}),
			mlp:      w.gatedMLP(norm(layer+"pre_feedforward_layernorm"), layer+"mlp.", usualNames, w.ffn, false),
		}, norm(layer + "post_attention_layernorm"), norm(layer + "post_feedforward_layernorm")})
	}
	return m
}

func (m *gemma3) State() [][]Buffer { return m.kvState(m.Config) }

func (m *gemma3) Forward(b *kernels.Builder, in kernels.Step, state [][]kernels.Tensor) kernels.Tensor {
	rows := in.Rows()
	x, y, ffn := b.Temp(rows, m.Dim), b.Temp(rows, m.Dim), b.Temp(rows, m.ffn.n)
	q, att := b.Temp(rows, m.heads.n, m.HeadDim), b.Temp(rows, m.heads.n, m.HeadDim)

	m.embed(b, y, m.embedding, in.Tokens)
	b.Scale(x, y, math.Sqrt(float64(m.Dim)))
	global, local := m.Rope.angles(b, m.globalFreqs, in.Positions), m.LocalRope.angles(b, m.localFreqs, in.Positions)
	for i, l := range m.blocks {
		b.Layer(i)
		if l.rotation.Angles = global; m.Layers[i].Window > 0 {
			l.rotation.Angles = local
		}
		b.NormQKVRope(q, kvOf(state[i]), x, l.attnNorm, l.qkv, l.rotation, in.Slots)
		b.Attention(att, q, kvOf(state[i]), m.Layers[i].attention(), in)
		m.matMul(b, y, att.Flat(), l.out)
		b.NormAdd(x, y, l.afterAttn)

		b.NormMatMulAct(ffn, x, l.norm, l.up, m.Activation)
		m.matMul(b, y, ffn, l.down)
		b.NormAdd(x, y, l.afterMLP)
		b.Tap(x)
	}
	return m.logits(b, x, in)
}
