package kernels

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"
)

// ExpertMatMul records y[r][i] = x[r][i]·Wᵀ + bias, where those are of expert
// chosen[r][i] among those that l stacks. If x has one input in a row, all that row's experts take it.
// An id that names none of them, such as [NoExpert], gives zeros.
func (b *Builder) ExpertMatMul(y, x Tensor, l Linear, chosen Tensor) {
	b.Record(expertMatmul, []Tensor{y, asHeads(x), l.Weight.Data, chosen, l.Bias})
}

const expertInputs = "@w[stacked,k] chosen[rows,top]"

var expertMatmul = define("expert_matmul(x[rows,inputs,k] "+expertInputs+") y[rows,top,n] + ?bias[stacked]", Def{
	check: func(d dims) error {
		if d["inputs"] != 1 && d["inputs"] != d["top"] {
			return fmt.Errorf("a row has %d inputs, but must have one, or one for each of its %d experts", d["inputs"], d["top"])
		}
		if d["stacked"]%d["n"] != 0 {
			return fmt.Errorf("w has %d rows, which are not whole experts of %d", d["stacked"], d["n"])
		}
		return nil
	},
	cost: func(d dims, _ []Extent) work { return work{flops: 2 * d["rows"] * d["top"] * d["n"] * d["k"]} },
	reference: func(c call) {
		y, x, w, chosen := c.out[0], c.in[0], c.in[1], c.in[2]
		var bias []float64
		if c.in[3].Present() {
			bias = c.in[3].row()
		}
		pairsOf := map[int][][2]int{}
		for r := range y.Shape[0] {
			for i, expert := range chosen.row(r) {
				if expert < 0 || int(expert) >= w.Shape[0]/y.Shape[2] {
					y.setRow(make([]float64, y.Shape[2]), r, i)
				} else {
					pairsOf[int(expert)] = append(pairsOf[int(expert)], [2]int{r, i})
				}
			}
		}
		for expert, pairs := range pairsOf {
			var inputs [][]float64
			for _, p := range pairs {
				inputs = append(inputs, x.row(p[0], p[1]%x.Shape[1]))
			}
			for i, sum := range c.multiply(inputs, w, expert*y.Shape[2], y.Shape[2]) {
				if bias != nil {
					floats.Add(sum, bias[expert*y.Shape[2]:][:y.Shape[2]])
				}
				y.setRow(sum, pairs[i][:]...)
			}
		}
	},
})

// Combine records y[r] = residual[r] + Σ shares[r][i]·x[r][i], in the order of i. The residual may be y.
func (b *Builder) Combine(y, residual, x, shares Tensor) {
	b.Record(combine, []Tensor{y, x, shares, residual})
}

const combineOperands = "shares[rows,top] residual[rows,n]) y[rows,n]"

var combine = define("combine(x[rows,top,n] "+combineOperands, Def{
	reference: func(c call) {
		y, x, shares, residual := c.out[0], c.in[0], c.in[1], c.in[2]
		c.each(y.Shape[0], func(r int) {
			sum := residual.row(r)
			for i, share := range shares.row(r) {
				floats.AddScaled(sum, share, x.row(r, i))
			}
			y.setRow(sum, r)
		})
	},
})

// NormExpertsAct is [Builder.NormMatMulAct] for each row's experts. The norm is
// an RMS norm, and each expert has the gate's rows, then up's.
func (b *Builder) NormExpertsAct(y, x Tensor, n Norm, w Weight, chosen Tensor, a Activation) {
	b.Record(normExpertsAct, []Tensor{y, x, w.Data, chosen, n.Weight}, n.Eps, float64(a))
}

var normExpertsAct = define("norm_experts_act(x[rows,k] "+expertInputs+" norm_weight:gain[k]; eps activation:activation) y[rows,top,width]", Def{
	parts: func(b *Builder, op Op) {
		y, x := op.Out[0], op.In[0]
		rows, top, width := y.Shape[0], y.Shape[1], y.Shape[2]
		normed, product := b.Temp(rows, x.Shape[1]), b.Temp(rows, top, 2*width)
		b.Norm(normed, x, Norm{Weight: op.In[3], Eps: op.Attr[0]})
		b.ExpertMatMul(product, normed, Linear{Weight: Weight{op.In[1]}}, op.In[2])
		b.Activate(y.Reshape(rows*top, width), product.Reshape(rows*top, 2*width), Activation(op.Attr[1]))
	},
})

