package kernels

import (
	"fmt"
	"math"
)

// An Activation is the nonlinearity of an MLP. Native code shares the values.
type Activation int

// The activations.
const (
	SiLU Activation = iota
	GELU
	GELUTanh
	ReLU
)

func (a Activation) String() string { return [...]string{"silu", "gelu", "gelu_tanh", "relu"}[a] }

func (a Activation) of(x float64) float64 {
	switch a {
	case SiLU:
		return x / (1 + math.Exp(-x))
	case GELU:
		return x / 2 * (1 + math.Erf(x/math.Sqrt2))
	case GELUTanh:
		return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
	default:
		return max(x, 0)
	}
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

// Activate records y = a(x). If x is twice as wide as y it holds gate then up,
// and y = a(gate)·up, which for SiLU is SwiGLU.
func (b *Builder) Activate(y, x Tensor, a Activation) {
	b.Record(activate, []Tensor{y, x}, float64(a))
}

var activate = define("activate(x[rows,n]; activation:activation) y[rows,width]", Def{
	check: func(d dims) error {
		if n, width := d["n"], d["width"]; n != width && n != 2*width {
			return fmt.Errorf("an output of width %d needs %d inputs, or %d if gated, but there are %d", width, width, 2*width, n)
		}
		return nil
	},
	reference: func(c call) {
		y, x, a := c.out[0], c.in[0], Activation(c.attr[0])
		c.each(y.Shape[0], func(r int) {
			v := x.row(r)
			gate, up := v[:y.Shape[1]], v[y.Shape[1]:]
			for i := range gate {
				gate[i] = a.of(gate[i])
				if len(up) > 0 {
					gate[i] *= up[i]
				}
			}
			y.setRow(gate, r)
		})
	},
})

// A Clamp is a SwiGLU whose gate is at most Limit, and whose up lies within ±Limit: gate·sigmoid(Alpha·gate)·(up + Shift).
type Clamp struct {
	Limit, Alpha, Shift float64
	Interleaved         bool // gate and up take turns, rather than lying in halves
}

// ClampedSwiGLU records y = c(x).
func (b *Builder) ClampedSwiGLU(y, x Tensor, c Clamp) {
	b.Record(clampedSwiGLU, []Tensor{y, x}, c.Limit, c.Alpha, c.Shift, truth(c.Interleaved))
}

var clampedSwiGLU = define("clamped_swiglu(x[rows,n]; limit alpha shift interleaved:flag) y[rows,width]", Def{
	check: func(d dims) error {
		if d["n"] != 2*d["width"] {
			return fmt.Errorf("an output of width %d needs %d inputs, but there are %d", d["width"], 2*d["width"], d["n"])
		}
		return nil
	},
	reference: func(c call) {
		y, limit, alpha, shift := c.out[0], c.attr[0], c.attr[1], c.attr[2]
		c.each(y.Shape[0], func(r int) {
			x, row := c.in[0].row(r), make([]float64, y.Shape[1])
			for i := range row {
				gate, up := pairOf(i, len(row), c.attr[3] != 0)
				g := min(x[gate], limit)
				row[i] = g * sigmoid(alpha*g) * (min(max(x[up], -limit), limit) + shift)
			}
			y.setRow(row, r)
		})
	},
})

// pairOf returns where the two elements of one of so many pairs are.
func pairOf(i, pairs int, interleaved bool) (first, second int) {
	if interleaved {
		return 2 * i, 2*i + 1
	}
	return i, pairs + i
}

// SigmoidMul records y = x·sigmoid(gate). A row has a gate for each element, or one for all. y may be x.
func (b *Builder) SigmoidMul(y, x, gate Tensor) { b.Record(sigmoidMul, []Tensor{y, x, gate}) }

var sigmoidMul = define("sigmoid_mul(x[rows,n] gate[rows,gates]) y[rows,n]", Def{
	check: func(d dims) error {
		if d["gates"] != 1 && d["gates"] != d["n"] {
			return fmt.Errorf("a row has %d gates, but must have one or %d", d["gates"], d["n"])
		}
		return nil
	},
	reference: func(c call) {
		c.each(c.out[0].Shape[0], func(r int) {
			x, gates := c.in[0].row(r), c.in[1].row(r)
			for i := range x {
				x[i] *= sigmoid(gates[i%len(gates)])
			}
			c.out[0].setRow(x, r)
		})
	},
})
