package kernels

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// Picks are the keys that each row attends to.
type Picks struct {
	Slots  Tensor // [rows, top]: so many slots of a cache, in any order, and then [NoKey]
	Counts Tensor // [rows]
}

// NoKey fills a row of [Picks].
const NoKey = -1

// keyAttributes say that a sequence has a key for every so many tokens, which lies in the page of the last of them.
const keyAttributes = "every:count page_tokens:count"

func checkKeys(d dims) error {
	switch every, tokens := d["every"], d["page_tokens"]; {
	case every < 1 || tokens < 1:
		return fmt.Errorf("every and page_tokens must be at least 1, but are %d and %d", every, tokens)
	case d["page_size"] > 0 && d["page_size"] != ceilDiv(tokens, every):
		return fmt.Errorf("a page of %d tokens has %d keys, but the cache's have %d", tokens, ceilDiv(tokens, every), d["page_size"])
	}
	return checkBounds(d)
}

// IndexScores records how much each row wants each key that it sees: scale·Σ weights[h]·max(q[h]·key, 0).
// The rest of its row of scores, which must be wide enough, is left undefined.
func (b *Builder) IndexScores(scores, q, weights Tensor, l Latent, scale float64, every int, in Step) {
	b.Record(indexScores, []Tensor{scores, q, weights, l.Cache, l.Scales, l.Rope, in.RowStarts, in.Lengths, in.PageStarts, in.Pages},
		float64(every), float64(in.PageSize), scale)
}

var indexScores = define("index_scores(q:queries[rows,heads,dim] weights:taps[rows,heads]"+latentOperands+pagedInputs+"; "+keyAttributes+" scale) scores[rows,keys]", Def{
	check: checkAll(checkLatent, checkKeys),
	cost: func(d dims, batch []Extent) work {
		pairs, keys := seen(batch, d["every"], math.MaxInt32)
		return work{flops: 2 * d["heads"] * d["dim"] * pairs, touched: keys, scores: pairs}
	},
	reference: func(c call) {
		scores, q, weights := c.out[0], c.in[0], c.in[1]
		for seq := range c.sequences(int(c.attr[1]), int(c.attr[0])) {
			keys := seq.keys(c.in[2:])
			c.each(seq.rows(), func(i int) {
				r := seq.from + i
				sums := make([]float64, seq.visible(r))
				for h, weight := range weights.row(r) {
					query := q.row(r, h)
					for j := range sums {
						sums[j] += c.attr[2] * weight * max(floats.Dot(query, keys[j]), 0)
					}
				}
				scores.setRow(sums, r)
			})
		}
	},
})

// SelectKeys records the choice of the keys with the highest scores among those that each row sees, or with no
// scores of the latest. A NaN counts as infinite. Of equal scores any may be chosen; tacho's variants take the first.
func (b *Builder) SelectKeys(p Picks, scores Tensor, every int, in Step) {
	b.Record(selectKeys, []Tensor{p.Slots, p.Counts, scores, in.RowStarts, in.Lengths, in.PageStarts, in.Pages}, float64(every), float64(in.PageSize))
}

var selectKeys = define("select_keys(?scores[rows,keys] "+pagedInputs+"; "+keyAttributes+") picks[rows,top] counts[rows]", Def{
	check: checkKeys,
	cost: func(d dims, batch []Extent) work {
		pairs, _ := seen(batch, d["every"], math.MaxInt32)
		return work{scores: pairs}
	},
	reference: func(c call) {
		picks, counts, scores := c.out[0], c.out[1], c.in[0]
		for seq := range c.sequences(int(c.attr[1]), int(c.attr[0])) {
			c.each(seq.rows(), func(i int) {
				r := seq.from + i
				keys := make([]int, seq.visible(r))
				for j := range keys {
					keys[j] = j
				}
				count, given := min(len(keys), picks.Shape[1]), c.given(picks, r)
				if chosen := keys[len(keys)-count:]; scores.Present() {
					merits := scores.row(r)
					slices.SortStableFunc(keys, func(a, b int) int {
						return cmp.Or(compareMerits(merits[b], merits[a]), cmp.Compare(truth(given[seq.slot(b)]), truth(given[seq.slot(a)])))
					})
					slices.Sort(keys[:count])
				} else {
					copy(keys, chosen)
				}
				for j, key := range keys[:count] {
					keys[j] = seq.slot(key)
				}
				c.setChoice(picks, keys[:count], NoKey, r)
				Encode(counts.from(r), I32, []float64{float64(count)})
			})
		}
	},
})

// Picked is a cache with the keys that each row takes of it.
type Picked struct {
	Latent
	Picks
}

// SparseAttention is [Builder.LatentAttention] over some keys of one cache, and perhaps of an extra one that has a key for
// every so many tokens. A row has at least one key of the first. A head's sink is the score of one more key, whose value is zero.
func (b *Builder) SparseAttention(y, q Tensor, own, extra Picked, every int, sinks Tensor, scale float64) {
	b.Record(attnSparse, []Tensor{
		y, q, own.Cache, own.Scales, own.Rope, own.Slots, own.Counts, extra.Cache, extra.Scales, extra.Rope, extra.Slots, extra.Counts, sinks,
	}, scale, float64(every))
}

var attnSparse = define("attn_sparse(q:queries[rows,heads,dim]"+latentOperands+"picks[rows,top] counts[rows] "+
	"?*extra_cache:keys[extra_pages,extra_page_size,kv_heads,latent] ?*extra_scales:key_scales[extra_pages,extra_page_size,kv_heads,tiles] "+
	"?*extra_rope_cache:rope_keys[extra_pages,extra_page_size,kv_heads,rope_dim] ?extra_picks:picks[rows,extra_top] ?extra_counts:counts[rows] "+
	"?sinks[heads]; scale extra_every:count) y[rows,heads,v_dim]", Def{
	check: checkLatent,
	valid: func(op Op) error {
		own, extra := op.In[1:6], op.In[6:11]
		for i := range own {
			if extra[i].Present() != (extra[0].Present() && own[i].Present()) || extra[i].Present() && extra[i].Type != own[i].Type {
				return fmt.Errorf("%s must be there, in the same type, just if extra_cache and %s are", op.Def.In[6+i].Name, op.Def.In[1+i].Name)
			}
		}
		return nil
	},
	cost: func(d dims, batch []Extent) (w work) {
		var pairs, extraPairs int
		pairs, w.touched = seen(batch, 1, d["top"])
		extraPairs, w.extra = seen(batch, max(d["extra_every"], 1), d["extra_top"])
		w.flops = 2 * d["heads"] * (d["dim"] + d["v_dim"]) * (pairs + extraPairs)
		return w
	},
	reference: func(c call) {
		y, q, sinks := c.out[0], c.in[0], c.in[11]
		c.each(y.Shape[0], func(r int) {
			var keys [][]float64
			for picked := range slices.Chunk(c.in[1:11], 5) {
				if picked[0].Present() {
					for _, slot := range picked[3].row(r)[:picked[4].at(r)] {
						keys = append(keys, latentViews(picked).get(int(slot)))
					}
				}
			}
			for h := range y.Shape[1] {
				y.setRow(mix(q.row(r, h), keys, keys, c.attr[0], sinkOf(sinks, h))[:y.Shape[2]], r, h)
			}
		})
	},
})
