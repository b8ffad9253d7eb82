package optest

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"tacho/kernels"
)

// Cases returns the cases of every op. Their sizes fall on, and to both sides
// of, the edges of likely tiles, vectors and pages. An op's deepest cases come
// last, which is where a check with time for only one looks first.
func Cases() []Case {
	var all caseList
	all.wideGains()
	all.rowOps()
	all.wholeBlockOps()
	all.linearOps()
	all.rotationOps()
	all.attentionOps()
	all.latentOps()
	all.indexOps()
	all.stateOps()
	all.gates()
	all.bans()
	all.sampling()
	all.penalties()
	all.scores()
	all.routes()
	all.groupedRoutes()
	all.expertOps(1)
	all.expertLayers(1)
	return all
}

// SpreadCases returns more cases of the ops with experts, in which some ids are [kernels.NoExpert],
// as when experts are spread over ranks, or out of range. The built-in variants must pass them.
func SpreadCases() []Case {
	var all caseList
	all.expertOps(2)
	all.expertLayers(2)
	return slices.DeleteFunc(all, func(c Case) bool { return c.Op == "combine" })
}

type caseList []Case

func (l *caseList) add(name string, shape any, record func(*Fixture)) {
	op, _, _ := strings.Cut(name, "/")
	*l = append(*l, Case{op, fmt.Sprintf("%s/%+v", name, shape), record})
}

var activations = []kernels.Activation{kernels.SiLU, kernels.GELU, kernels.GELUTanh, kernels.ReLU}

// strided returns part of each row of a wider output.
func (f *Fixture) strided(rows, n int) kernels.Tensor { return f.Output(rows, n+16).Slice(1, 8, n) }

// norm returns a LayerNorm with a bias, or an RMSNorm.
func (f *Fixture) norm(n int, layer bool) kernels.Norm {
	norm := kernels.Norm{Weight: f.Vector(n), Eps: 0.01, Center: layer}
	if layer {
		norm.Bias = f.Vector(n)
	}
	return norm
}

func (f *Fixture) linear(n, k int, bias bool) kernels.Linear {
	l := kernels.Linear{Weight: f.Matrix(n, k)}
	if bias {
		l.Bias = f.Vector(n)
	}
	return l
}

// wideGains are norms whose weights are float32 whatever the other types, as Gemma's are.
func (l *caseList) wideGains() {
	gains := func(f *Fixture, n int) kernels.Tensor { return f.Floats(f.normal(1, 0.3, n), n) }
	for _, s := range []struct{ rows, n int }{{1, 4104}, {3, 1152}, {9, 80}} {
		norm := func(f *Fixture) kernels.Norm { return kernels.Norm{Weight: gains(f, s.n), Eps: 0.01} }
		l.add("norm_add/wide", s, func(f *Fixture) { f.NormAdd(f.Residual(s.rows, s.n), f.Normal(s.rows, s.n), norm(f)) })
		l.add("norm_matmul/wide", s, func(f *Fixture) {
			f.NormMatMul(f.Output(s.rows, 6), f.Normal(s.rows, s.n), norm(f), f.linear(6, s.n, false))
		})
	}
	l.add("rope_kv_write", "wide", func(f *Fixture) {
		kv, in := f.EmptyPages([]kernels.Extent{{New: 3}}, 2, 1, 64)
		f.RopeKVWrite(f.Output(3, 2, 64), kv, f.Normal(3, 4, 64), kernels.Rotation{QNorm: gains(f, 64), KNorm: gains(f, 64), Eps: 0.02}, in.Slots)
	})
}

