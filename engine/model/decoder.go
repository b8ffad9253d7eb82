package model

import (
	"tacho/kernels"
)

// ends is how every model starts and finishes.
type ends struct {
	layout
	embedding kernels.Weight
	norm      kernels.Norm
	head      kernels.Linear
}

// ends comes before the layers: a tensor is in memory twice while it is
// loaded, and these are the largest.
func (w binder) ends(c Config, embedding string, norm kernels.Norm) ends {
	head, rows := "lm_head", w.tokens
	if c.Tied {
		head = embedding
	}
	if w.alone { // or most tokens would get zeros
		rows = span{0, c.Vocab}
	} else if c.Tied {
		both := w.linear(w.dim, false, projection{head, rows})
		return ends{w.layout, both.Weight, norm, both}
	}
	return ends{w.layout, w.table(embedding, rows), norm, w.linear(w.dim, false, projection{head, w.tokens})}
}

func (e ends) logits(b *kernels.Builder, x kernels.Tensor, in kernels.Step) kernels.Tensor {
	b.Layer(-1)
	rows := in.LogitRows.Len()
	if !in.Decode { // where every row is wanted
		wanted := b.Temp(rows, x.Shape[1])
		b.Gather(wanted, x, in.LogitRows)
		x = wanted
	}
	logits := b.TempOf(kernels.F32, rows, e.tokensEach)
	b.NormMatMul(logits.Slice(1, 0, e.tokens.n), x, e.norm, e.head)
	return e.gather(b, logits)
}

// A block is attention and an MLP, each after a norm and added to the residual stream.
type block struct {
	attnNorm kernels.Norm
	qkv, out kernels.Linear
	rotation kernels.Rotation
	sinks    kernels.Tensor // optional
	mlp
}

// runBlocks takes the residual stream x through all the layers.
func (s layout) runBlocks(b *kernels.Builder, c Config, blocks []block, x, angles kernels.Tensor, in kernels.Step, state [][]kernels.Tensor) {
	q, att := b.Temp(in.Rows(), s.heads.n, c.HeadDim), b.Temp(in.Rows(), s.heads.n, c.HeadDim)
	add := s.adder(b, x)
	mlp := s.mlps(b, c, x, in, add)

	for i, l := range blocks {
		b.Layer(i)
		attention := c.Layers[i].attention()
		l.rotation.Angles, attention.Sinks = angles, l.sinks
		b.NormQKVRope(q, kvOf(state[i]), x, l.attnNorm, l.qkv, l.rotation, in.Slots)
		b.Attention(att, q, kvOf(state[i]), attention, in)
		add(att.Flat(), l.out)
		mlp(l.mlp)
		b.Tap(x)
	}
}
