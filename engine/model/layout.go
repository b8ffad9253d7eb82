package model

import (
	"cmp"
	"slices"

	"tacho/kernels"
)

// A span is n indices of a dimension, from first on.
type span struct{ first, n int }

func (s span) end() int              { return s.first + s.n }
func (s span) after(offset int) span { return span{offset + s.first, s.n} }
func (s span) times(size int) span   { return span{size * s.first, size * s.n} }

func (s span) all() (indices []int) {
	for i := range s.n {
		indices = append(indices, s.first+i)
	}
	return indices
}

// A layout is what a rank holds of each dimension. Its methods record the ops
// that join the ranks' results, and for a whole model add none.
type layout struct {
	ranks                         int
	alone                         bool
	dim, heads, queries, ffn      span
	kvHeads                       []int // as [Shard.KVHeads]
	experts, expertFFN, sharedFFN span
	keyHeads                      span // of the delta rule

	tokens            span
	vocab, tokensEach int // the last rank may have fewer
}

// widestUnit is a multiple of every block of weights or inputs that shares a scale, and suits the tuned variants.
const widestUnit = kernels.QuantBlock

func (s Shard) layout(c Config) layout {
	ranks := max(s.Ranks, 1)
	l := layout{ranks: ranks, alone: s.Alone, heads: span{s.Rank, 1}.times(c.Heads / ranks), dim: span{0, c.Dim}, vocab: c.Vocab, tokensEach: tokensEach(c.Vocab, ranks)}
	l.queries = l.heads.times(c.HeadDim)
	l.kvHeads = s.KVHeads(c)
	l.tokens = span{s.Rank * l.tokensEach, min(l.tokensEach, c.Vocab-s.Rank*l.tokensEach)}
	quantized := cmp.Or(c.Quantization.Type, s.MatrixType).Quantized()
	l.ffn = columns(c.FFNDim, s.Rank, ranks, quantized)
	if e, sets := c.Experts, max(s.ExpertRanks, 1); e != nil {
		sharing := ranks / sets
		l.experts = span{s.Rank / sharing * e.Count / sets, e.Count / sets}
		l.expertFFN = columns(e.FFNDim, s.Rank%sharing, sharing, quantized)
		l.sharedFFN = columns(e.SharedDim, s.Rank, ranks, quantized)
	}
	if d := c.Delta; d != nil {
		l.keyHeads = span{s.Rank, 1}.times(d.KeyHeads / ranks)
	}
	return l
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }

// columns deals the n columns of an MLP in the widest units of which every rank
// gets one. Unless they are quantised, it goes down to 32 to even out the work.
//
// The first ranks get the spare units. So where a unit is narrower than a block
// that shares a scale, and no rank has more than two, none has parts of two blocks.
func columns(n, rank, ranks int, quantized bool) span {
	unit := widestUnit
	uneven := func() bool { return ceilDiv(n, unit*ranks)*unit*ranks > n+n/16 }
	for unit > 2 && ceilDiv(n, unit) < ranks || unit > 32 && !quantized && uneven() {
		unit /= 2
	}
	units := ceilDiv(n, unit)
	start := func(rank int) int { return min(n, unit*(units/ranks*rank+min(rank, units%ranks))) }
	return span{start(rank), start(rank+1) - start(rank)}
}

// tokensEach returns the share of the vocabulary of all ranks but the last, in the widest units that leave that one some.
func tokensEach(vocab, ranks int) int {
	for unit := widestUnit; ; unit /= 2 {
		if each := min(ceilDiv(vocab, unit*ranks)*unit, vocab); unit == 1 || each*(ranks-1) < vocab {
			return each
		}
	}
}

// embed records y = table[tokens].
func (s layout) embed(b *kernels.Builder, y kernels.Tensor, table kernels.Weight, tokens kernels.Tensor) {
	if s.ranks == 1 || s.alone {
		b.Embed(y, table, tokens)
		return
	}
	b.EmbedPart(y, table, tokens, s.tokens.first)
	b.AllReduce(y)
}

// reduce records the sum of x over the ranks.
func (s layout) reduce(b *kernels.Builder, x kernels.Tensor) {
	if s.ranks > 1 && !s.alone {
		b.AllReduce(x)
	}
}

// matMul records y = x·Wᵀ + bias, where the ranks share the inputs.
func (s layout) matMul(b *kernels.Builder, y, x kernels.Tensor, l kernels.Linear) {
	b.MatMul(y, x, l)
	s.reduce(b, y)
}

// An adder adds such a product to the residual stream, which is thus rounded once.
type adder func(kernels.Tensor, kernels.Linear)

func (s layout) adder(b *kernels.Builder, stream kernels.Tensor) adder {
	if s.ranks == 1 {
		return func(x kernels.Tensor, l kernels.Linear) { b.MatMulAdd(stream, x, l) }
	}
	sum := b.Temp(stream.Shape[0], s.dim.n)
	return func(x kernels.Tensor, l kernels.Linear) {
		s.matMul(b, sum, x, l)
		b.Add(stream, stream, sum)
	}
}

// own returns each row's routed experts as the rank numbers them, if it lacks some of all.
func (s layout) own(b *kernels.Builder, routed kernels.Tensor, all int) kernels.Tensor {
	if s.experts.n == all {
		return routed
	}
	own := b.TempOf(kernels.I32, routed.Shape[0], routed.Shape[1])
	b.OwnExperts(own, routed, s.experts.first, s.experts.n, all)
	return own
}

// gather returns the whole logits, given the rank's own in [rows, tokensEach].
func (s layout) gather(b *kernels.Builder, own kernels.Tensor) kernels.Tensor {
	if s.ranks == 1 {
		return own
	}
	rows := own.Shape[0]
	parts := slices.Repeat([]kernels.Tensor{own}, s.ranks) // a rank alone has its own stand for the others'
	if !s.alone {
		all := b.TempOf(kernels.F32, s.ranks, rows, s.tokensEach)
		if b.AllGather(all, own); rows == 1 { // which is in order as it is
			return all.Start(1, s.vocab)
		}
		for rank := range parts {
			parts[rank] = all.Slice(0, rank, 1).Reshape(rows, s.tokensEach)
		}
	}
	logits := b.TempOf(kernels.F32, rows, s.vocab)
	for rank, part := range parts {
		first := rank * s.tokensEach
		n := min(s.tokensEach, s.vocab-first)
		b.Copy(logits.Slice(1, first, n), part.Slice(1, 0, n))
	}
	return logits
}
