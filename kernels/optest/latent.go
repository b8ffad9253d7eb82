package optest

import (
	"math"
	"slices"

	"tacho/kernels"
)

// A latentShape is that of a cache. One of E4M3 has so many scales, and keeps the last ropeDim of its dim apart.
type latentShape struct {
	dim, ropeDim, tiles int
	scales              kernels.DType
}

// latent returns a cache in which the given slots hold random values, and all others NaN. With no slots it is an output.
func (f *Fixture) latent(s latentShape, pages, rows int, slots []int) (l kernels.Latent) {
	part := func(t kernels.DType, n int, random func() []float64) kernels.Tensor {
		values := f.normal(math.NaN(), 0, pages, rows, n)
		for _, slot := range slots {
			copy(values[slot*n:], random())
		}
		if slots == nil {
			values = nil
		}
		return f.tensor(t, slots == nil, values, pages, rows, 1, n)
	}
	if f.cacheType != kernels.E4M3 {
		return kernels.Latent{Cache: part(f.cacheType, s.dim, func() []float64 { return f.normal(0, 1, s.dim) })}
	}
	l.Cache = part(kernels.E4M3, s.dim-s.ropeDim, func() []float64 { return f.normal(0, 32, s.dim-s.ropeDim) })
	l.Scales = part(s.scales, s.tiles, func() (scales []float64) {
		for range s.tiles {
			scales = append(scales, math.Ldexp(1, -4-f.rng.IntN(3)))
		}
		return scales
	})
	if s.ropeDim > 0 {
		l.Rope = part(kernels.BF16, s.ropeDim, func() []float64 { return f.normal(0, 1, s.ropeDim) })
	}
	return l
}

// pagedLatent is [Fixture.ShuffledPages] for a latent cache with a key for every so many tokens.
func (f *Fixture) pagedLatent(s latentShape, batch []kernels.Extent, pageSize, every int) (kernels.Latent, kernels.Step) {
	step, used, pages := f.pageTables(batch, pageSize)
	slots := []int{}
	for _, e := range batch {
		for last := every - 1; last < e.Past+e.New; last += every {
			slots = append(slots, kernels.CompressedSlot(used[last]/pageSize, used[last]%pageSize, pageSize, every))
		}
		used = used[e.Past+e.New:]
	}
	return f.latent(s, pages, (pageSize+every-1)/every, slots), step
}

// picked returns a cache, and so many of its slots for each row.
func (f *Fixture) picked(s latentShape, pageSize, top int, counts []int) kernels.Picked {
	pages := top/pageSize + 3
	slots := f.rng.Perm(pages * pageSize)[:top+pageSize]
	var picks []int
	for _, count := range counts {
		f.rng.Shuffle(len(slots), func(i, j int) { slots[i], slots[j] = slots[j], slots[i] })
		picks = slices.Concat(picks, slots[:count], slices.Repeat([]int{kernels.NoKey}, top-count))
	}
	return kernels.Picked{Latent: f.latent(s, pages, pageSize, slots), Picks: kernels.Picks{Slots: f.Ints(picks...).Reshape(len(counts), top), Counts: f.Ints(counts...)}}
}

var (
	oddLatent   = latentShape{10, 4, 2, kernels.F32}
	v3Latent    = latentShape{576, 64, 4, kernels.F32}
	v4Latent    = latentShape{512, 64, 7, kernels.E8M0}
	indexLatent = latentShape{128, 0, 1, kernels.F32}
)

