package model

import (
	"math"

	"tacho/engine/internal/settings"
	"tacho/kernels"
)

// An Indexer scores a sequence's keys with small heads of its own, so that attention takes only the Top best.
type Indexer struct {
	Heads, Dim, Top int
}

func (c *Config) readIndexer(s settings.Object, defaults Indexer) {
	c.Indexer = &Indexer{s.Size("index_n_heads", defaults.Heads), s.Size("index_head_dim", 128), s.Size("index_topk", defaults.Top)}
	if x, ropeDim := c.Indexer, c.Rope.dim(); x.Dim < ropeDim || x.Dim > maxHeadDim || x.Heads*x.Dim > settings.MaxSize {
		s.Fail("index_head_dim is %d, but must lie from the rope's %d to %d, and all index_n_heads together within %d", x.Dim, ropeDim, maxHeadDim, settings.MaxSize)
	}
}

// An indexer's keys are each family's own. Every rank has all of it, and so picks the same.
type indexer struct{ queries, weights kernels.Linear }

func (w binder) indexer(c Config, module string) indexer {
	return indexer{
		w.linear(span{0, c.Latent.QueryRank}, false, projection{module + "wq_b", span{0, c.Indexer.Heads * c.Indexer.Dim}}),
		w.unquantized().linear(w.dim, false, projection{module + "weights_proj", span{0, c.Indexer.Heads}}),
	}
}

// buffer is a cache with a key for every so many tokens. In FP8 it is as DeepGEMM's paged MQA logits read it.
func (x *Indexer) buffer(every int) Buffer {
	return latentBuffer("index", every, kernels.Packing{Dim: x.Dim, Tile: x.Dim, ScaleType: kernels.F32, ScalesLast: true})
}

// A picker has the temporaries of a step's indexers.
type picker struct {
	kernels.Picks
	every              int
	q, weights, scores kernels.Tensor
}

func (x *Indexer) newPicker(b *kernels.Builder, in kernels.Step, every int) picker {
	rows := in.Rows()
	return picker{newPicks(b, rows, x.Top), every, b.Temp(rows, x.Heads, x.Dim), b.Temp(rows, x.Heads), b.TempOf(kernels.F32, rows, max(in.Longest/every, 1))}
}

func newPicks(b *kernels.Builder, rows, top int) kernels.Picks {
	return kernels.Picks{Slots: b.TempOf(kernels.I32, rows, top), Counts: b.TempOf(kernels.I32, rows)}
}

// pick records the choice among some keys, from a layer's normed input and its queries' latent.
func (p picker) pick(b *kernels.Builder, l indexer, normed, latent kernels.Tensor, rotate func(kernels.Tensor), keys kernels.Latent, in kernels.Step) {
	b.MatMul(p.q.Flat(), latent, l.queries)
	rotate(p.q)
	b.MatMul(p.weights, normed, l.weights)
	b.IndexScores(p.scores, p.q, p.weights, keys, 1/math.Sqrt(float64(p.q.Shape[1]*p.q.Shape[2])), p.every, in)
	b.SelectKeys(p.Picks, p.scores, p.every, in)
}
