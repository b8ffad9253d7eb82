package model

import (
	"fmt"
	"slices"

	"tacho/kernels"
)

// deepSeekV4 has several residual streams, which hyper-connections join to each block. Attention has one vector for each
// token, as its key and its value. A row sees a window of those and, in most layers, vectors that each stand for a group
// of tokens: all there are if the groups are large, or else those that an indexer picks.
type deepSeekV4 struct {
	Config
	ends
	freqs, localFreqs kernels.Tensor
	ones              kernels.Tensor // the weight of the norms that have none
	toHead            connection
	blocks            []v4Block
}

type v4Block struct {
	toAttn, toMLP                  connection
	attnNorm, queryNorm, tokenNorm kernels.Norm
	latents, queries, out          kernels.Linear // the first gives the queries' latent, then the token's vector
	groups                         kernels.Weight
	sinks                          kernels.Tensor
	compressor, indexCompressor    compressor
	indexer
	mlp
}

type connection struct {
	mixes kernels.Linear
	kernels.Hyper
}

type compressor struct {
	valuesAndGates kernels.Linear
	positionBias   kernels.Tensor
	norm           kernels.Norm
}

func newDeepSeekV4(c Config, w binder) Model {
	streams := c.Hyper.Streams
	m := &deepSeekV4{
		Config: c, ends: w.ends(c, "model.embed_tokens", w.norm("model.norm", c.Dim, c.NormEps)),
		freqs: w.Constant(c.Rope.Freqs), localFreqs: w.Constant(c.LocalRope.Freqs),
		ones: w.Constant(slices.Repeat([]float32{1}, max(streams*c.Dim, c.HeadDim))), toHead: w.connection(c, "model.hc_head", streams, 1),
	}
	for _, layer := range c.Layers {
		module := layer.module()
		l, ffn := w.v4Attention(c, layer, module+"attn."), module+"ffn."
		l.toAttn, l.toMLP = w.connection(c, module+"hc_attn", streams*(2+streams), 3), w.connection(c, module+"hc_ffn", streams*(2+streams), 3)
		l.attnNorm = w.norm(module+"attn_norm", c.Dim, c.NormEps)
		l.mlp = w.gatedMLP(w.norm(module+"ffn_norm", c.Dim, c.NormEps), ffn+"shared_experts.", numberedNames, w.sharedFFN, false)
		if l.experts = w.mixture(c, ffn, numberedNames); layer.Hashed {
			l.experts.steering.Table = w.array(Tensor{Name: ffn + "gate.tid2eid", Width: c.Experts.Top, IDs: c.Experts.Count, Buffer: true}, span{0, c.Vocab})
		} else {
			l.experts.steering.Bias = w.correctionBias(c, ffn+"gate.bias")
		}
		m.blocks = append(m.blocks, l)
	}
	return m
}

func (w binder) connection(c Config, name string, mixes, parts int) connection {
	return connection{
		kernels.Linear{Weight: w.Weight(Tensor{Name: name + "_fn", Rows: mixes, Cols: c.Hyper.Streams * c.Dim, Unquantized: true})},
		kernels.Hyper{Scales: w.floats(name+"_scale", span{0, parts}), Base: w.floats(name+"_base", span{0, mixes}), Eps: c.Hyper.Eps, Iterations: c.Hyper.Iterations},
	}
}

// outGroups returns the groups that some heads are in, and which of each group's heads they are.
func (h *Hyper) outGroups(all int, heads span) (groups, within span) {
	size := all / h.OutGroups
	return span{heads.first / size, ceilDiv(heads.n, size)}, span{heads.first % size, min(heads.n, size)}
}

func (w binder) v4Attention(c Config, layer Layer, attn string) (l v4Block) {
	queryRank := span{0, c.Latent.QueryRank}
	l.latents = w.linear(w.dim, false, projection{attn + "wq_a", queryRank}, projection{attn + "wkv", span{0, c.HeadDim}})
	l.queryNorm, l.tokenNorm = w.norm(attn+"q_norm", queryRank.n, c.NormEps), w.norm(attn+"kv_norm", c.HeadDim, c.NormEps)
	l.queries, l.sinks = w.linear(queryRank, false, projection{attn + "wq_b", w.queries}), w.floats(attn+"attn_sink", w.heads)

	groups, within := c.Hyper.outGroups(c.Heads, w.heads)
	t := part(attn+"wo_a.weight", groups.times(c.Hyper.OutRank), within.times(c.HeadDim))
	t.Widened = true
	l.groups, l.out = w.Weight(t), w.linear(groups.times(c.Hyper.OutRank), false, projection{attn + "wo_b", w.dim})
	if layer.Compress > 0 {
		l.compressor = w.compressor(c, layer, attn+"compressor.", c.HeadDim)
	}
	if layer.Indexed {
		l.indexer, l.indexCompressor = w.indexer(c, attn+"indexer."), w.compressor(c, layer, attn+"indexer.compressor.", c.Indexer.Dim)
	}
	return l
}

