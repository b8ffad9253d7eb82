package kernels

import (
	"fmt"
	"math"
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
		inputs := make([][]float64, y.Shape[0])
		for r := range inputs {
			inputs[r] = x.row(r)
		}
		for r, sum := range c.multiply(inputs, w, 0, y.Shape[1]) {
			if bias.Present() {
				floats.Add(sum, bias.row())
			}
			y.setRow(sum, r)
		}
	},
})

// HeadMatMul records y[r][h] = x[r][h]·Wᵀ, where W is head h's among the matrices that w stacks.
func (b *Builder) HeadMatMul(y, x Tensor, w Weight) { b.Record(headMatmul, []Tensor{y, x, w.Data}) }

var headMatmul = define("head_matmul(x[rows,heads,k] @w[all_n,k]) y[rows,heads,n]", Def{
	check: func(d dims) error {
		if d["all_n"] != d["heads"]*d["n"] {
			return fmt.Errorf("%d heads of %d outputs need as many rows of w, but it has %d", d["heads"], d["n"], d["all_n"])
		}
		return nil
	},
	cost: func(d dims, _ []Extent) work { return work{flops: 2 * d["rows"] * d["all_n"] * d["k"]} },
	reference: func(c call) {
		y, x, w := c.out[0], c.in[0], c.in[1]
		for h := range y.Shape[1] {
			inputs := make([][]float64, y.Shape[0])
			for r := range inputs {
				inputs[r] = x.row(r, h)
			}
			for r, sum := range c.multiply(inputs, w, h*y.Shape[2], y.Shape[2]) {
				y.setRow(sum, r, h)
			}
		}
	},
})

// multiply returns the products of each input with n rows of w, from first on. It may change the inputs.
func (c call) multiply(inputs [][]float64, w view, first, n int) (sums [][]float64) {
	for _, input := range inputs {
		if c.rounds == E4M3 {
			roundToFP8(input)
		}
		if sums = append(sums, make([]float64, n)); w.Type == I8 {
			for block := range slices.Chunk(input, QuantBlock) {
				floats.Scale(float64(quantize(block)), block)
			}
		}
	}
	c.each(n, func(j int) {
		weights := w.row(first + j)
		for r, input := range inputs {
			if weights == nil {
				sums[r][j] = math.NaN()
			} else {
				sums[r][j] = floats.Dot(input, weights)
			}
		}
	})
	return sums
}