func (l *caseList) latentOps() {
	type batch = []kernels.Extent
	for _, s := range []latentShape{oddLatent, indexLatent, v4Latent, v3Latent} {
		l.add("latent_write", s, func(f *Fixture) {
			in, _, pages := f.pageTables(batch{{Past: 2, New: 4}}, 3)
			values := f.normal(0, 1, 4, s.dim)
			for i := range s.dim { // rows that are large, tiny, and just within and past a scale
				values[i], values[s.dim+i] = 3000*values[i], values[s.dim+i]/512
			}
			values[2*s.dim], values[3*s.dim] = 7, -7.0625
			f.LatentWrite(f.latent(s, pages, 3, nil), f.tensor(f.activation, false, values, 4, s.dim), in.Slots)
		})
	}
	for _, s := range []struct {
		latentShape
		heads, values, page int
		batch
	}{
		{oddLatent, 3, 6, 3, batch{{Past: 2, New: 9}, {New: 1}}},
		{latentShape{48, 16, 2, kernels.F32}, 70, 32, 1, batch{{Past: 64, New: 1}}},
		{v3Latent, 2, 512, 16, batch{{New: 5}, {Past: 30, New: 36}}},
		{v3Latent, 24, 512, 64, batch{{Past: 190, New: 3}}},
		{v3Latent, 5, 512, 7, batch{{New: 1}, {Past: 32, New: 1}, {Past: 200, New: 1}}},
	} {
		l.add("attn_latent", s, func(f *Fixture) {
			cache, in := f.pagedLatent(s.latentShape, s.batch, s.page, 1)
			rows := in.Slots.Len()
			f.LatentAttention(f.Output(rows, s.heads, s.values), f.Normal(rows, s.heads, s.dim), cache, 2/math.Sqrt(float64(s.dim)), in)
		})
	}
	for _, s := range []struct {
		latentShape
		heads, values int
		counts, extra []int
	}{
		{oddLatent, 3, 10, []int{1, 5}, []int{3, 0}},
		{v3Latent, 2, 512, []int{33, 1, 48}, nil},
		{v3Latent, 17, 512, []int{259, 2}, nil},
		{v4Latent, 66, 512, []int{20}, []int{15}},
		{v4Latent, 4, 512, []int{70, 3}, []int{130, 0}},
	} {
		l.add("attn_sparse", s, func(f *Fixture) {
			var extra kernels.Picked
			var sinks kernels.Tensor
			if s.extra != nil {
				extra, sinks = f.picked(s.latentShape, 1, slices.Max(s.extra)+1, s.extra), f.Floats(f.normal(3, 1, s.heads), s.heads)
			}
			rows, own := len(s.counts), f.picked(s.latentShape, 5, slices.Max(s.counts), s.counts)
			f.SparseAttention(f.Output(rows, s.heads, s.values), f.Normal(rows, s.heads, s.dim), own, extra, 0, sinks, 2/math.Sqrt(float64(s.dim)))
		})
	}
}

func (l *caseList) indexOps() {
	type batch = []kernels.Extent
	const keys = 310
	for _, s := range []struct {
		latentShape
		heads, page, every, top int
		batch
	}{
		{oddLatent, 3, 3, 2, 2, batch{{New: 9}, {Past: 5, New: 1}}},
		{latentShape{32, 0, 1, kernels.F32}, 70, 16, 128, 1, batch{{Past: 254, New: 3}}},
		{indexLatent, 13, 6, 4, 16, batch{{Past: 60, New: 12}, {New: 3}}},
		{indexLatent, 64, 64, 1, 200, batch{{Past: 5, New: 1}, {Past: 300, New: 1}}},
	} {
		l.add("index_scores", s, func(f *Fixture) {
			cache, in := f.pagedLatent(s.latentShape, s.batch, s.page, s.every)
			rows := in.Slots.Len()
			f.IndexScores(f.OutputOf(kernels.F32, rows, keys), f.Normal(rows, s.heads, s.dim), f.Normal(rows, s.heads), cache, 0.1, s.every, in)
		})
		selection := func(f *Fixture, keys int) {
			in, _, _ := f.pageTables(s.batch, s.page)
			rows := in.Slots.Len()
			var scores kernels.Tensor
			if values := f.normal(0, 3, rows, keys); keys > 0 {
				for i := range keys { // the last row has many ties, also of zeros of either sign, and a NaN
					values[len(values)-1-i] = math.Round(values[i] / 3)
				}
				values[len(values)-keys+1] = math.NaN()
				scores = f.Floats(values, rows, keys)
			}
			f.SelectKeys(kernels.Picks{Slots: f.OutputOf(kernels.I32, rows, s.top), Counts: f.OutputOf(kernels.I32, rows)}, scores, s.every, in)
		}
		l.add("select_keys/latest", s, func(f *Fixture) { selection(f, 0) })
		l.add("select_keys", s, func(f *Fixture) { selection(f, keys) })
		l.add("select_keys/wide", s, func(f *Fixture) { selection(f, 4100) })
	}
}