// overlap returns in how many groups a token counts.
func (l Layer) overlap() int {
	if l.Indexed {
		return 2
	}
	return 1
}

func (w binder) compressor(c Config, layer Layer, module string, dim int) compressor {
	width := span{0, layer.overlap() * dim}
	return compressor{
		w.unquantized().linear(w.dim, false, projection{module + "wkv", width}, projection{module + "wgate", width}),
		w.array(Tensor{Name: module + "ape", Width: width.n, Float32: true}, span{0, layer.Compress}),
		w.norm(module+"norm", dim, c.NormEps),
	}
}

// vectors in FP8 are as FlashMLA reads them.
func (m *deepSeekV4) vectors(every int) Buffer {
	return latentBuffer("latent", every, kernels.Packing{Dim: m.Latent.Rank, Tile: 64, RopeDim: m.Rope.dim(), ScaleType: kernels.E8M0, ScalesLast: true})
}

// State has the tokens' vectors, and for each compressor its groups' and the rows that await their group.
func (m *deepSeekV4) State() (state [][]Buffer) {
	for i, layer := range m.Layers {
		pending := func(dim int) Buffer {
			tokens, n := layer.overlap()*layer.Compress, 2*layer.overlap()*dim
			return Buffer{Name: fmt.Sprintf("%d pending rows of %d", tokens, n), PerSequence: true, Heads: []int{0}, Dim: tokens * n, Type: kernels.F32}
		}
		if state = append(state, []Buffer{m.vectors(1)}); layer.Compress > 0 {
			state[i] = append(state[i], m.vectors(layer.Compress), pending(m.HeadDim))
		}
		if layer.Indexed {
			state[i] = append(state[i], m.Indexer.buffer(layer.Compress), pending(m.Indexer.Dim))
		}
	}
	return state
}

func (m *deepSeekV4) Forward(b *kernels.Builder, in kernels.Step, state [][]kernels.Tensor) kernels.Tensor {
	rows, count := in.Rows(), m.Hyper.Streams
	streams, x, y := b.Temp(rows, count, m.Dim), b.Temp(rows, m.Dim), b.Temp(rows, m.Dim)
	mixes, weights := b.TempOf(kernels.F32, rows, count*(2+count)), b.TempOf(kernels.F32, rows, count*(2+count))
	take := func(c connection) {
		n := c.Base.Len()
		b.NormMatMul(mixes.Slice(1, 0, n), streams.Flat(), m.plainNorm(count*m.Dim), c.mixes)
		b.HyperPre(x, weights.Slice(1, 0, n), streams, mixes.Slice(1, 0, n), c.Hyper)
	}

	m.embed(b, x, m.embedding, in.Tokens)
	for i := range count {
		b.Copy(streams.Flat().Slice(1, i*m.Dim, m.Dim), x)
	}
	zeros, attention, mixer := zerosLike(b, x), m.newAttention(b, in), m.newMixer(b, m.Config, in)
	for i, l := range m.blocks {
		b.Layer(i)
		take(l.toAttn)
		m.matMul(b, y, attention.attend(x, l, m.Layers[i], state[i]), l.out)
		b.HyperPost(streams, y, weights)

		take(l.toMLP)
		mixer.mix(y, zeros, x, l.mlp)
		m.reduce(b, y)
		b.HyperPost(streams, y, weights)
		b.Tap(streams.Flat())
	}
	b.Layer(-1)
	take(m.toHead)
	return m.logits(b, x, in)
}

func (m *deepSeekV4) plainNorm(n int) kernels.Norm {
	return kernels.Norm{Weight: m.ones.Slice(0, 0, n), Eps: m.NormEps}
}

// A v4Attention has what the layers of a step share.
type v4Attention struct {
	*deepSeekV4
	b  *kernels.Builder
	in kernels.Step

	angles, localAngles                kernels.Tensor
	normed, latents, source, q, y, low kernels.Tensor
	wide, pooled                       kernels.Tensor // a compressor's, at their largest
	window                             kernels.Picks
	byKind                             map[Kind]groupKeys
}

// groupKeys are for the layers of one kind. If they have no indexer, the picks are all the groups.
type groupKeys struct {
	slots, angles kernels.Tensor
	picker
}

