package kernels

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"
)

// Compress records the pooling of each group of a sequence's tokens into one vector, which goes to the row that ends
// the group. The other rows get zeros. x has a token's values, then their gates; to these come positionBias's row
// for its place in the group, and each column is pooled by the softmax of its gates.
//
// If there are twice as many values as y is wide, groups overlap: the second half counts in the token's own
// group, and the first in the next. state keeps the rows of x that later groups need, by position modulo its span.
func (b *Builder) Compress(y, state, x, positionBias Tensor, in Step) {
	b.Record(compress, []Tensor{y, state, x, positionBias, in.RowStarts, in.Positions, in.StateSlots})
}

var compress = define("compress(x[rows,n] position_bias:taps[every,width] "+stateInputs+") y[rows,dim] *state[slots,span,n]", Def{
	check: func(d dims) error {
		switch width, dim := d["width"], d["dim"]; {
		case d["n"] != 2*width || width != dim && width != 2*dim:
			return fmt.Errorf("x must have %d or %d values and as many gates, and position_bias as many columns", dim, 2*dim)
		case d["span"] != d["every"]*width/dim:
			return fmt.Errorf("a group spans %d tokens, but state has %d", d["every"]*width/dim, d["span"])
		}
		return checkBounds(d)
	},
	reference: func(c call) {
		y, state, x, bias := c.out[0], c.out[1], c.in[0], c.in[1]
		dim, every, width, span := y.Shape[1], bias.Shape[0], bias.Shape[1], state.Shape[1]
		c.each(c.seqs(), func(seq int) {
			s := c.segmentOf(seq)
			for r, position := s.from, s.past; r < s.to; r, position = r+1, position+1 {
				state.setRow(x.row(r), s.slot, position%span)
				var values, gates [][]float64
				for at := max(position+1-span, 0); (position+1)%every == 0 && at <= position; at++ {
					row, first := state.row(s.slot, at%span), (at-(position+1-span))/every*dim
					floats.Add(row[width:], bias.row(at%every))
					values, gates = append(values, row[first:][:dim]), append(gates, row[width+first:][:dim])
				}
				y.setRow(pool(values, gates, dim), r)
			}
		})
	},
})

// pool returns the mean of each column of values, weighted by the softmax of its gates.
func pool(values, gates [][]float64, columns int) []float64 {
	sums, column := make([]float64, columns), make([]float64, len(gates))
	for j := 0; j < columns && len(gates) > 0; j++ {
		for i := range column {
			column[i] = gates[i][j]
		}
		logSum := floats.LogSumExp(column)
		for i, gate := range column {
			sums[j] += math.Exp(gate-logSum) * values[i][j]
		}
	}
	return sums
}
