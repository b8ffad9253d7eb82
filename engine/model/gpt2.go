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
	conv1D := func(module string, inputs, outputs int) kernels.Linear {
		weight := checkpoint.Tensor{Name: module + ".weight", Rows: outputs, Cols: inputs, Transposed: true}
		return kernels.Linear{Weight: w.Weight(weight), Bias: w.vector(module+".bias", outputs)}
	}
	m := &gpt2{Config: c, ends: w.ends(c, "transformer.wte", norm("transformer.ln_f")), positions: w.table("transformer.wpe", c.Context, c.Dim)}
	for i := range c.Layers {
		layer := fmt.Sprintf("transformer.h.%d.", i)
		m.blocks = append(m.blocks, block{
			attnNorm: norm(layer + "ln_1"),
			qkv:      conv1D(layer+"attn.c_attn", c.Dim, 3*c.Dim),
			out:      conv1D(layer+"attn.c_proj", c.Dim, c.Dim),
			mlpNorm:  norm(layer + "ln_2"),
			up:       conv1D(layer+"mlp.c_fc", c.Dim, c.FFNDim),
			down:     conv1D(layer+"mlp.c_proj", c.FFNDim, c.Dim),
		})
	}
	return m
}

func (m *gpt2) Forward(b *kernels.Builder, in kernels.Step, kv []kernels.KV) kernels.Tensor {
	x := b.Temp(in.Rows(), m.Dim)
	position := b.Temp(in.Rows(), m.Dim)

	b.Embed(x, m.embedding, in.Tokens)
	b.Embed(position, m.positions, in.Positions)
	b.Add(x, x, position)
	runBlocks(b, m.Config, m.blocks, x, kernels.Tensor{}, in, kv)
	return m.logits(b, x, in)
}
