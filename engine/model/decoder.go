package model

import (
	"tacho/engine/checkpoint"
	"tacho/kernels"
)

// ends is how every model starts and finishes.
type ends struct {
	embedding kernels.Weight
	norm      kernels.Norm
	head      kernels.Linear
}

// ends comes before the layers: a tensor is in memory twice while it is
// loaded, and these are the largest.
func (w binder) ends(c checkpoint.Config, embedding string, norm kernels.Norm) ends {
	if c.Tied {
		both := w.matrix(embedding, c.Vocab, c.Dim)
		return ends{both, norm, kernels.Linear{Weight: both}}
	}
	return ends{w.table(embedding, c.Vocab, c.Dim), norm, kernels.Linear{Weight: w.matrix("lm_head", c.Vocab, c.Dim)}}
}

func (e ends) logits(b *kernels.Builder, x kernels.Tensor, in kernels.Step) kernels.Tensor {
	b.Layer(-1)
	rows := in.LogitRows.Len()
	if !in.Decode { // where every row is wanted
		wanted := b.Temp(rows, x.Shape[1])
		b.Gather(wanted, x, in.LogitRows)
		x = wanted
	}
	logits := b.TempOf(kernels.F32, rows, e.head.Weight.Data.Shape[0])
	b.NormMatMul(logits, x, e.norm, e.head)
	return logits
}

// A block is attention and an MLP, each after a norm and added to the residual stream.
type block struct {
	attnNorm, mlpNorm  kernels.Norm
	qkv, out, up, down kernels.Linear
	rotation           kernels.Rotation
	experts            *mixture // if set, it replaces up and down
}

// runBlocks takes the residual stream x through all the layers.
func runBlocks(b *kernels.Builder, c checkpoint.Config, blocks []block, x, angles kernels.Tensor, in kernels.Step, kv []kernels.KV) {
	q := b.Temp(in.Rows(), c.Heads, c.HeadDim)
	att := b.Temp(in.Rows(), c.Heads, c.HeadDim)
	ffn := b.Temp(in.Rows(), c.FFNDim)
	mix := mixer(b, c, x, in)

	for i, l := range blocks {
		b.Layer(i)
		l.rotation.Angles = angles
		b.NormQKVRope(q, kv[i], x, l.attnNorm, l.qkv, l.rotation, in.Slots)
		b.Attention(att, q, kv[i], c.Layers[i], in)
		b.MatMulAdd(x, att.Flat(), l.out)

		if l.experts != nil {
			mix(l.experts, l.mlpNorm)
		} else {
			b.NormMatMulAct(ffn, x, l.mlpNorm, l.up, c.Activation)
			b.MatMulAdd(x, ffn, l.down)
		}
		b.Tap(x)
	}
}
