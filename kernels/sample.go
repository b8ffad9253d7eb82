package kernels

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// NoToken is sampled from a row of logits that holds a NaN or an infinity.
const NoToken = -1

// Sampling holds the settings of each sampled row, as vectors in the input buffer.
type Sampling struct {
	Temperature Tensor // F32; zero takes the first of the largest logits
	TopK        Tensor // I32; zero keeps all
	TopP        Tensor // F32; one keeps all
	MinP        Tensor // F32; zero keeps all
	Draw        Tensor // F32, uniform in [0, 1)
}

// Sample records the choice of one token for each row of logits.
//
// Temperature, top-k, top-p and min-p apply in that order, each to what the
// last one left, as in transformers; tokens tied at a cut all stay. The draw
// then picks by inverse CDF, in the order of the ids. It never picks a token
// whose logit is more than 1,000 temperatures below the largest.
func (b *Builder) Sample(tokens, logits Tensor, s Sampling) {
	b.Record(sample, []Tensor{tokens, logits, s.Temperature, s.TopK, s.TopP, s.MinP, s.Draw})
}

var sample = define("sample(logits:f32[rows,vocab] temperature:f32[rows] top_k:i32[rows] "+
	"top_p:f32[rows] min_p:f32[rows] draw:f32[rows]) tokens:i32[rows]", Def{
	reference: func(c call) {
		temperature, topK, topP, minP, draw := c.in[1].row(), c.in[2], c.in[3].row(), c.in[4].row(), c.in[5].row()
		tokens := make([]float64, len(draw))
		c.each(len(tokens), func(r int) {
			logits := c.in[0].row(r)
			switch {
			case !finite(logits...):
				tokens[r] = NoToken
			case temperature[r] == 0:
				tokens[r] = float64(floats.MaxIdx(logits))
			default:
				cdf := floats.CumSum(logits, odds(logits, temperature[r], topK.at(r), topP[r], minP[r]))
				tokens[r] = float64(slices.IndexFunc(cdf, func(sum float64) bool { return sum > draw[r]*cdf[len(cdf)-1] }))
			}
		})
		c.out[0].setRow(tokens)
	},
})

// odds returns each token's probability relative to the likeliest, or zero if it is cut.
func odds(logits []float64, temperature float64, topK int, topP, minP float64) []float64 {
	p, top := make([]float64, len(logits)), floats.Max(logits)
	for i, logit := range logits {
		p[i] = math.Exp((logit - top) / temperature)
	}
	cut := func(least float64) {
		for i := range p {
			if p[i] < least {
				p[i] = 0
			}
		}
	}
	ranked := slices.Sorted(slices.Values(p))
	slices.Reverse(ranked)
	if topK > 0 && topK < len(p) {
		cut(ranked[topK-1])
	}
	if topP < 1 {
		need := topP * floats.Sum(p)
		for _, next := range ranked {
			if need -= next; need <= 0 {
				cut(next)
				break
			}
		}
	}
	cut(minP)
	return p
}
