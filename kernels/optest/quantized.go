package optest

import "tacho/kernels"

// wholeBlockOps are linear ops whose k is a multiple of 32, which tuned variants ask of quantised weights.
func (l *caseList) wholeBlockOps() {
	type shape struct{ rows, n, k int }
	for _, s := range []shape{{2, 4230, 32}, {257, 130, 32}, {257, 9, 544}, {68, 24, 256}, {80, 64, 256}} {
		l.add("matmul_add/blocks", s, func(f *Fixture) {
			f.MatMulAdd(f.Residual(s.rows, s.n), f.Normal(s.rows, s.k), f.linear(s.n, s.k, s.n != 64))
		})
	}
	for _, s := range []shape{{257, 9, 160}, {80, 64, 256}} {
		l.add("matmul/blocks", s, func(f *Fixture) { f.MatMul(f.Output(s.rows, s.n), f.Normal(s.rows, s.k), f.linear(s.n, s.k, false)) })
	}
	for _, s := range []shape{{3, 9, 4256}, {70, 5, 1056}} {
		l.add("norm_matmul_act/blocks", s, func(f *Fixture) {
			f.NormMatMulAct(f.Output(s.rows, s.n), f.Normal(s.rows, s.k), f.norm(s.k, false), f.linear(2*s.n, s.k, false), kernels.SiLU)
		})
	}
	l.add("norm_qkv_rope/blocks", shape{1, 48, 288}, func(f *Fixture) {
		kv, in := f.EmptyPages([]kernels.Extent{{Past: 5, New: 1}}, 4, 1, 12)
		r := kernels.Rotation{Angles: f.Floats(f.normal(0, 0.7, 12), 1, 12)}
		f.NormQKVRope(f.Output(1, 2, 12), kv, f.Normal(1, 288), f.norm(288, false), f.linear(48, 288, true), r, in.Slots)
	})
}