func (m *deepSeekV4) newAttention(b *kernels.Builder, in kernels.Step) *v4Attention {
	rows, heads, widest := in.Rows(), m.heads.n, max(m.HeadDim, m.Indexer.Dim)
	groups, _ := m.Hyper.outGroups(m.Heads, m.heads)
	a := &v4Attention{
		deepSeekV4: m, b: b, in: in, angles: m.Rope.angles(b, m.freqs, in.Positions), localAngles: m.LocalRope.angles(b, m.localFreqs, in.Positions),
		normed: b.Temp(rows, m.Dim), latents: b.Temp(rows, m.Latent.QueryRank+m.HeadDim), source: b.Temp(rows, m.Latent.QueryRank),
		q: b.Temp(rows, heads, m.HeadDim), y: b.Temp(rows, heads, m.HeadDim), low: b.Temp(rows, groups.n, m.Hyper.OutRank),
		wide: b.Temp(rows, 4*widest), pooled: b.Temp(rows, widest), window: newPicks(b, rows, m.Layers[0].Window), byKind: map[Kind]groupKeys{},
	}
	b.SelectKeys(a.window, kernels.Tensor{}, 1, in)
	return a
}

// groupsOf records, the first time, what the layers like one need to know of their groups.
func (a *v4Attention) groupsOf(layer Layer) groupKeys {
	kind, every := Kind{Compress: layer.Compress, Indexed: layer.Indexed}, layer.Compress
	keys, known := a.byKind[kind]
	if known {
		return keys
	}
	group := a.in.Group(every)
	if keys.slots, keys.angles = group.Slots, a.Rope.angles(a.b, a.freqs, group.Positions); layer.Indexed {
		keys.picker = a.Indexer.newPicker(a.b, a.in, every)
	} else {
		keys.Picks = newPicks(a.b, a.in.Rows(), max(a.in.Longest/every, 1))
		a.b.SelectKeys(keys.Picks, kernels.Tensor{}, every, a.in)
	}
	a.byKind[kind] = keys
	return keys
}

// rotate turns the end of each head of x.
func (a *v4Attention) rotate(x, angles kernels.Tensor, inverse bool) {
	last := x.Rank() - 1
	end := x.Slice(last, x.Shape[last]-angles.Shape[1], angles.Shape[1])
	a.b.Rope(end, end, angles, kernels.Turn{Interleaved: true, Inverse: inverse})
}

// compress records the vectors of the groups that the step completes.
func (a *v4Attention) compress(c compressor, layer Layer, keys groupKeys, cache kernels.Latent, pending kernels.Tensor) {
	rows, n := a.in.Rows(), 2*c.positionBias.Shape[1]
	wide, pooled := a.wide.Start(rows, n), a.pooled.Start(rows, c.norm.Weight.Len())
	a.b.MatMul(wide, a.normed, c.valuesAndGates)
	a.b.Compress(pooled, pending.Reshape(pending.Shape[0], layer.overlap()*layer.Compress, n), wide, c.positionBias, a.in)
	a.b.Norm(pooled, pooled, c.norm)
	a.rotate(pooled, keys.angles, false)
	a.b.LatentWrite(cache, pooled, keys.slots)
}

// attend records a layer's attention on x, up to its last projection.
func (a *v4Attention) attend(x kernels.Tensor, l v4Block, layer Layer, state []kernels.Tensor) kernels.Tensor {
	b, in, angles := a.b, a.in, a.angles
	if layer.Compress == 0 {
		angles = a.localAngles
	}
	token, window := a.latents.Slice(1, a.Latent.QueryRank, a.HeadDim), kernels.Picked{Latent: a.vectors(1).view(state[0], in), Picks: a.window}
	b.Norm(a.normed, x, l.attnNorm)
	b.MatMul(a.latents, a.normed, l.latents)
	b.Norm(token, token, l.tokenNorm)
	a.rotate(token, angles, false)
	b.LatentWrite(window.Latent, token, in.Slots)

	b.Norm(a.source, a.latents.Slice(1, 0, a.Latent.QueryRank), l.queryNorm)
	b.MatMul(a.q.Flat(), a.source, l.queries)
	b.Norm(a.q, a.q, a.plainNorm(a.HeadDim))
	a.rotate(a.q, angles, false)

	var groups kernels.Picked
	if layer.Compress > 0 {
		keys := a.groupsOf(layer)
		groups = kernels.Picked{Latent: a.vectors(layer.Compress).view(state[1], in), Picks: keys.Picks}
		if a.compress(l.compressor, layer, keys, groups.Latent, state[2]); layer.Indexed {
			index := a.Indexer.buffer(layer.Compress).view(state[3], in)
			a.compress(l.indexCompressor, layer, keys, index, state[4])
			keys.pick(b, l.indexer, a.normed, a.source, func(q kernels.Tensor) { a.rotate(q, angles, false) }, index, in)
		}
	}
	b.SparseAttention(a.y, a.q, window, groups, layer.Compress, l.sinks, layer.Scale)
	a.rotate(a.y, angles, true) // since the values were rotated too
	b.HeadMatMul(a.low, a.y.Flat().Heads(l.groups.Data.Shape[1]), l.groups)
	return a.low.Flat()
}
