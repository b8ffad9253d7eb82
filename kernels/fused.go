package kernels

import "fmt"

// linearOf and normOf return what a fused op's inputs and attributes were made from.
func linearOf(op Op) Linear { return Linear{Weight{op.In[1]}, op.In[2]} }
func normOf(op Op) Norm     { return Norm{op.In[3], op.In[4], op.Attr[0], op.Attr[1] != 0} }

// MatMulAdd records y += x·Wᵀ + bias.
func (b *Builder) MatMulAdd(y, x Tensor, l Linear) {
	b.Record(matmulAdd, []Tensor{y, x, l.Weight.Data, l.Bias, y})
}

var matmulAdd = define("matmul_add(x[rows,k] @w[n,k] ?bias[n] residual[rows,n]) y[rows,n]", Def{
	parts: func(b *Builder, op Op) {
		y, x, residual := op.Out[0], op.In[0], op.In[3]
		product := b.Temp(y.Shape[0], y.Shape[1])
		b.MatMul(product, x, linearOf(op))
		b.Add(y, residual, product)
	},
})

// NormAdd records y += n(x).
func (b *Builder) NormAdd(y, x Tensor, n Norm) {
	b.Record(normAdd, []Tensor{y, x, n.Weight, n.Bias, y}, n.Eps, truth(n.Center))
}

var normAdd = define("norm_add(x[rows,n] weight:gain[n] ?bias[n] residual[rows,n]; eps center:flag) y[rows,n]", Def{
	parts: func(b *Builder, op Op) {
		y, x, residual := op.Out[0], op.In[0], op.In[3]
		normed := b.Temp(y.Shape[0], y.Shape[1])
		b.Norm(normed, x, Norm{op.In[1], op.In[2], op.Attr[0], op.Attr[1] != 0})
		b.Add(y, residual, normed)
	},
})

// NormMatMul records y = n(x)·Wᵀ + bias.
func (b *Builder) NormMatMul(y, x Tensor, n Norm, l Linear) {
	b.Record(normMatmul, []Tensor{y, x, l.Weight.Data, l.Bias, n.Weight, n.Bias}, n.Eps, truth(n.Center))
}

const normMatmulInputs = "x[rows,k] @w[n,k] ?bias[n] norm_weight:gain[k] ?norm_bias:bias[k]"

var normMatmul = define("norm_matmul("+normMatmulInputs+"; eps center:flag) y[rows,n]", Def{
	parts: func(b *Builder, op Op) {
		y, x := op.Out[0], op.In[0]
		normed := b.Temp(x.Shape[0], x.Shape[1])
		b.Norm(normed, x, normOf(op))
		b.MatMul(y, normed, linearOf(op))
	},
})

// NormMatMulAct records the first half of an MLP: [Builder.NormMatMul], then
// [Builder.Activate]. A gated l holds the gate's rows, then up's.
func (b *Builder) NormMatMulAct(y, x Tensor, n Norm, l Linear, a Activation) {
	b.Record(normMatmulAct, []Tensor{y, x, l.Weight.Data, l.Bias, n.Weight, n.Bias}, n.Eps, truth(n.Center), float64(a))
}

var normMatmulAct = define("norm_matmul_act("+normMatmulInputs+"; eps center:flag activation:activation) y[rows,width]", Def{
	parts: func(b *Builder, op Op) {
		y, x, l := op.Out[0], op.In[0], linearOf(op)
		product := b.Temp(y.Shape[0], l.outputs())
		b.NormMatMul(product, x, normOf(op), l)
		b.Activate(y, product, Activation(op.Attr[2]))
	},
})

// A Rotation is what happens to queries and keys after their projection: an
// RMS norm of each head, then rope. Either may be absent.
type Rotation struct {
	QNorm, KNorm Tensor // [dim]
	Eps          float64
	Angles       Tensor // from [Builder.RopeAngles]
}

// RopeKVWrite records the split of qkv, [rows, heads + 2·kv_heads, dim], into
// rotated queries, and rotated keys and plain values in the cache.
func (b *Builder) RopeKVWrite(q Tensor, kv KV, qkv Tensor, r Rotation, slots Tensor) {
	b.Record(ropeKVWrite, []Tensor{q, kv.K, kv.V, qkv, r.QNorm, r.KNorm, r.Angles, slots}, r.Eps)
}

const (
	rotationInputs  = "?q_norm:gain[dim] ?k_norm:gain[dim] ?angles[rows,dim] slots[rows]"
	rotationOutputs = "q[rows,heads,dim] " + cacheOperands
)

// rotationOf reads the rotationInputs, which come last, and the rotationOutputs.
func rotationOf(op Op) (q Tensor, kv KV, r Rotation, slots Tensor) {
	in := op.In[len(op.In)-4:]
	return op.Out[0], KV{op.Out[1], op.Out[2]}, Rotation{in[0], in[1], op.Attr[len(op.Attr)-1], in[2]}, in[3]
}

var ropeKVWrite = define("rope_kv_write(qkv[rows,all_heads,dim] "+rotationInputs+"; head_eps)"+rotationOutputs, Def{
	check: func(d dims) error {
		if want := d["heads"] + 2*d["kv_heads"]; d["all_heads"] != want {
			return fmt.Errorf("queries, keys and values make %d heads, but qkv has %d", want, d["all_heads"])
		}
		return nil
	},
	parts: func(b *Builder, op Op) {
		qkv := op.In[0]
		q, kv, r, slots := rotationOf(op)
		rows, heads, kvHeads, dim := q.Shape[0], q.Shape[1], kv.K.Shape[2], q.Shape[2]
		rotate := func(y Tensor, first int, norm Tensor) {
			n := y.Shape[1]
			if norm.Present() {
				b.Norm(y, qkv.Slice(1, first, n), Norm{Weight: norm, Eps: r.Eps})
			}
			switch {
			case norm.Present() && r.Angles.Present():
				b.Rope(y, y, r.Angles, Turn{})
			case r.Angles.Present():
				b.Rope(y, qkv.Slice(1, first, n), r.Angles, Turn{})
			case !norm.Present():
				b.Copy(y.Flat(), qkv.Flat().Slice(1, first*dim, n*dim))
			}
		}
		k := b.Temp(rows, kvHeads, dim)
		rotate(q, 0, r.QNorm)
		rotate(k, heads, r.KNorm)
		b.KVWrite(kv, k, qkv.Slice(1, heads+kvHeads, kvHeads), slots)
	},
})

// NormQKVRope records all that comes before attention: [Builder.NormMatMul]
// with the query, key and value rows in one l, then [Builder.RopeKVWrite].
func (b *Builder) NormQKVRope(q Tensor, kv KV, x Tensor, n Norm, l Linear, r Rotation, slots Tensor) {
	b.Record(normQKVRope,
		[]Tensor{q, kv.K, kv.V, x, l.Weight.Data, l.Bias, n.Weight, n.Bias, r.QNorm, r.KNorm, r.Angles, slots},
		n.Eps, truth(n.Center), r.Eps)
}

var normQKVRope = define("norm_qkv_rope("+normMatmulInputs+" "+rotationInputs+"; eps center:flag head_eps)"+rotationOutputs, Def{
	parts: func(b *Builder, op Op) {
		q, kv, r, slots := rotationOf(op)
		qkv := b.Temp(q.Shape[0], q.Shape[1]+2*kv.K.Shape[2], q.Shape[2])
		b.NormMatMul(qkv.Flat(), op.In[0], normOf(op), linearOf(op))
		b.RopeKVWrite(q, kv, qkv, r, slots)
	},
})
