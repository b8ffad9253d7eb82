package kernels

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// A Routing is how each row's experts are chosen.
type Routing int

// The routings. All but the first draw experts at random, whatever the router says.
const (
	ModelRouting   Routing = iota // those with the largest logits
	UniformRouting                // all are as likely
	SkewedRouting                 // by Zipf's law: the chance of expert e falls as 1/(e+1)
)

func (r Routing) String() string { return [...]string{"model", "uniform", "skewed"}[r] }

// A Router turns a row's logits into its experts and their shares.
type Router struct {
	Routing   Routing
	Normalize bool // the shares of the chosen experts add up to one
	Scoring   Scoring

	// These are for the scorings other than Softmax.
	Groups, TopGroups int
	Scale             float64 // of the shares
}

// Route records the choice of each row's experts, best first, and the softmax
// of their logits. The choice is exact: of equal logits the first wins, and a
// NaN counts as infinite, so a row always gets distinct experts that exist.
// A random routing makes it from the row's draw and the layer instead.
// Other scorings than [Softmax] may be steered, and have the op route_grouped.
func (b *Builder) Route(chosen, shares, logits Tensor, r Router, s Steering, in Step) {
	if r.Routing == ModelRouting {
		in.Draws = Tensor{}
	}
	if !s.Table.Present() {
		in.Tokens = Tensor{}
	}
	attr := []float64{truth(r.Normalize), truth(r.Routing == SkewedRouting), float64(max(b.layer, 0))}
	if r.Scoring == Softmax {
		b.Record(route, []Tensor{chosen, shares, logits, in.Draws}, attr...)
		return
	}
	b.Record(routeGrouped, []Tensor{chosen, shares, logits, s.Bias, s.Table, in.Tokens, in.Draws},
		append(attr, truth(r.Scoring == SqrtSoftplus), float64(r.Groups), float64(r.TopGroups), r.Scale)...)
}

var route = define("route(logits[rows,experts] ?draws[rows]; normalize:flag skewed:flag salt:count) chosen[rows,top] shares[rows,top]", Def{
	check: func(d dims) error {
		if d["top"] > d["experts"] {
			return fmt.Errorf("a row is to have %d experts, but there are only %d", d["top"], d["experts"])
		}
		return nil
	},
	reference: func(c call) {
		chosen, shares, draws := c.out[0], c.out[1], c.in[1]
		c.each(chosen.Shape[0], func(r int) {
			logits := c.in[0].row(r)
			merits := logits
			if draws.Present() {
				merits = lots(uint32(draws.at(r)), uint32(c.attr[2]), c.attr[1] != 0, len(logits))
			}
			var experts, picked []float64
			for _, e := range best(merits, chosen.Shape[1]) {
				experts, picked = append(experts, float64(e)), append(picked, logits[e])
			}
			if c.attr[0] != 0 {
				logits = slices.Clone(picked)
			}
			largest, sum := floats.Max(logits), 0.0
			for _, v := range logits {
				sum += math.Exp(v - largest)
			}
			for i, v := range picked {
				picked[i] = math.Exp(v-largest) / sum
			}
			chosen.setRow(experts, r)
			shares.setRow(picked, r)
		})
	},
})

// NoExpert stands among a row's experts for one that another rank holds. It costs no work and adds nothing.
const NoExpert = -1

// OwnExperts records the renumbering of routed experts for a rank that holds count
// of them, from first on, out of so many in all. The others become [NoExpert].
func (b *Builder) OwnExperts(own, routed Tensor, first, count, all int) {
	b.Record(ownExperts, []Tensor{own, routed}, float64(first), float64(count))
	b.elsewhere[own] = 1 - float64(count)/float64(all)
}

var ownExperts = define("own_experts(routed[rows,top]; first:count count:count) own[rows,top]", Def{
	reference: func(c call) {
		own, routed, first, count := c.out[0], c.in[0], c.attr[0], c.attr[1]
		c.each(own.Shape[0], func(r int) {
			experts := routed.row(r)
			for i := range experts {
				if experts[i] -= first; experts[i] < 0 || experts[i] >= count {
					experts[i] = NoExpert
				}
			}
			own.setRow(experts, r)
		})
	},
})

// Draw returns the experts that a random routing gives a row in layer 0.
func (r Routing) Draw(draw uint32, experts, top int) []int {
	return best(lots(draw, 0, r == SkewedRouting, experts), top)
}

// lots returns a merit for each expert, bit for bit as devices do. Weighing
// uniform numbers and taking the least is priority sampling.
func lots(draw, salt uint32, skewed bool, experts int) []float64 {
	mix := func(z uint32) uint32 { // the finaliser of MurmurHash3
		z = (z ^ z>>16) * 0x85ebca6b
		z = (z ^ z>>13) * 0xc2b2ae35
		return z ^ z>>16
	}
	merits := make([]float64, experts)
	for e := range merits {
		lot := float32(mix(mix(mix(draw)+salt)+uint32(e))>>8 + 1)
		if skewed {
			lot = float32(lot * float32(e+1))
		}
		merits[e] = -float64(lot)
	}
	return merits
}

// best returns where the n largest merits are, in falling order.
func best(merits []float64, n int) []int {
	order := make([]int, len(merits))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return compareMerits(merits[b], merits[a]) })
	return order[:n]
}

// compareMerits takes a NaN for infinite.
func compareMerits(a, b float64) int {
	merit := func(v float64) float64 {
		if math.IsNaN(v) {
			return math.Inf(1)
		}
		return v
	}
	return cmp.Compare(merit(a), merit(b))
}
