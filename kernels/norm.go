package kernels

import (
	"math"

	"gonum.org/v1/gonum/floats"
)

// A Norm scales a vector to a root mean square of one, then by Weight.
type Norm struct {
	Weight, Bias Tensor // Bias is optional
	Eps          float64
	Center       bool // subtract the mean first: LayerNorm rather than RMSNorm
}

// Norm records y = n(x) along the last dimension, of rows or of each row's heads.
func (b *Builder) Norm(y, x Tensor, n Norm) {
	b.Record(norm, []Tensor{asHeads(y), asHeads(x), n.Weight, n.Bias}, n.Eps, truth(n.Center))
}

// asHeads views each row of a matrix as a single head.
func asHeads(x Tensor) Tensor {
	if x.Rank() == 2 {
		return x.Heads(x.Shape[1])
	}
	return x
}

var norm = define("norm(x[rows,heads,n] weight:gain[n] ?bias[n]; eps center:flag) y[rows,heads,n]", Def{
	reference: func(c call) {
		y, x, weight, bias := c.out[0], c.in[0], c.in[1], c.in[2]
		eps, center := c.attr[0], c.attr[1]
		c.each(y.Shape[0], func(r int) {
			for h := range y.Shape[1] {
				v := x.row(r, h)
				n := float64(len(v))
				floats.AddConst(-center*floats.Sum(v)/n, v)
				floats.Scale(1/math.Sqrt(floats.Dot(v, v)/n+eps), v)
				floats.Mul(v, weight.row())
				if bias.Present() {
					floats.Add(v, bias.row())
				}
				y.setRow(v, r, h)
			}
		})
	},
})

// GatedNorm records y = n(x)·silu(gate), with an RMS norm of each head.
func (b *Builder) GatedNorm(y, x, gate Tensor, n Norm) {
	b.Record(gatedNorm, []Tensor{y, x, gate, n.Weight}, n.Eps)
}

var gatedNorm = define("gated_norm(x[rows,heads,n] gate[rows,heads,n] weight:gain[n]; eps) y[rows,heads,n]", Def{
	reference: func(c call) {
		y, weight := c.out[0], c.in[2].row()
		c.each(y.Shape[0], func(r int) {
			for h := range y.Shape[1] {
				v := c.in[0].row(r, h)
				scale := 1 / math.Sqrt(floats.Dot(v, v)/float64(len(v))+c.attr[0])
				for i, gate := range c.in[1].row(r, h) {
					v[i] *= scale * weight[i] * SiLU.of(gate)
				}
				y.setRow(v, r, h)
			}
		})
	},
})
