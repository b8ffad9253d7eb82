package optest

import (
	"math"

	"tacho/kernels"
)

// spread returns an activation of that mean and standard deviation.
func (f *Fixture) spread(mean, std float64, shape ...int) kernels.Tensor {
	return f.tensor(f.activation, false, f.normal(mean, std, shape...), shape...)
}

// States returns a step over the given sequences, and a float32 output with a slot of that shape for each of them, in
// random order. A sequence that has a past has a random state. Every other slot is NaN.
func (f *Fixture) States(batch []kernels.Extent, shape ...int) (kernels.Tensor, kernels.Step) {
	slots, size := f.rng.Perm(len(batch) + 1)[1:], kernels.NewTensor(0, 0, shape...).Len()
	values := f.normal(math.NaN(), 0, len(batch)+1, size)
	rowStarts, positions := []int{0}, []int(nil)
	for i, e := range batch {
		if e.Past > 0 {
			copy(values[slots[i]*size:], f.normal(0, 0.3, size))
		}
		for position := range e.New {
			positions = append(positions, e.Past+position)
		}
		rowStarts = append(rowStarts, len(positions))
	}
	return f.tensor(kernels.F32, true, values, append([]int{len(batch) + 1}, shape...)...),
		kernels.Step{RowStarts: f.Ints(rowStarts...), Positions: f.Ints(positions...), StateSlots: f.Ints(slots...)}
}

func (l *caseList) stateOps() {
	type batch = []kernels.Extent
	decode, ragged := batch{{Past: 7, New: 1}, {New: 1}, {Past: 2, New: 1}}, batch{{New: 2}, {Past: 1, New: 33}, {Past: 126, New: 3}, {New: 32}}
	for i, s := range []struct {
		n, width int
		batch
	}{{5, 2, decode}, {48, 4, decode}, {7, 5, ragged}, {528, 4, ragged}} {
		l.add("causal_conv", s, func(f *Fixture) {
			state, in := f.States(s.batch, s.n, s.width-1)
			rows, taps := in.Positions.Len(), f.tensor(f.DType, false, f.normal(0, 0.5, s.n, s.width), s.n, s.width)
			f.CausalConv(f.strided(rows, s.n), state, f.Normal(rows, s.n), taps, activations[3-i], in)
		})
	}
	for _, s := range []struct {
		heads, kHeads, kDim, vDim int
		batch
	}{{3, 1, 6, 5, ragged}, {4, 2, 16, 64, decode}, {1, 1, 128, 80, decode}, {2, 1, 128, 64, ragged}, {1, 1, 128, 128, batch{{Past: 3, New: 130}}}} {
		l.add("delta_rule", s, func(f *Fixture) {
			state, in := f.States(s.batch, s.heads, s.kDim, s.vDim)
			rows := in.Positions.Len()
			qk := f.Normal(rows, 2*s.kHeads, s.kDim)
			f.DeltaRule(f.Output(rows, s.heads, s.vDim), state, qk.Slice(1, 0, s.kHeads), qk.Slice(1, s.kHeads, s.kHeads), f.Normal(rows, s.heads, s.vDim), kernels.DeltaGates{
				A: f.Normal(rows, s.heads), B: f.Normal(rows, s.heads), ALog: f.Floats(f.normal(-2, 1, s.heads), s.heads), DTBias: f.Floats(f.normal(-1, 1, s.heads), s.heads),
			}, in)
		})
	}
	for _, s := range []struct {
		dim, every, halves int
		batch
	}{{5, 2, 1, decode}, {7, 128, 1, ragged}, {130, 4, 2, decode}, {32, 4, 2, ragged}} {
		l.add("compress", s, func(f *Fixture) {
			width := s.halves * s.dim
			state, in := f.States(s.batch, s.halves*s.every, 2*width)
			rows := in.Positions.Len()
			f.Compress(f.strided(rows, s.dim), state, f.Normal(rows, 2*width), f.Floats(f.normal(0, 1, s.every, width), s.every, width), in)
		})
	}
}

func (l *caseList) gates() {
	for i, s := range []struct{ rows, heads, n int }{{1, 1, 1}, {3, 5, 67}, {18, 2, 256}} {
		l.add("sigmoid_mul", s, func(f *Fixture) {
			f.SigmoidMul(f.strided(s.rows, s.n), f.Normal(s.rows, s.n), f.spread(0, 4, s.rows, s.n))
		})
		l.add("sigmoid_mul/row", s, func(f *Fixture) { f.SigmoidMul(f.Output(s.rows, s.n), f.Normal(s.rows, s.n), f.Normal(s.rows, 1)) })
		l.add("gated_norm", s, func(f *Fixture) {
			f.GatedNorm(f.Output(s.rows, s.heads, s.n), f.Normal(s.rows, s.heads, s.n), f.spread(0, 3, s.rows, s.heads, s.n), f.norm(s.n, false))
		})
		for _, c := range []kernels.Clamp{{Limit: 2, Alpha: 1}, {Limit: 1.5, Alpha: 1.702, Shift: 1, Interleaved: true}} {
			l.add("clamped_swiglu", []any{s, c}, func(f *Fixture) { f.ClampedSwiGLU(f.strided(s.rows, s.n), f.spread(0, 2, s.rows, 2*s.n), c) })
		}
		streams, n := []int{1, 3, 4}[i], []int{s.n, s.n + 3, 1040}[i]
		mixes := streams * (2 + streams)
		pre := func(f *Fixture, mixes, parts int) {
			h := kernels.Hyper{Scales: f.Floats(f.normal(1, 0.3, parts), parts), Base: f.Floats(f.normal(0, 1, mixes), mixes), Eps: 0.01, Iterations: 1 + 2*i}
			f.HyperPre(f.Output(s.rows, n), f.OutputOf(kernels.F32, s.rows, mixes), f.Normal(s.rows, streams, n), f.Floats(f.normal(0, 2, s.rows, mixes), s.rows, mixes), h)
		}
		l.add("hyper_pre/head", s, func(f *Fixture) { pre(f, streams, 1) })
		l.add("hyper_pre", s, func(f *Fixture) { pre(f, mixes, 3) })
		l.add("hyper_post", s, func(f *Fixture) {
			f.HyperPost(f.Residual(s.rows, streams, n), f.Normal(s.rows, n), f.shares(s.rows, mixes))
		})
	}
	l.add("hyper_post", "three streams of whole vectors", func(f *Fixture) {
		f.HyperPost(f.Residual(2, 3, 48), f.Normal(2, 48), f.shares(2, 15))
	})
}
