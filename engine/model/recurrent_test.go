package model

import (
	"slices"

	"tacho/kernels"
)

func init() {
	register("recurrent", architecture{classes: "RecurrentForCausalLM", read: readLlama, build: func(c Config, w binder) Model {
		return recurrent{newLlama(c, w).(*llama), w.Constant(append(make([]float32, c.Dim), slices.Repeat([]float32{0.9}, c.Context*c.Dim)...))}
	}})
}

// recurrent is a Llama whose input is a decaying sum of all embeddings so far. It takes one row of each
// sequence in a step. It also declares a compressed buffer, which no op uses.
type recurrent struct {
	*llama
	decay kernels.Tensor // by position; zero at the first
}

func (m recurrent) State() [][]Buffer {
	sum := Buffer{Name: "sum", PerSequence: true, Heads: []int{0}, Dim: m.Dim, Type: kernels.F32}
	state := m.llama.State()
	state[0] = slices.Concat(state[0], []Buffer{sum, sum, {Name: "compressed", Every: 4, Heads: []int{0}, Dim: 6}})
	return state
}

func (m recurrent) Forward(b *kernels.Builder, in kernels.Step, state [][]kernels.Tensor) kernels.Tensor {
	rows, sums := in.Rows(), kvOf(state[0][2:])
	x, kept, both, angles := b.Temp(rows, m.Dim), b.Temp(rows, m.Dim), b.Temp(rows, 2*m.Dim), b.TempOf(kernels.F32, rows, m.HeadDim)
	b.Gather(both.Slice(1, 0, m.Dim), m.decay.Reshape(m.Context+1, m.Dim), in.Positions)
	b.Gather(both.Slice(1, m.Dim, m.Dim), sums.K.Flat(), in.StateSlots)
	b.Activate(kept, both, kernels.ReLU)
	m.embed(b, x, m.embedding, in.Tokens)
	b.Add(x, x, kept)
	b.KVWrite(sums, x.Reshape(rows, 1, m.Dim), x.Reshape(rows, 1, m.Dim), in.StateSlots)

	b.RopeAngles(angles, in.Positions, m.freqs, m.Rope.Scale)
	m.runBlocks(b, m.Config, m.blocks, x, angles, in, state)
	return m.logits(b, x, in)
}