func (l *caseList) rowOps() {
	for _, s := range []struct{ rows, n int }{{1, 1}, {3, 67}, {18, 256}} {
		index := func(f *Fixture) kernels.Tensor { return f.Ints(append(f.rng.Perm(36)[:s.rows-1], 36)...) }
		l.add("copy", s, func(f *Fixture) { f.Copy(f.strided(s.rows, s.n), f.Normal(s.rows, s.n)) })
		l.add("add", s, func(f *Fixture) { f.Add(f.strided(s.rows, s.n), f.Normal(s.rows, s.n), f.Normal(s.rows, s.n)) })
		l.add("scale", s, func(f *Fixture) { f.Scale(f.strided(s.rows, s.n), f.Normal(s.rows, s.n), 33.9) })
		l.add("gather", s, func(f *Fixture) { f.Gather(f.strided(s.rows, s.n), f.Normal(37, s.n), index(f)) })
		l.add("embed", s, func(f *Fixture) { f.Embed(f.strided(s.rows, s.n), f.Matrix(37, s.n), index(f)) })
		l.add("embed_part", s, func(f *Fixture) { // with tokens at both ends of the part, and just past them
			tokens := append([]int{19, 20, 9, 10}, f.rng.Perm(37)...)
			f.EmbedPart(f.strided(s.rows, s.n), f.Matrix(10, s.n), f.Ints(tokens[:s.rows]...), 10)
		})
		l.add("norm/layer", s, func(f *Fixture) { f.Norm(f.strided(s.rows, s.n), f.Normal(s.rows, s.n), f.norm(s.n, true)) })
		l.add("norm_add/layer", s, func(f *Fixture) { f.NormAdd(f.Residual(s.rows, s.n), f.Normal(s.rows, s.n), f.norm(s.n, true)) })
		l.add("norm_add", s, func(f *Fixture) { f.NormAdd(f.Residual(s.rows, s.n), f.Normal(s.rows, s.n), f.norm(s.n, false)) })
		l.add("norm/dense", s, func(f *Fixture) { f.Norm(f.Output(s.rows, s.n), f.Normal(s.rows, s.n), f.norm(s.n, false)) })
		l.add("activate/dense", s, func(f *Fixture) { f.Activate(f.Output(s.rows, s.n), f.Normal(s.rows, 2*s.n), kernels.SiLU) })
		l.add("norm/heads", s, func(f *Fixture) {
			f.Norm(f.Output(s.rows, 3, s.n), f.Normal(s.rows, 5, s.n).Slice(1, 1, 3), f.norm(s.n, false))
		})
		for _, a := range activations {
			l.add("activate/"+a.String(), s, func(f *Fixture) { f.Activate(f.strided(s.rows, s.n), f.Normal(s.rows, s.n), a) })
		}
		l.add("activate/gated", s, func(f *Fixture) { f.Activate(f.strided(s.rows, s.n), f.Normal(s.rows, 2*s.n), kernels.SiLU) })
	}
}

func (l *caseList) linearOps() {
	type shape struct {
		rows, n, k int
		bias       bool
	}
	for _, s := range []shape{{130, 136, 264, true}, {1160, 130, 8, false}} { // many tiles
		l.add("matmul", s, func(f *Fixture) { f.MatMul(f.Output(s.rows, s.n), f.Normal(s.rows, s.k), f.linear(s.n, s.k, s.bias)) })
	}
	for _, s := range []struct{ rows, heads, n, k int }{{2, 3, 7, 13}, {1, 2, 80, 136}, {17, 3, 32, 64}, {130, 2, 144, 32}} {
		l.add("head_matmul", s, func(f *Fixture) {
			f.HeadMatMul(f.Output(s.rows, s.heads, s.n+8).Slice(2, 0, s.n), f.Normal(s.rows, s.heads, s.k+8).Slice(2, 8, s.k), f.Matrix(s.heads*s.n, s.k))
		})
	}
	for rows := 1; rows <= 17; rows++ { // every height of a last tile
		l.add("matmul/rows", rows, func(f *Fixture) { f.MatMul(f.Output(rows, 64), f.Normal(rows, 64), f.linear(64, 64, false)) })
	}
	for i, s := range []shape{
		{1, 1, 1, false}, {1, 192, 576, false}, {2, 48, 255, true}, {5, 131, 257, true},
		{8, 80, 1030, false}, {13, 17, 64, true}, {101, 64, 40, false}, {253, 96, 24, true},
		{2, 35, 2184, false}, {3, 18, 2056, false}, {1, 7, 1032, false}, {1, 5, 4104, false}, {16, 33, 1160, true}, {17, 70, 1024, false}, {66, 72, 160, false}, {64, 64, 1544, true}, {33, 20, 133, false},
	} {
		a := activations[i%len(activations)]
		l.add("matmul", s, func(f *Fixture) {
			f.MatMul(f.strided(s.rows, s.n), f.Normal(s.rows, s.k+8).Slice(1, 8, s.k), f.linear(s.n, s.k, s.bias))
		})
		l.add("matmul_add", s, func(f *Fixture) {
			f.MatMulAdd(f.Residual(s.rows, s.n), f.Normal(s.rows, s.k), f.linear(s.n, s.k, s.bias))
		})
		l.add("norm_matmul", s, func(f *Fixture) {
			f.NormMatMul(f.OutputOf(kernels.F32, s.rows, s.n), f.Normal(s.rows, s.k), f.norm(s.k, s.bias), f.linear(s.n, s.k, s.bias))
		})
		l.add("norm_matmul_act/"+a.String(), s, func(f *Fixture) {
			f.NormMatMulAct(f.Output(s.rows, s.n), f.Normal(s.rows, s.k), f.norm(s.k, s.bias), f.linear(s.n, s.k, s.bias), a)
		})
		l.add("norm_matmul_act/gated", s, func(f *Fixture) {
			f.NormMatMulAct(f.Output(s.rows, s.n), f.Normal(s.rows, s.k), f.norm(s.k, false), f.linear(2*s.n, s.k, s.bias), kernels.SiLU)
		})
	}
}

