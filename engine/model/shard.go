package model

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"tacho/internal/option"
	"tacho/kernels"
)

// A Shard is one rank's share of a model. The zero Shard is the whole.
type Shard struct {
	Rank, Ranks int
	// ExpertRanks is how many sets a layer's experts are dealt into. Neighbouring
	// ranks hold the same set, and share the columns of each of its experts.
	ExpertRanks int
	// MatrixType is what projections are quantised to at load, if anything.
	// Cuts then respect its blocks, as they do those of a quantised checkpoint.
	MatrixType kernels.DType
	// Alone leaves out the collectives, so that the rank can run without the others. Its logits are then not the model's.
	Alone bool
}

// Check says why c cannot be shared so. Every rank gets the same answer.
func (s Shard) Check(c Config) error {
	ranks, sets := max(s.Ranks, 1), max(s.ExpertRanks, 1)
	if s.Rank < 0 || s.Rank >= ranks || min(s.Ranks, s.ExpertRanks) < 0 {
		return fmt.Errorf("there is no rank %d among %d ranks with %d sets of experts", s.Rank, s.Ranks, s.ExpertRanks)
	}
	if c.Heads%ranks != 0 {
		return option.Errorf("{Ranks} %d does not divide the model's %d attention heads; use %s", ranks, c.Heads, s.sizes(c))
	}
	switch e := c.Experts; {
	case e == nil && sets > 1:
		return option.Errorf("{ExpertRanks} is %d, but the model has no experts; leave it out", sets)
	case e != nil && gcd(ranks, e.Count)%sets != 0:
		return option.Errorf("{ExpertRanks} %d must divide both {Ranks} %d and the model's %d experts; use %s",
			sets, ranks, e.Count, divisors(gcd(ranks, e.Count), func(int) bool { return true }))
	}
	if err := s.checkCuts(c); err != nil {
		return option.Errorf("{Ranks} %d %w; use %s", ranks, err, s.sizes(c))
	}
	return nil
}

// checkCuts takes a size that divides the heads, and returns the end of a sentence about it.
func (s Shard) checkCuts(c Config) error {
	ranks := max(s.Ranks, 1)
	switch {
	case ranks == 1:
		return nil
	case c.Delta != nil && c.Delta.KeyHeads%ranks != 0:
		return fmt.Errorf("does not divide the %d key heads of the model's linear attention", c.Delta.KeyHeads)
	case c.Hyper != nil && c.Hyper.OutGroups%ranks != 0 && ranks%c.Hyper.OutGroups != 0:
		return fmt.Errorf("neither divides the model's %d groups of heads, nor is a multiple of them", c.Hyper.OutGroups)
	}
	whole := Shard{}.matrices(c)
	for s.Rank = range ranks {
		l, e := s.layout(c), c.Experts
		if l.tokens.n < 1 || l.ffn.n < 1 || e != nil && (l.expertFFN.n < 1 || e.SharedDim > 0 && l.sharedFFN.n < 1) {
			return fmt.Errorf("leaves rank %d none of the model's vocabulary or of an MLP's columns", s.Rank)
		}
		// MLPs are cut between blocks, but attention's output where the heads say.
		for name, t := range s.matrices(c) {
			if t.Cols < whole[name].Cols && !t.Widened && !c.Quantization.Cuts(whole[name], t.Col, t.Cols, s.MatrixType) {
				return fmt.Errorf("gives each rank %d inputs of attention's output projection, which cuts across the blocks "+
					"that share a scale in %v and would change its weights", t.Cols, cmp.Or(c.Quantization.Type, s.MatrixType))
			}
		}
	}
	return nil
}

// matrices returns the rank's parts of all but the routed experts, by name.
func (s Shard) matrices(c Config) partsByName {
	parts, l := partsByName{}, s.layout(c)
	l.experts.n = 0
	architectures[c.Architecture].build(c, binder{Loader: parts, layout: l})
	return parts
}

// partsByName is a Loader that only notes what it is asked for.
type partsByName map[string]Tensor

func (p partsByName) Weight(parts ...Tensor) kernels.Weight {
	for _, t := range parts {
		p[t.Name] = t
	}
	return kernels.Weight{}
}

func (partsByName) Constant([]float32) kernels.Tensor { return kernels.Tensor{} }

// sizes lists the numbers of ranks that c can have.
func (s Shard) sizes(c Config) string {
	return divisors(c.Heads, func(n int) bool {
		return Shard{Ranks: n, ExpertRanks: gcd(n, max(s.ExpertRanks, 1)), MatrixType: s.MatrixType}.checkCuts(c) == nil
	})
}

// divisors lists those of n that are ok, as in "1, 2 or 4".
func divisors(n int, ok func(int) bool) string {
	var larger []string
	for d := 2; d <= n; d++ {
		if n%d == 0 && ok(d) {
			larger = append(larger, strconv.Itoa(d))
		}
	}
	if len(larger) == 0 {
		return "1"
	}
	return strings.Join(append([]string{"1"}, larger[:len(larger)-1]...), ", ") + " or " + larger[len(larger)-1]
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// KVHeads returns which of the model's KV heads each head of the rank's cache
// is. All ranks have as many. Ranks whose queries share a head each have it, and
// a rank has a head more than once where its queries would else form unequal groups.
func (s Shard) KVHeads(c Config) (heads []int) {
	mine, group := c.Heads/max(s.Ranks, 1), c.Heads/c.KVHeads
	for query := 0; query < mine; query += gcd(mine, group) {
		heads = append(heads, (s.Rank*mine+query)/group)
	}
	return heads
}