// ExpertsAdd records [Builder.ExpertMatMul], then [Builder.Combine] onto a residual, which may be y.
func (b *Builder) ExpertsAdd(y, residual, x Tensor, w Weight, chosen, shares Tensor) {
	b.Record(expertsAdd, []Tensor{y, x, w.Data, chosen, shares, residual})
}

var expertsAdd = define("experts_add(x[rows,top,k] "+expertInputs+" "+combineOperands, Def{
	parts: func(b *Builder, op Op) {
		y, x := op.Out[0], op.In[0]
		product := b.Temp(x.Shape[0], x.Shape[1], y.Shape[1])
		b.ExpertMatMul(product, x, Linear{Weight: Weight{op.In[1]}}, op.In[2])
		b.Combine(y, op.In[4], product, op.In[3])
	},
})

// FusedMoE records [Builder.NormExpertsAct] with up into hidden, then [Builder.ExpertsAdd] with down. y may be x too.
func (b *Builder) FusedMoE(y, hidden, residual, x Tensor, n Norm, up, down Weight, chosen, shares Tensor, a Activation) {
	b.Record(fusedMoE, []Tensor{y, hidden, x, up.Data, chosen, n.Weight, down.Data, shares, residual}, n.Eps, float64(a))
}

// What passes between its matrices is an output, so that each product can be judged on the inputs that it had.
var fusedMoE = define("fused_moe(x[rows,k] "+expertInputs+" norm_weight:gain[k] @w_down[stacked_down,width] shares[rows,top] residual[rows,k]; "+
	"eps activation:activation) y[rows,k] hidden[rows,top,width]", Def{
	check: func(d dims) error {
		if up, down := d["stacked"]/(2*d["width"]), d["stacked_down"]/d["k"]; up != down {
			return fmt.Errorf("w has %d experts, but w_down has %d", up, down)
		}
		return nil
	},
	parts: func(b *Builder, op Op) {
		y, hidden, chosen := op.Out[0], op.Out[1], op.In[2]
		b.NormExpertsAct(hidden, op.In[0], Norm{Weight: op.In[3], Eps: op.Attr[0]}, Weight{op.In[1]}, chosen, Activation(op.Attr[1]))
		b.ExpertsAdd(y, op.In[6], hidden, Weight{op.In[4]}, chosen, op.In[5])
	},
})

// Experts returns how many experts the op's weight stacks, and the tensor that
// names those of each row. They are zero for an op that multiplies by none.
func (op Op) Experts() (experts int, chosen Tensor) {
	if op.Def == expertMatmul {
		return op.In[1].Shape[0] / op.Out[0].Shape[2], op.In[2]
	}
	for _, part := range op.Parts {
		if experts, chosen = part.Experts(); experts > 0 {
			break
		}
	}
	return experts, chosen
}

// Count tells an op with experts what they are for each row, which makes its cost exact.
func (op *Op) Count(chosen []int) {
	experts, _ := op.Experts()
	seen, elsewhere := make([]bool, experts), 0
	op.Touched = 0
	for _, expert := range chosen {
		if expert < 0 || expert >= experts {
			elsewhere++
		} else if !seen[expert] {
			seen[expert] = true
			op.Touched++
		}
	}
	op.Elsewhere = float64(elsewhere) / float64(max(len(chosen), 1))
}

// rowsRead returns how many rows of an operand that is not indexed the op moves.
func (op Op) rowsRead(o Operand, x Tensor) int {
	experts, chosen := op.Experts()
	if experts == 0 || !o.Weight {
		return x.Shape[0]
	}
	touched := op.Touched
	if touched == 0 {
		missed := math.Pow(max(0, 1-(1-op.Elsewhere)*float64(chosen.Shape[1])/float64(experts)), float64(chosen.Shape[0]))
		touched = int(math.Round(float64(experts) * (1 - missed)))
	}
	return x.Shape[0] / experts * touched
}
