package kernels

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// stateInputs tell an op where each sequence's rows and state are. A state is blank at position 0, whatever its slot holds.
const stateInputs = "row_starts[bounds] positions[rows] state_slots[seqs]"

// A segment is the rows of one sequence in a step.
type segment struct{ from, to, past, slot int }

// segmentOf reads the stateInputs, which come last.
func (c call) segmentOf(seq int) segment {
	in := c.in[len(c.in)-3:]
	return segment{in[0].at(seq), in[0].at(seq + 1), in[1].at(in[0].at(seq)), in[2].at(seq)}
}

func (c call) seqs() int { return c.in[len(c.in)-1].Len() }

// CausalConv records y = a(x convolved along its sequence), channel by channel. The last
// of a channel's weights is for the row itself. state keeps the inputs before it, oldest first.
func (b *Builder) CausalConv(y, state, x, weight Tensor, a Activation, in Step) {
	b.Record(causalConv, []Tensor{y, state, x, weight, in.RowStarts, in.Positions, in.StateSlots}, float64(a))
}

var causalConv = define("causal_conv(x[rows,n] weight:taps[n,width] "+stateInputs+"; activation:activation) y[rows,n] *state[slots,n,kept]", Def{
	check: func(d dims) error {
		if d["kept"] != d["width"]-1 {
			return fmt.Errorf("a convolution of width %d keeps %d inputs, but state has %d", d["width"], d["width"]-1, d["kept"])
		}
		return checkBounds(d)
	},
	cost: func(d dims, _ []Extent) work { return work{touched: 2 * d["seqs"]} },
	reference: func(c call) {
		y, state, x, weight, a := c.out[0], c.out[1], c.in[0], c.in[1], Activation(c.attr[0])
		c.each(c.seqs(), func(seq int) {
			s := c.segmentOf(seq)
			taps, kept := make([][]float64, y.Shape[1]), make([][]float64, y.Shape[1])
			for i := range kept {
				if taps[i], kept[i] = weight.row(i), state.row(s.slot, i); s.past == 0 {
					clear(kept[i])
				}
			}
			for r := s.from; r < s.to; r++ {
				row := x.row(r)
				for i, v := range row {
					inputs := append(kept[i], v)
					row[i], kept[i] = a.of(floats.Dot(inputs, taps[i])), slices.Delete(inputs, 0, 1)
				}
				y.setRow(row, r)
			}
			for i := range kept {
				state.setRow(kept[i], s.slot, i)
			}
		})
	},
})

// DeltaGates say how much of its state each head keeps for a row, and how much it writes.
type DeltaGates struct {
	A, B         Tensor // [rows, heads]
	ALog, DTBias Tensor // [heads]
}

// DeltaRule records the gated delta rule. q and k are scaled to a length of one, and consecutive heads share them. Row by row,
//
//	S *= exp(−exp(a_log)·softplus(a + dt_bias))
//	S += k ⊗ sigmoid(b)·(v − k·S)
//	y  = q·S / √k_dim
func (b *Builder) DeltaRule(y, state, q, k, v Tensor, g DeltaGates, in Step) {
	b.Record(deltaRule, []Tensor{y, state, q, k, v, g.A, g.B, g.ALog, g.DTBias, in.RowStarts, in.Positions, in.StateSlots})
}

var deltaRule = define("delta_rule(q[rows,k_heads,k_dim] k[rows,k_heads,k_dim] v[rows,heads,v_dim] a:decay[rows,heads] b:gate[rows,heads] "+
	"a_log:decay[heads] dt_bias:decay[heads] "+stateInputs+") y[rows,heads,v_dim] *state[slots,heads,k_dim,v_dim]", Def{
	check: func(d dims) error {
		if d["heads"]%d["k_heads"] != 0 {
			return fmt.Errorf("%d value heads cannot share %d key heads", d["heads"], d["k_heads"])
		}
		return checkBounds(d)
	},
	cost: func(d dims, _ []Extent) work {
		return work{flops: 6 * d["rows"] * d["heads"] * d["k_dim"] * d["v_dim"], touched: 2 * d["seqs"]}
	},
	reference: func(c call) {
		y, state, q, k, v, a, b := c.out[0], c.out[1], c.in[0], c.in[1], c.in[2], c.in[3], c.in[4]
		aLog, dtBias, heads := c.in[5].row(), c.in[6].row(), y.Shape[1]
		c.each(c.seqs()*heads, func(job int) {
			s, h := c.segmentOf(job/heads), job%heads
			shared, memory := h/(heads/k.Shape[1]), make([][]float64, k.Shape[2])
			for i := range memory {
				if memory[i] = state.row(s.slot, h, i); s.past == 0 {
					clear(memory[i])
				}
			}
			for r := s.from; r < s.to; r++ {
				query, key, delta, sum := unit(q.row(r, shared)), unit(k.row(r, shared)), v.row(r, h), make([]float64, y.Shape[2])
				decay := math.Exp(-math.Exp(aLog[h]) * softplus(a.row(r)[h]+dtBias[h]))
				for i, row := range memory {
					floats.Scale(decay, row)
					floats.AddScaled(delta, -key[i], row)
				}
				floats.Scale(sigmoid(b.row(r)[h]), delta)
				for i, row := range memory {
					floats.AddScaled(row, key[i], delta)
					floats.AddScaled(sum, query[i]/math.Sqrt(float64(len(query))), row)
				}
				y.setRow(sum, r, h)
			}
			for i, row := range memory {
				state.setRow(row, s.slot, h, i)
			}
		})
	},
})

func unit(v []float64) []float64 {
	floats.Scale(1/math.Sqrt(floats.Dot(v, v)+1e-6), v)
	return v
}
