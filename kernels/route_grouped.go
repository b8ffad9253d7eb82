package kernels

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// A Scoring turns a router's logits into its experts' scores.
type Scoring int

// The scorings.
const (
	Softmax Scoring = iota
	Sigmoid
	SqrtSoftplus
)

// A Steering is what else than their scores decides among a row's experts. It has one of the two, or neither.
type Steering struct {
	Bias  Tensor // [experts], added to the scores for the choice alone
	Table Tensor // [vocab, top]: each token's experts, which are distinct
}

// routeGrouped is [Builder.Route] for the scorings that take each logit by itself. If the experts are in several groups, it chooses
// only in those whose two best have the largest sum. A share is a score, perhaps divided by the sum of those chosen, times the scale.
// The experts may come in any order, and a choice that float32 cannot settle may go either way.
var routeGrouped = define("route_grouped(logits[rows,experts] ?bias[experts] ?*table:expert_table[vocab,top] ?tokens[rows] ?draws[rows]; "+
	"normalize:flag skewed:flag salt:count softplus:flag groups:count top_groups:count scale) chosen[rows,top] shares[rows,top]", Def{
	check: func(d dims) error {
		experts, groups, top := d["experts"], max(d["groups"], 1), max(d["top_groups"], 1)
		if experts%groups != 0 || top > groups || groups > 1 && experts < 2*groups || d["top"] > experts/groups*top {
			return fmt.Errorf("a row cannot have %d of %d experts from %d of %d equal groups, which have two or more", d["top"], experts, top, groups)
		}
		return nil
	},
	valid: func(op Op) error {
		if op.In[2].Present() != op.In[3].Present() {
			return errors.New("table and tokens go together")
		}
		return nil
	},
	reference: func(c call) {
		chosen, shares, bias, table, tokens, draws := c.out[0], c.out[1], c.in[1], c.in[2], c.in[3], c.in[4]
		top := chosen.Shape[1]
		c.each(chosen.Shape[0], func(r int) {
			scores := c.in[0].row(r)
			for e, logit := range scores {
				if scores[e] = sigmoid(logit); c.attr[3] != 0 {
					scores[e] = math.Sqrt(softplus(logit))
				}
			}
			var experts []int
			switch {
			case draws.Present():
				experts = best(lots(uint32(draws.at(r)), uint32(c.attr[2]), c.attr[1] != 0, len(scores)), top)
			case table.Present():
				for _, e := range table.row(tokens.at(r)) {
					experts = append(experts, int(e))
				}
			default:
				merits := slices.Clone(scores)
				if bias.Present() {
					floats.Add(merits, bias.row())
				}
				experts = bestInGroups(merits, top, max(int(c.attr[4]), 1), max(int(c.attr[5]), 1), c.given(chosen, r))
			}
			picked := make([]float64, top)
			for i, e := range c.setChoice(chosen, experts, NoExpert, r) {
				picked[i] = scores[e]
			}
			if c.attr[0] != 0 {
				floats.Scale(1/(floats.Sum(picked)+1e-20), picked)
			}
			floats.Scale(c.attr[6], picked)
			shares.setRow(picked, r)
		})
	},
})

// bestInGroups returns the top experts of the best groups. A close call goes the way that leads to those given.
func bestInGroups(merits []float64, top, groups, topGroups int, given map[int]bool) []int {
	const near = 1e-5
	size, leastGiven := len(merits)/groups, math.Inf(1)
	for e := range merits {
		if given[e] {
			merits[e] += near
			leastGiven = min(leastGiven, merits[e])
		}
	}
	if groups == 1 {
		return best(merits, top)
	}
	sums := make([]float64, groups)
	for g := range sums {
		two := best(merits[g*size:][:size], 2)
		first := g*size + two[0]
		if sums[g] = merits[first] + merits[g*size+two[1]]; !given[first] && merits[first] > leastGiven {
			sums[g] -= near
		}
	}
	open := best(sums, topGroups)
	return slices.DeleteFunc(best(merits, len(merits)), func(e int) bool { return !slices.Contains(open, e/size) })[:top]
}
