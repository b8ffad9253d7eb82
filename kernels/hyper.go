package kernels

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// A Hyper is what makes the weights of a hyper-connection out of a row's mixes.
type Hyper struct {
	Scales, Base Tensor // mixes·scale + base, with a scale for each of the three parts
	Eps          float64
	Iterations   int
}

// HyperPre records what a block takes of several residual streams, y = Σ pre[i]·x[i], and the weights
// of its hyper-connection. Those are pre = sigmoid + eps, post = 2·sigmoid, and a matrix that is a softmax + eps by
// rows, brought near to sums of one by so many of Sinkhorn's iterations. A model's head has only pre.
func (b *Builder) HyperPre(y, weights, x, mixes Tensor, h Hyper) {
	b.Record(hyperPre, []Tensor{y, weights, x, mixes, h.Scales, h.Base}, h.Eps, float64(h.Iterations))
}

// MaxStreams is the most that a hyper-connection may have.
const MaxStreams = 8

func checkHyper(d dims) error {
	streams, mixes, parts := d["streams"], d["mixes"], d["parts"]
	switch whole := streams * (2 + streams); {
	case streams > MaxStreams:
		return fmt.Errorf("%d streams are past the limit of %d", streams, MaxStreams)
	case parts == 1 && mixes == streams, (parts == 3 || parts == 0) && mixes == whole:
		return nil
	default:
		return fmt.Errorf("%d streams need %d mixes in 3 parts, or for a head %[1]d in 1, but there are %[3]d", streams, whole, mixes)
	}
}

var hyperPre = define("hyper_pre(x[rows,streams,n] mix:decay[rows,mixes] scales:gain[parts] base:taps[mixes]; eps iterations:count) y[rows,n] weights:shares[rows,mixes]", Def{
	check: checkHyper,
	reference: func(c call) {
		y, x, scales, base, eps := c.out[0], c.in[0], c.in[2].row(), c.in[3].row(), c.attr[0]
		streams := x.Shape[1]
		c.each(y.Shape[0], func(r int) {
			weights, sum := c.in[1].row(r), make([]float64, y.Shape[1])
			for i, mix := range weights {
				part := min(i/streams, 2)
				mix = mix*scales[part] + base[i]
				weights[i] = []float64{sigmoid(mix) + eps, 2 * sigmoid(mix), mix}[part]
			}
			if len(weights) > streams {
				sinkhorn(slices.Collect(slices.Chunk(weights[2*streams:], streams)), eps, int(c.attr[1]))
			}
			for i, pre := range weights[:streams] {
				floats.AddScaled(sum, pre, x.row(r, i))
			}
			y.setRow(sum, r)
			c.out[1].setRow(weights, r)
		})
	},
})

func sinkhorn(matrix [][]float64, eps float64, iterations int) {
	for _, row := range matrix {
		logSum := floats.LogSumExp(row)
		for j, v := range row {
			row[j] = math.Exp(v-logSum) + eps
		}
	}
	for i := range max(iterations, 1) {
		columns := slices.Repeat([]float64{eps}, len(matrix))
		for _, row := range matrix {
			if i > 0 {
				floats.Scale(1/(floats.Sum(row)+eps), row)
			}
			floats.Add(columns, row)
		}
		for _, row := range matrix {
			floats.Div(row, columns)
		}
	}
}

// HyperPost records the return of a block's result x to the streams: streams[j] = post[j]·x + Σ matrix[i][j]·streams[i].
func (b *Builder) HyperPost(streams, x, weights Tensor) {
	b.Record(hyperPost, []Tensor{streams, x, weights, streams})
}

var hyperPost = define("hyper_post(x[rows,n] weights:shares[rows,mixes] residual[rows,streams,n]) y[rows,streams,n]", Def{
	check: checkHyper,
	reference: func(c call) {
		y, x, residual := c.out[0], c.in[0], c.in[2]
		streams := y.Shape[1]
		c.each(y.Shape[0], func(r int) {
			weights, sums := c.in[1].row(r), make([][]float64, streams)
			for j := range sums {
				sums[j] = x.row(r)
				floats.Scale(weights[streams+j], sums[j])
				for i := range streams {
					floats.AddScaled(sums[j], weights[(2+i)*streams+j], residual.row(r, i))
				}
			}
			for j, sum := range sums {
				y.setRow(sum, r, j)
			}
		})
	},
})
