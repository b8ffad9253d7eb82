package kernels

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// A Latent is a paged cache with one vector for each token, which all heads share. Each of its tensors is
// [pages, page_size, 1, n]. A vector is its row of Cache, with equal parts of that multiplied by its Scales, then its row of Rope.
type Latent struct {
	Cache        Tensor
	Scales, Rope Tensor // optional
}

// A Packing is how a [Latent] of [E4M3] lies in its pages. A token has Dim codes, a scale for each
// Tile of them, and RopeDim elements in bfloat16, in that order.
type Packing struct {
	Dim, Tile, RopeDim int
	ScaleType          DType
	ScalesLast         bool // the scales of all a page's tokens follow the rest of it
}

func (p Packing) tiles() int {
	if p.Dim%p.Tile != 0 {
		return 1
	}
	return p.Dim / p.Tile
}

// bytes returns those of a token's three parts.
func (p Packing) bytes() (codes, scales, rope int) {
	words := func(n int) int { return ceilDiv(n, 4) * 4 }
	return words(p.Dim), words(p.tiles() * p.ScaleType.Size()), words(p.RopeDim * BF16.Size())
}

// PageBytes returns the size of a page of so many rows.
func (p Packing) PageBytes(rows int) int {
	codes, scales, rope := p.bytes()
	unit := 16
	if p.ScalesLast && rope > 0 { // FlashMLA addresses these pages in whole tokens
		unit = codes + rope
	}
	return ceilDiv(rows*(codes+scales+rope), unit) * unit
}

// View returns the cache in some memory, which has one such page for each index of its first dimension.
func (p Packing) View(memory Tensor, rows int) (l Latent) {
	view := func(t DType, offset, pitch, n int) Tensor {
		return Tensor{memory.Addr + uint64(offset), t, [4]int{memory.Shape[0], rows, 1, n}, [4]int{p.PageBytes(rows) / t.Size(), pitch / t.Size(), n, 1}}
	}
	codes, scales, rope := p.bytes()
	pitch := codes + scales + rope
	if l.Scales = view(p.ScaleType, codes, pitch, p.tiles()); p.ScalesLast {
		pitch -= scales
		l.Scales = view(p.ScaleType, rows*pitch, scales, p.tiles())
	}
	if l.Cache = view(E4M3, 0, pitch, p.Dim); rope > 0 {
		l.Rope = view(BF16, pitch-rope, pitch, p.RopeDim)
	}
	return l
}

const latentOperands = " *cache:keys[pages,page_size,kv_heads,latent] ?*scales:key_scales[pages,page_size,kv_heads,tiles] " +
	"?*rope_cache:rope_keys[pages,page_size,kv_heads,rope_dim] "

func checkLatent(d dims) error {
	switch {
	case d["kv_heads"] != 1:
		return fmt.Errorf("a latent cache has one head, but this has %d", d["kv_heads"])
	case d["latent"]+d["rope_dim"] != d["dim"]:
		return fmt.Errorf("the cache has vectors of %d, but they must be of %d", d["latent"]+d["rope_dim"], d["dim"])
	case d["latent"]%max(d["tiles"], 1) != 0:
		return fmt.Errorf("%d scales cannot have equal parts of %d elements", d["tiles"], d["latent"])
	case d["v_dim"] > d["dim"]:
		return fmt.Errorf("values of %d cannot be a part of keys of %d", d["v_dim"], d["dim"])
	}
	return nil
}

// latentViews are the latentOperands.
type latentViews []view

func (l latentViews) get(slot int) []float64 {
	cache, scales, rope := l[0], l[1], l[2]
	at := []int{slot / cache.Shape[1], slot % cache.Shape[1], 0}
	v := cache.row(at...)
	if scales.Present() {
		for i, scale := range scales.row(at...) {
			tile := len(v) / scales.Shape[3]
			floats.Scale(scale, v[i*tile:][:tile])
		}
	}
	if rope.Present() {
		v = append(v, rope.row(at...)...)
	}
	return v
}

// LatentWrite records the store of each row of x in its slot. A scale is the
// least power of two, from 2⁻¹³ up, that brings its part within ±448.
func (b *Builder) LatentWrite(l Latent, x, slots Tensor) {
	b.Record(latentWrite, []Tensor{l.Cache, l.Scales, l.Rope, x, slots})
}

var latentWrite = define("latent_write(x[rows,dim] slots[rows])"+latentOperands, Def{
	check: checkLatent,
	cost:  func(d dims, _ []Extent) work { return work{touched: d["rows"]} },
	reference: func(c call) {
		cache, scales, rope, x, slots := c.out[0], c.out[1], c.out[2], c.in[0], c.in[1]
		for r := range slots.Len() {
			v, at := x.row(r), []int{slots.at(r) / cache.Shape[1], slots.at(r) % cache.Shape[1], 0}
			if rope.Present() {
				rope.setRow(v[cache.Shape[3]:], at...)
			}
			if v = v[:cache.Shape[3]]; scales.Present() {
				scales.setRow(scaleDown(v, scales.Shape[3]), at...)
			}
			cache.setRow(v, at...)
		}
	},
})

// scaleDown divides each of so many parts of v by its scale, and returns those. A part that is not finite keeps its size.
func scaleDown(v []float64, parts int) (scales []float64) {
	for part := range slices.Chunk(v, len(v)/parts) {
		scale := 1.0
		if largest := floats.Norm(part, math.Inf(1)); !floats.HasNaN(part) && largest <= math.MaxFloat32 {
			for scale = 0x1p-13; largest > scale*float64(e4m3.largest); {
				scale *= 2
			}
		}
		floats.Scale(1/scale, part)
		scales = append(scales, scale)
	}
	return scales
}

// LatentAttention is [Builder.Attention] over a latent cache, as in multi-head latent attention with its projections absorbed.
// A token's vector is its key, and the start of that its value.
func (b *Builder) LatentAttention(y, q Tensor, l Latent, scale float64, in Step) {
	b.Record(attnLatent, []Tensor{y, q, l.Cache, l.Scales, l.Rope, in.RowStarts, in.Lengths, in.PageStarts, in.Pages}, scale)
}

var attnLatent = define("attn_latent(q:queries[rows,heads,dim]"+latentOperands+pagedInputs+"; scale) y[rows,heads,v_dim]", Def{
	check: checkAll(checkLatent, checkBounds),
	cost: func(d dims, batch []Extent) work {
		pairs, keys := seen(batch, 1, math.MaxInt32)
		return work{flops: 2 * d["heads"] * (d["dim"] + d["v_dim"]) * pairs, touched: keys}
	},
	reference: func(c call) {
		y, q, cache := c.out[0], c.in[0], latentViews(c.in[1:])
		for seq := range c.sequences(cache[0].Shape[1], 1) {
			keys := seq.keys(cache)
			c.each(seq.rows()*q.Shape[1], func(job int) {
				r, h := seq.from+job/q.Shape[1], job%q.Shape[1]
				visible := keys[:seq.visible(r)]
				y.setRow(mix(q.row(r, h), visible, visible, c.attr[0], noSink)[:y.Shape[2]], r, h)
			})
		}
	},
})
