package model

import (
	"fmt"
	"math"

	"tacho/engine/checkpoint"
	"tacho/kernels"
)

// gemma3 scales its embedding, norms what attention and the MLP give as well
// as what they take, and has a rope of its own in the layers with a window.
type gemma3 struct {
	checkpoint.Config
	ends
	globalFreqs, localFreqs kernels.Tensor
	blocks                  []gemma3Block
}

type gemma3Block struct {
	block
	afterAttn, afterMLP kernels.Norm
}

func newGemma3(c checkpoint.Config, w binder) *gemma3 {
	gains := func(module string, n int) kernels.Tensor {
		return w.Weight(checkpoint.Tensor{Name: module + ".weight", Rows: n, PlusOne: true}).Data
	}
	norm := func(module string) kernels.Norm { return kernels.Norm{Weight: gains(module, c.Dim), Eps: c.NormEps} }
	m := &gemma3{
		Config: c, ends: w.ends(c, "model.embed_tokens", norm("model.norm")),
		globalFreqs: w.Constant(c.Rope.Freqs), localFreqs: w.Constant(c.LocalRope.Freqs),
	}
	for i := range c.Layers {
		layer := fmt.Sprintf("model.layers.%d.", i)
		attn, mlp := layer+"self_attn.", layer+"mlp."
		m.blocks = append(m.blocks, gemma3Block{block{
			attnNorm: norm(layer + "input_layernorm"),
			qkv:      w.qkv(attn, c.QKVBias),
			rotation: kernels.Rotation{QNorm: gains(attn+"q_norm", c.HeadDim), KNorm: gains(attn+"k_norm", c.HeadDim), Eps: c.NormEps},
			out:      w.linear(w.queries, c.OutBias, projection{attn + "o_proj", w.dim}),
			mlpNorm:  norm(layer + "pre_feedforward_layernorm"),
			up:       w.linear(w.dim, false, projection{mlp + "gate_proj", w.ffn}, projection{mlp + "up_proj", w.ffn}),
			down:     w.linear(w.ffn, false, projection{mlp + "down_proj", w.dim}),
		}, norm(layer + "post_attention_layernorm"), norm(layer + "post_feedforward_layernorm")})
	}
	return m
}

func (m *gemma3) Forward(b *kernels.Builder, in kernels.Step, kv []kernels.KV) kernels.Tensor {
	rows := in.Rows()
	x, y, ffn := b.Temp(rows, m.Dim), b.Temp(rows, m.Dim), b.Temp(rows, m.ffn.n)
	q, att := b.Temp(rows, m.heads, m.HeadDim), b.Temp(rows, m.heads, m.HeadDim)
	global, local := b.TempOf(kernels.F32, rows, m.HeadDim), b.TempOf(kernels.F32, rows, m.HeadDim)

	m.embed(b, y, m.embedding, in.Tokens)
	b.Scale(x, y, math.Sqrt(float64(m.Dim)))
	b.RopeAngles(global, in.Positions, m.globalFreqs, m.Rope.Scale)
	b.RopeAngles(local, in.Positions, m.localFreqs, m.LocalRope.Scale)
	for i, l := range m.blocks {
		b.Layer(i)
		if l.rotation.Angles = global; m.Layers[i].Window > 0 {
			l.rotation.Angles = local
		}
		b.NormQKVRope(q, kv[i], x, l.attnNorm, l.qkv, l.rotation, in.Slots)
		b.Attention(att, q, kv[i], m.Layers[i], in)
		m.matMul(b, y, att.Flat(), l.out)
		b.NormAdd(x, y, l.afterAttn)

		b.NormMatMulAct(ffn, x, l.mlpNorm, l.up, m.Activation)
		m.matMul(b, y, ffn, l.down)
		b.NormAdd(x, y, l.afterMLP)
		b.Tap(x)
	}
	return m.logits(b, x, in)
}
