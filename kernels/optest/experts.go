package optest

import (
	"math"

	"tacho/kernels"
)

func (l *caseList) routes() {
	type shape struct {
		rows, experts, top int
		kernels.Router
	}
	for _, s := range []shape{
		{1, 1, 1, kernels.Router{}}, {5, 7, 7, kernels.Router{Normalize: true}}, {6, 300, 37, kernels.Router{}},
		{5, 60, 4, kernels.Router{Routing: kernels.UniformRouting}}, {7, 128, 8, kernels.Router{Routing: kernels.SkewedRouting, Normalize: true}},
		{9, 128, 8, kernels.Router{Normalize: true}},
	} {
		l.add("route", s, func(f *Fixture) {
			logits := f.normal(0, 2, s.rows, s.experts)
			for e := 0; e < s.experts && s.rows > 4; e++ { // rows with ties, far from zero, of NaN, and with one NaN
				logits[e], logits[s.experts+e], logits[2*s.experts+e] = math.Round(logits[e]), 200+logits[s.experts+e], math.NaN()
				logits[4*s.experts-1] = math.NaN()
			}
			draws := make([]int, s.rows)
			for i := range draws {
				draws[i] = int(int32(f.rng.Uint32()))
			}
			f.Layer(3)
			f.Route(f.OutputOf(kernels.I32, s.rows, s.top), f.OutputOf(kernels.F32, s.rows, s.top), f.Floats(logits, s.rows, s.experts), s.Router,
				kernels.Steering{}, kernels.Step{Draws: f.Ints(draws...)})
		})
		l.add("own_experts", s, func(f *Fixture) {
			routed := make([]int, s.rows*s.top)
			for i := range routed {
				routed[i] = i % s.experts
			}
			f.OwnExperts(f.OutputOf(kernels.I32, s.rows, s.top), f.Ints(routed...).Reshape(s.rows, s.top), s.experts/3, 1+s.experts/3, s.experts)
		})
	}
}

func (l *caseList) groupedRoutes() {
	for _, s := range []struct {
		rows, experts, top int
		hashed             bool
		kernels.Router
	}{
		{1, 1, 1, false, kernels.Router{Scoring: kernels.Sigmoid, Scale: 1}},
		{5, 9, 2, true, kernels.Router{Scoring: kernels.SqrtSoftplus, Normalize: true, Scale: 1.5}},
		{5, 9, 2, true, kernels.Router{Scoring: kernels.Sigmoid, Routing: kernels.SkewedRouting, Groups: 3, TopGroups: 1, Scale: 2}},
		{6, 300, 7, false, kernels.Router{Scoring: kernels.SqrtSoftplus, Scale: 1.5}},
		{7, 12, 8, false, kernels.Router{Scoring: kernels.Sigmoid, Groups: 3, TopGroups: 2, Scale: 2.5}},
		{9, 256, 8, false, kernels.Router{Scoring: kernels.Sigmoid, Normalize: true, Groups: 8, TopGroups: 4, Scale: 2.5}},
	} {
		l.add("route_grouped", s, func(f *Fixture) {
			const vocab = 11
			logits := f.normal(0, 2, s.rows, s.experts)
			for e := 0; e < s.experts && s.rows > 4; e++ { // rows far from zero, and of NaN
				logits[e], logits[s.experts+e] = 100+logits[e], math.NaN()
			}
			steering := kernels.Steering{Bias: f.Floats(f.normal(-0.5, 0.2, s.experts), s.experts)}
			if s.hashed {
				steering = kernels.Steering{Table: f.chosen(vocab, s.top, s.experts, 1)}
			}
			in := kernels.Step{Tokens: f.Ints(f.rng.Perm(vocab)[:s.rows]...), Draws: f.Ints(f.rng.Perm(s.rows)...)}
			f.Route(f.OutputOf(kernels.I32, s.rows, s.top), f.OutputOf(kernels.F32, s.rows, s.top), f.Floats(logits, s.rows, s.experts), s.Router, steering, in)
		})
	}
}

// The routing is skewed, so that some experts have no row, some a few, and some several tiles of them.
// If there are several ranks, the picks of the others are NoExpert, or wrong ids.
func (f *Fixture) chosen(rows, top, experts, ranks int) kernels.Tensor {
	var all []int
	for range rows {
		for _, expert := range kernels.SkewedRouting.Draw(f.rng.Uint32(), ranks*experts, top) {
			if expert >= experts {
				expert = []int{kernels.NoExpert, expert, kernels.NoExpert, -2, math.MaxInt32}[len(all)%5]
			}
			all = append(all, expert)
		}
	}
	return f.Ints(all...).Reshape(rows, top)
}

