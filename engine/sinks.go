package engine

import (
	"slices"

	"tacho/kernels"
	"tacho/scheduler"
)

// sinkSlots say how a step brings the sinks of its decoding sequences into view.
//
// Attention does not mind the order of keys, and knows only windows. So each step
// first copies the sinks over the oldest slots of the window, whose own tokens
// are never seen again. The originals stay, and no step depends on the copies of another.
type sinkSlots struct {
	from kernels.Tensor   // [sequences · sinks]
	to   []kernels.Tensor // the same, for each size of window
}

func (w windows) newSinkSlots(b *kernels.Builder, s shape) (slots sinkSlots) {
	n := s.decoding * w.sinks
	if s.decode {
		n = s.seqs * w.sinks
	}
	if n == 0 {
		return slots
	}
	slots.from = b.TempOf(kernels.I32, n)
	for range w.sizes {
		slots.to = append(slots.to, b.TempOf(kernels.I32, n))
	}
	return slots
}

// copySinks records those copies. They take a cache of any type for float32 words, which gather reads on every
// device. No bit changes, since finite values of a narrower type never make up a NaN.
func (w windows) copySinks(b *kernels.Builder, kv []kernels.KV, slots sinkSlots) {
	if !slots.from.Present() {
		return
	}
	pages, pageSize, heads := kv[0].K.Shape[0], kv[0].K.Shape[1], kv[0].K.Shape[2]
	words := kv[0].K.Shape[3] * kv[0].K.Type.Size() / 4
	asWords := func(cache kernels.Tensor) kernels.Tensor {
		return kernels.NewTensor(cache.Addr, kernels.F32, pages, pageSize, heads, words)
	}
	k, v := b.TempOf(kernels.F32, slots.from.Len(), heads, words), b.TempOf(kernels.F32, slots.from.Len(), heads, words)
	for i, size := range w.layers {
		if size == 0 {
			continue
		}
		b.Layer(i)
		cache := kernels.KV{K: asWords(kv[i].K), V: asWords(kv[i].V)}
		b.Gather(k.Flat(), cache.K.Reshape(pages*pageSize, heads*words), slots.from)
		b.Gather(v.Flat(), cache.V.Reshape(pages*pageSize, heads*words), slots.from)
		b.KVWrite(cache, k, v, slots.to[slices.Index(w.sizes, size)])
	}
	b.Layer(-1)
}

// packSinks fills in a step's sinkSlots. Where a window still reaches the start, they are the padding's.
func (e *Engine) packSinks(in packer, work []scheduler.Work) {
	w, slots := e.Budget.windows, &in.sinks
	if !slots.from.Present() {
		return
	}
	for i := range slots.from.Len() {
		row, sink := padded(work, i/w.sinks), i%w.sinks
		from := 0
		for j, size := range w.sizes {
			to := 0
			if start := row.Start + 1 - size; start > 0 {
				// Counting in rounds of the sinks puts one that is still in the window in its own place.
				position := start + (sink+w.sinks-start%w.sinks)%w.sinks
				from, to = e.pool.Slot(row.Seq.Pages, sink), e.pool.Slot(row.Seq.Pages, position)
			}
			in.set(&slots.to[j], i, to)
		}
		in.set(&slots.from, i, from)
	}
}
