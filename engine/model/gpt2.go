package model

import (
	"fmt"

	"tacho/engine/checkpoint"
	"tacho/kernels"
)

// gpt2 has learned positions, LayerNorm, and an MLP with no gate.
type gpt2 struct {
	checkpoint.Config
	ends
	positions kernels.Weight
	blocks    []block
}

func newGPT2(c checkpoint.Config, w binder) *gpt2 {
	norm := func(module string) kernels.Norm {
		return kernels.Norm{Weight: w.vector(module+".weight", c.Dim), Bias: w.vector(module+".bias", c.Dim), Eps: c.NormEps, Center: true}
	}
	conv1D := w.transposing().linear
	m := &gpt2{Config: c, ends: w.ends(c, "transformer.wte", norm("transformer.ln_f")), positions: w.table("transformer.wpe", span{0, c.Context})}
	for i := range c.Layers {
		layer := fmt.Sprintf("transformer.h.%d.", i)
		fused := func(third int) projection { return projection{layer + "attn.c_attn", w.queries.after(third * c.Dim)} }
		m.blocks = append(m.blocks, block{
			attnNorm: norm(layer + "ln_1"),
			qkv:      conv1D(w.dim, true, fused(0), fused(1), fused(2)),
			out:      conv1D(w.queries, true, projection{layer + "attn.c_proj", w.dim}),
			mlpNorm:  norm(layer + "ln_2"),
			up:       conv1D(w.dim, true, projection{layer + "mlp.c_fc", w.ffn}),
			down:     conv1D(w.ffn, true, projection{layer + "mlp.c_proj", w.dim}),
		})
	}
	return m
}

func (m *gpt2) Forward(b *kernels.Builder, in kernels.Step, kv []kernels.KV) kernels.Tensor {
	x := b.Temp(in.Rows(), m.Dim)
	position := b.Temp(in.Rows(), m.Dim)

	m.embed(b, x, m.embedding, in.Tokens)
	b.Embed(position, m.positions, in.Positions)
	b.Add(x, x, position)
	m.runBlocks(b, m.Config, m.blocks, x, kernels.Tensor{}, in, kv)
	return m.logits(b, x, in)
}
