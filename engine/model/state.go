package model

import (
	"cmp"
	"fmt"
	"slices"

	"tacho/kernels"
)

// A Buffer is one part of what a layer keeps between steps. Its rows are [len(Heads), Dim].
//
// The rows of tokens lie in the pages of their sequence's table, as [pages, rows of a page, heads, dim].
// The one row of a sequence lies in its slot, as [slots, 1, heads, dim]. That holds anything when the
// sequence starts, or starts again after a preemption, so an op must take position 0 for a blank state.
type Buffer struct {
	Name        string // buffers of one name are alike in all else
	PerSequence bool
	// Every, if above one, is how many tokens are compressed into a row. That lies in the page of the last of them.
	Every int
	Heads []int // which of the model's each of the rank's is; ranks that have the same head hold the same values
	Dim   int
	Type  kernels.DType // zero for that of the KV cache
	// Packing, if set, is how the pages lie if the KV cache is [kernels.E4M3].
	Packing *kernels.Packing
}

// Packed reports whether the Packing holds for a cache of that type. A page is then one row of bytes.
func (b Buffer) Packed(cache kernels.DType) bool { return b.Packing != nil && cache == kernels.E4M3 }

// latentBuffer is a [kernels.Latent] with a vector for every so many tokens. Every rank has all of it.
func latentBuffer(name string, every int, p kernels.Packing) Buffer {
	return Buffer{Name: fmt.Sprintf("%s of %d", name, every), Every: every, Heads: []int{0}, Dim: p.Dim + p.RopeDim, Packing: &p}
}

// view returns such a buffer's tensor as ops take it.
func (b Buffer) view(x kernels.Tensor, in kernels.Step) kernels.Latent {
	if b.Packed(x.Type) {
		return b.Packing.View(x, b.Rows(in.PageSize))
	}
	return kernels.Latent{Cache: x}
}

// Rows returns how many a page or a slot has.
func (b Buffer) Rows(pageSize int) int {
	if b.PerSequence {
		return 1
	}
	return ceilDiv(pageSize, max(b.Every, 1))
}

// Tensor returns the buffer without memory, for so many pages or slots.
func (b Buffer) Tensor(cache kernels.DType, pages, pageSize, slots int) kernels.Tensor {
	if b.Packed(cache) {
		return kernels.NewTensor(0, cache, pages, 1, 1, b.Packing.PageBytes(b.Rows(pageSize)))
	}
	if b.PerSequence {
		pages = slots
	}
	return kernels.NewTensor(0, cmp.Or(b.Type, cache), pages, b.Rows(pageSize), len(b.Heads), b.Dim)
}

// kvState is the state of a model whose every layer keeps keys and values.
func (s layout) kvState(c Config) [][]Buffer {
	kv := Buffer{Name: "KV", Heads: s.kvHeads, Dim: c.HeadDim}
	return slices.Repeat([][]Buffer{{kv, kv}}, len(c.Layers))
}

func kvOf(layer []kernels.Tensor) kernels.KV { return kernels.KV{K: layer[0], V: layer[1]} }