func (l *caseList) rotationOps() {
	l.add("rope_angles", "far", func(f *Fixture) {
		f.RopeAngles(f.OutputOf(kernels.F32, 4, 6), f.Ints(0, 257, 8192, 100000), f.Floats([]float64{1, 0.3, 1e-5}, 3), 1.14)
	})
	// These pass the largest number of each 8-bit type, but not that of float16.
	large := func(f *Fixture, heads int) kernels.Tensor {
		values := f.normal(0, 1, heads, 64)
		for i, v := range values {
			values[i] = 64000 * math.Tanh(v*v*v)
		}
		return f.tensor(f.activation, false, values, 1, heads, 64)
	}
	l.add("kv_write", "large", func(f *Fixture) {
		kv, in := f.EmptyPages([]kernels.Extent{{New: 1}}, 1, 1, 64)
		f.KVWrite(kv, large(f, 1), large(f, 1), in.Slots)
	})
	l.add("rope_kv_write", "large", func(f *Fixture) {
		kv, in := f.EmptyPages([]kernels.Extent{{New: 1}}, 1, 1, 64)
		f.RopeKVWrite(f.Output(1, 1, 64), kv, large(f, 3), kernels.Rotation{}, in.Slots)
	})
	for _, s := range []struct {
		rows, heads, kvHeads, dim, page, k int
		norm, rope                         bool
	}{
		{12, 7, 1, 128, 1, 72, true, true}, {3, 2, 1, 256, 64, 72, true, false}, {9, 6, 2, 10, 3, 70, true, true},
		{1, 3, 1, 64, 16, 72, false, true}, {2, 2, 2, 6, 2, 72, false, true}, {4, 2, 1, 128, 4, 72, false, true},
		{1, 1, 1, 16, 4, 4104, false, true}, {12, 4, 2, 16, 16, 1032, false, true}, {20, 1, 1, 96, 5, 1024, false, false},
		{65, 1, 1, 128, 4, 96, true, true}, {18, 3, 1, 64, 16, 40, false, true}, {40, 2, 1, 32, 8, 1024, false, true},
	} {
		rows, batch := s.rows, []kernels.Extent{{Past: 15, New: (s.rows + 1) / 2}}
		if rows > 1 {
			batch = append(batch, kernels.Extent{New: rows / 2})
		}
		angles := func(f *Fixture) kernels.Tensor { return f.Floats(f.normal(0, 0.7, rows, s.dim), rows, s.dim) }
		operands := func(f *Fixture) (q kernels.Tensor, kv kernels.KV, r kernels.Rotation, slots kernels.Tensor) {
			kv, in := f.EmptyPages(batch, s.page, s.kvHeads, s.dim)
			if s.norm {
				r = kernels.Rotation{QNorm: f.Vector(s.dim), KNorm: f.Vector(s.dim), Eps: 0.02}
			}
			if s.rope {
				r.Angles = angles(f)
			}
			return f.Output(rows, s.heads, s.dim), kv, r, in.Slots
		}
		l.add("rope", s, func(f *Fixture) {
			f.Rope(f.Output(rows, s.heads, s.dim), f.Normal(rows, s.heads, s.dim), angles(f), kernels.Turn{})
		})
		l.add("rope/part", s, func(f *Fixture) {
			x := f.Residual(rows, s.heads, s.dim+8).Slice(2, 8, s.dim)
			f.Rope(x, x, angles(f), kernels.Turn{Interleaved: s.rope, Inverse: s.norm})
		})
		l.add("kv_write", s, func(f *Fixture) {
			kv, in := f.EmptyPages(batch, s.page, s.kvHeads, s.dim)
			f.KVWrite(kv, f.Normal(rows, s.kvHeads, s.dim), f.Normal(rows, s.kvHeads, s.dim), in.Slots)
		})
		l.add("rope_kv_write", s, func(f *Fixture) {
			q, kv, r, slots := operands(f)
			f.RopeKVWrite(q, kv, f.Normal(rows, s.heads+2*s.kvHeads, s.dim), r, slots)
		})
		l.add("norm_qkv_rope", s, func(f *Fixture) {
			q, kv, r, slots := operands(f)
			f.NormQKVRope(q, kv, f.Normal(rows, s.k), f.norm(s.k, !s.rope), f.linear((s.heads+2*s.kvHeads)*s.dim, s.k, !s.norm), r, slots)
		})
	}
}

