package kernels

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"
)

// Attention holds the settings of one layer's causal attention.
type Attention struct {
	Scale  float64 // of the dot products
	Window int     // position i sees i-Window+1 to i; zero means from the start
	Sinks  Tensor  // optional: for each head the score of one more key, whose value is zero
}

// Attention records causal attention of each row's queries over its sequence's
// cached keys and values, its own included. Consecutive query heads share a KV head.
func (b *Builder) Attention(y, q Tensor, kv KV, a Attention, in Step) {
	if n, rest := in.Decoding, q.Shape[0]-in.Decoding; n > 0 {
		decode, prefill := in.split()
		b.Attention(y.Slice(0, 0, n), q.Slice(0, 0, n), kv, a, decode)
		b.Attention(y.Slice(0, n, rest), q.Slice(0, n, rest), kv, a, prefill)
		return
	}
	d, windows := attnPrefill, in.PrefillWindows
	if in.Decode {
		d, windows = attnDecode, in.DecodeWindows
	} else if in.Verify {
		d, windows = attnVerify, in.DecodeWindows
	}
	if windows != nil {
		a.Window = windows[b.layer]
	}
	b.Record(d, []Tensor{y, q, kv.K, kv.V, in.RowStarts, in.Lengths, in.PageStarts, in.Pages, a.Sinks}, a.Scale, float64(a.Window))
}

const attentionOperands = "(q:queries[rows,heads,dim] " + cacheOperands + " " + pagedInputs + "; scale window:count) y[rows,heads,dim] + ?sinks[heads]"

var (
	attnPrefill = define("attn_prefill"+attentionOperands, Def{Args: "AttnArgs", check: checkAttention, cost: prefillCost, reference: attend})
	attnDecode  = define("attn_decode"+attentionOperands, Def{Args: "AttnArgs", check: checkDecode, cost: decodeCost, reference: attend})
	attnVerify  = define("attn_verify"+attentionOperands, Def{Args: "AttnArgs", check: checkVerify, cost: decodeCost, reference: attend})
)

func checkAttention(d dims) error {
	if d["heads"]%d["kv_heads"] != 0 {
		return fmt.Errorf("%d query heads cannot share %d KV heads", d["heads"], d["kv_heads"])
	}
	return checkBounds(d)
}

func checkDecode(d dims) error {
	if d["rows"] != d["seqs"] {
		return fmt.Errorf("decode takes one row for each of %d sequences, but there are %d", d["seqs"], d["rows"])
	}
	return checkAttention(d)
}

func checkVerify(d dims) error {
	if d["rows"]%d["seqs"] != 0 {
		return fmt.Errorf("each of %d sequences takes the same number of drafts, but there are %d rows", d["seqs"], d["rows"])
	}
	return checkAttention(d)
}

// Of a mixed step, decode has the first sequences and prefill the last.
func decodeCost(d dims, batch []Extent) work {
	return attentionCost(d, batch[:min(d["seqs"], len(batch))])
}

func prefillCost(d dims, batch []Extent) work {
	return attentionCost(d, batch[max(len(batch)-d["seqs"], 0):])
}

func attentionCost(d dims, batch []Extent) work {
	window := d["window"]
	if window == 0 {
		window = math.MaxInt32
	}
	// pairs counts the keys that the first n positions see.
	pairs := func(n int) int {
		ramp := min(n, window)
		return ramp*(ramp+1)/2 + (n-ramp)*window
	}
	var w work
	for _, e := range batch {
		w.flops += 4 * d["heads"] * d["dim"] * (pairs(e.Past+e.New) - pairs(e.Past))
		w.touched += min(e.Past, window-1) + e.New
	}
	return w
}

func attend(c call) {
	y, q, kCache, vCache := c.out[0], c.in[0], c.in[1], c.in[2]
	rowStarts, lengths, pageStarts, pageTable := c.in[3], c.in[4], c.in[5], c.in[6]
	scale, window := c.attr[0], int(c.attr[1])
	pageSize, kvHeads := kCache.Shape[1], kCache.Shape[2]
	group := q.Shape[1] / kvHeads

	c.each(lengths.Len()*kvHeads, func(job int) {
		seq, kvHead := job/kvHeads, job%kvHeads
		var keys, values [][]float64
		for pos := range lengths.at(seq) {
			page := pageTable.at(pageStarts.at(seq) + pos/pageSize)
			keys = append(keys, kCache.row(page, pos%pageSize, kvHead))
			values = append(values, vCache.row(page, pos%pageSize, kvHead))
		}
		for r := rowStarts.at(seq); r < rowStarts.at(seq+1); r++ {
			from, to := 0, len(keys)-(rowStarts.at(seq+1)-1-r)
			if window > 0 {
				from = max(0, to-window)
			}
			for h := kvHead * group; h < (kvHead+1)*group; h++ {
				y.setRow(mix(q.row(r, h), keys[from:to], values[from:to], scale, sinkOf(c.in[7], h)), r, h)
			}
		}
	})
}

var noSink = math.Inf(-1)

func sinkOf(sinks view, head int) float64 {
	if !sinks.Present() {
		return noSink
	}
	return sinks.row()[head]
}

// mix returns softmax(scale·keys·query)·values, where a sink takes its share too.
func mix(query []float64, keys, values [][]float64, scale, sink float64) []float64 {
	scores := append(make([]float64, len(keys), len(keys)+1), sink)
	for i, key := range keys {
		scores[i] = scale * floats.Dot(query, key)
	}
	logSum := floats.LogSumExp(scores)
	sum := make([]float64, len(query))
	for i, value := range values {
		floats.AddScaled(sum, math.Exp(scores[i]-logSum), value)
	}
	return sum
}
