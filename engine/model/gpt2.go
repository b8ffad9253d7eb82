package model

import (
	"fmt"

	"tacho/engine/internal/settings"
	"tacho/kernels"
)

func init() {
	register("gpt2", architecture{classes: "GPT2LMHeadModel", read: readGPT2, build: newGPT2})
}

func readGPT2(s settings.Object, c *Config) {
	if dim, heads := s.Size("hidden_size", 768), s.Size("num_attention_heads", 12); heads*s.Size("head_dim", max(dim/heads, 1)) != dim {
		s.Fail("n_embd %d is not a multiple of n_head %d, or not that many times head_dim", dim, heads)
	}
	c.readSizes(s, Config{Vocab: 50257, Dim: 768, Heads: 12, Context: 1024, Tied: true, AllLayers: 12})
	c.KVHeads = c.Heads
	c.NormEps = s.Number("layer_norm_epsilon", 1e-5)
	c.Activation = settings.Pick(s, "activation_function", "gelu_new", activations)
	c.QKVBias, c.OutBias, c.MLPBias = true, true, true
	for i := range c.Layers {
		if !s.Flag("scale_attn_weights", true) {
			c.Layers[i].Scale = 1
		}
		if s.Flag("scale_attn_by_inverse_layer_idx", false) {
			c.Layers[i].Scale /= float64(i + 1)
		}
	}
}

// gpt2 has learned positions, LayerNorm, and an MLP with no gate.
type gpt2 struct {
	Config
	ends
	positions kernels.Weight
	blocks    []block
}

func newGPT2(c Config, w binder) Model {
	norm := func(module string) kernels.Norm {
		return kernels.Norm{Weight: w.vector(module+".weight", c.Dim), Bias: w.vector(module+".bias", c.Dim), Eps: c.NormEps, Center: true}
	}
	conv1D := w.transposing().linear
	m := &gpt2{Config: c, ends: w.ends(c, "transformer.wte", norm("transformer.ln_f")), positions: w.table("transformer.wpe", span{0, c.Context})}
	for _, l := range c.Layers {
		layer := fmt.Sprintf("transformer.h.%d.", l.Number)
		fused := func(third int) projection { return projection{layer + "attn.c_attn", w.queries.after(third * c.Dim)} }
		m.blocks = append(m.blocks, block{
			attnNorm: norm(layer + "ln_1"),
			qkv:      conv1D(w.dim, true, fused(0), fused(1), fused(2)),
			out:      conv1D(w.queries, true, projection{layer + "attn.c_proj", w.dim}),
			mlp: mlp{
				norm: norm(layer + "ln_2"),
				up:   conv1D(w.dim, true, projection{layer + "mlp.c_fc", w.ffn}),
				down: conv1D(w.ffn, true, projection{layer + "mlp.c_proj", w.dim}),
			},
		})
	}
	return m
}

func (m *gpt2) State() [][]Buffer { return m.kvState(m.Config) }

func (m *gpt2) Forward(b *kernels.Builder, in kernels.Step, state [][]kernels.Tensor) kernels.Tensor {
	x := b.Temp(in.Rows(), m.Dim)
	position := b.Temp(in.Rows(), m.Dim)

	m.embed(b, x, m.embedding, in.Tokens)
	b.Embed(position, m.positions, in.Positions)
	b.Add(x, x, position)
	m.runBlocks(b, m.Config, m.blocks, x, kernels.Tensor{}, in, state)
	return m.logits(b, x, in)
}
