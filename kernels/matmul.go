package kernels

import (
	"slices"

	"gonum.org/v1/gonum/floats"
)

// A Linear maps k inputs to n outputs.
type Linear struct {
	Weight Weight // [n, k]
	Bias   Tensor // [n], optional
}

func (l Linear) outputs() int { return l.Weight.Data.Shape[0] }

// MatMul records y = x·Wᵀ + bias.
func (b *Builder) MatMul(y, x Tensor, l Linear) {
	b.Record(matmul, []Tensor{y, x, l.Weight.Data, l.Bias})
}

var matmul = define("matmul(x[rows,k] @w[n,k] ?bias[n]) y[rows,n]", Def{
	cost: func(d dims, _ []Extent) work { return work{flops: 2 * d["rows"] * d["n"] * d["k"]} },
	reference: func(c call) {
		y, x, w, bias := c.out[0], c.in[0], c.in[1], c.in[2]
		rows, n := y.Shape[0], y.Shape[1]
		inputs, sums := make([][]float64, rows), make([][]float64, rows)
		for r := range rows {
			inputs[r], sums[r] = x.row(r), make([]float64, n)
			if w.Type == I8 {
				for block := range slices.Chunk(inputs[r], QuantBlock) {
					floats.Scale(float64(quantize(block)), block)
				}
			}
		}
		c.each(n, func(j int) {
			weights := w.row(j)
			for r := range rows {
				sums[r][j] = floats.Dot(inputs[r], weights)
			}
		})
		for r, sum := range sums {
			if bias.Present() {
				floats.Add(sum, bias.row())
			}
			y.setRow(sum, r)
		}
	},
})