func (f *Fixture) shares(rows, top int) kernels.Tensor {
	return f.Floats(f.normal(0.5, 0.2, rows, top), rows, top)
}

// A whole layer is in place, as in a model, unless there are several ranks. Its second row is NaN.
func (l *caseList) expertLayers(ranks int) {
	type shape struct{ rows, experts, top, width, k int }
	shapes := []shape{{3, 5, 3, 7, 13}, {5, 35, 9, 8, 24}, {7, 3, 2, 72, 264}, {290, 3, 2, 16, 16}, {66, 4, 2, 144, 144}}
	if ranks > 1 {
		shapes = []shape{{6, 1, 1, 16, 16}, {70, 3, 3, 16, 32}}
	}
	for i, s := range shapes {
		a := []kernels.Activation{kernels.SiLU, kernels.GELUTanh}[i%2]
		l.add("fused_moe/"+a.String(), s, func(f *Fixture) {
			values := f.normal(0.1, 0.4, s.rows, s.k)
			values[s.k+1] = math.NaN()
			x := f.tensor(f.activation, ranks == 1, values, s.rows, s.k)
			y, residual := x, x
			if ranks > 1 {
				y, residual = f.Output(s.rows, s.k), f.Normal(s.rows, s.k)
			}
			f.FusedMoE(y, f.Output(s.rows, s.top, s.width), residual, x, f.norm(s.k, false), f.Matrix(s.experts*2*s.width, s.k),
				f.Matrix(s.experts*s.k, s.width), f.chosen(s.rows, s.top, s.experts, ranks), f.shares(s.rows, s.top), a)
		})
	}
}

func (l *caseList) expertOps(ranks int) {
	type shape struct{ rows, experts, top, n, k int }
	shapes := []shape{
		{1, 4, 2, 16, 64}, {3, 5, 3, 7, 13}, {2, 12, 9, 35, 72}, {4, 3, 1, 16, 1184},
		{250, 1, 1, 16, 64}, {70, 5, 2, 80, 72}, {20, 40, 3, 48, 160},
	}
	if ranks > 1 {
		shapes = []shape{{1, 1, 2, 16, 64}, {4, 2, 3, 7, 1184}, {140, 1, 1, 16, 64}, {6, 3, 2, 80, 64}}
	}
	for i, s := range shapes {
		chosen := func(f *Fixture) kernels.Tensor { return f.chosen(s.rows, s.top, s.experts, ranks) }
		shares := func(f *Fixture) kernels.Tensor { return f.shares(s.rows, s.top) }
		l.add("combine", s, func(f *Fixture) {
			y := f.Residual(s.rows, s.n)
			f.Combine(y, y, f.Normal(s.rows, s.top, s.n), shares(f))
		})
		l.add("expert_matmul", s, func(f *Fixture) {
			x := f.Normal(s.rows, []int{s.top, 1}[i%2], s.k+8).Slice(2, 8, s.k)
			f.ExpertMatMul(f.Output(s.rows, s.top, s.n), x, f.linear(s.experts*s.n, s.k, false), chosen(f))
		})
		if s.experts > 1 && s.k < 1000 {
			l.add("expert_matmul/bias", s, func(f *Fixture) {
				f.ExpertMatMul(f.Output(s.rows, s.top, s.n), f.Normal(s.rows, s.k), f.linear(s.experts*s.n, s.k, true), chosen(f))
			})
		}
		l.add("experts_add", s, func(f *Fixture) {
			y := f.Residual(s.rows, s.n)
			f.ExpertsAdd(y, y, f.Normal(s.rows, s.top, s.k), f.Matrix(s.experts*s.n, s.k), chosen(f), shares(f))
		})
		a := activations[i%len(activations)]
		l.add("norm_experts_act/"+a.String(), s, func(f *Fixture) {
			f.NormExpertsAct(f.Output(s.rows, s.top, s.n), f.Normal(s.rows, s.k), f.norm(s.k, false), f.Matrix(s.experts*2*s.n, s.k), chosen(f), a)
		})
	}
}