func (l *caseList) attentionOps() {
	type shape struct{ heads, kvHeads, dim, page, window int }
	add := func(op string, s shape, batch ...kernels.Extent) {
		l.add(op, s, func(f *Fixture) {
			kv, in := f.ShuffledPages(batch, s.page, s.kvHeads, s.dim)
			in.Decode, in.Verify = strings.HasPrefix(op, "attn_decode"), strings.HasPrefix(op, "attn_verify")
			rows := in.Slots.Len()
			a := kernels.Attention{Scale: 2 / math.Sqrt(float64(s.dim)), Window: s.window}
			if strings.HasSuffix(op, "/sinks") {
				a.Sinks = f.tensor(f.DType, false, f.normal(4, 2, s.heads), s.heads)
			}
			f.Attention(f.Output(rows, s.heads, s.dim), f.Normal(rows, s.heads, s.dim), kv, a, in)
		})
	}
	decode := func(s shape, lengths ...int) {
		batch := make([]kernels.Extent, len(lengths))
		for i, n := range lengths {
			batch[i] = kernels.Extent{Past: n - 1, New: 1}
		}
		add("attn_decode", s, batch...)
	}
	type extent = kernels.Extent
	add("attn_decode/sinks", shape{6, 2, 64, 16, 0}, extent{New: 1}, extent{Past: 299, New: 1})
	add("attn_prefill/sinks", shape{6, 2, 64, 16, 20}, extent{New: 3}, extent{Past: 9, New: 40})

	decode(shape{1, 1, 64, 16, 0}, 1)
	decode(shape{9, 3, 64, 16, 0}, 15, 16, 17)
	decode(shape{1, 1, 64, 16, 0}, 300, 400, 512, 385, 1, 128, 5)
	decode(shape{8, 2, 128, 32, 0}, 3, 1025, 130)
	decode(shape{7, 1, 96, 1, 0}, 333)
	decode(shape{2, 2, 256, 7, 4}, 3, 4, 5, 9)
	decode(shape{4, 1, 32, 16, 100}, 99, 100, 101, 400)
	decode(shape{16, 1, 256, 16, 0}, 300)
	decode(shape{20, 1, 64, 16, 0}, 700, 64)
	decode(shape{2, 1, 64, 64, 300}, 700, 129)
	decode(shape{4, 2, 10, 3, 0}, 33, 2)

	verify := func(op string, s shape, drafts int, pasts ...int) {
		var batch []extent
		for _, n := range pasts {
			batch = append(batch, extent{Past: n, New: drafts})
		}
		add(op, s, batch...)
	}
	verify("attn_verify", shape{8, 2, 128, 16, 0}, 4, 1, 126, 300, 13) // the drafts cross the edges of tiles and slices
	verify("attn_verify", shape{7, 1, 64, 1, 100}, 3, 98, 5, 400)
	verify("attn_verify", shape{8, 1, 128, 32, 3}, 8, 2, 61)
	verify("attn_verify", shape{3, 1, 256, 7, 128}, 6, 253)
	verify("attn_verify", shape{4, 2, 10, 3, 0}, 2, 33, 2)
	verify("attn_verify/sinks", shape{6, 2, 64, 16, 0}, 5, 3, 254)

	add("attn_prefill", shape{1, 1, 64, 16, 0}, extent{New: 1})
	add("attn_prefill", shape{9, 3, 64, 16, 0}, extent{New: 15}, extent{New: 16}, extent{New: 65})
	add("attn_prefill", shape{4, 2, 128, 32, 0}, extent{Past: 130, New: 33}, extent{Past: 7, New: 1}, extent{New: 3})
	add("attn_prefill", shape{2, 1, 128, 3, 300}, extent{Past: 400, New: 70})
	add("attn_prefill", shape{7, 1, 96, 1, 0}, extent{Past: 63, New: 20})
	add("attn_prefill", shape{2, 2, 256, 7, 4}, extent{New: 3}, extent{New: 4}, extent{New: 5}, extent{Past: 4, New: 5})
	add("attn_prefill", shape{1, 1, 32, 16, 3}, extent{Past: 5, New: 200})
	add("attn_prefill", shape{2, 1, 32, 16, 100}, extent{Past: 90, New: 140})
	add("attn_prefill", shape{2, 1, 64, 5, 70}, extent{Past: 90, New: 140}, extent{New: 64})
	add("attn_prefill", shape{3, 1, 256, 16, 0}, extent{Past: 30, New: 50})
	add("attn_prefill", shape{4, 2, 10, 3, 0}, extent{Past: 2, New: 9})
}
