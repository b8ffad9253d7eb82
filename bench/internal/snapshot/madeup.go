package snapshot

import (
	"math"
	"math/rand/v2"
	"slices"

	"tacho/kernels"
)

// MakeUp returns an op of a step over batch, which has shapes but no memory,
// with random operands. Its KV cache has just the pages of the batch, and it
// samples greedily and routes uniformly, as the benchmark does.
func MakeUp(op kernels.Op, batch []kernels.Extent) *Snapshot {
	s, dims, rng := outline(nil, op), op.Dims(), rand.New(rand.NewPCG(1, 2))
	s.elsewhere = op.Elsewhere
	given, pages := tables(batch, dims["rows"], s.pageTokens(), s.operand(kernels.RoleSlots).Present())
	if s.Def.Has(kernels.RoleQueries) && s.Def.Has(kernels.RolePicks) {
		s.pickKeys(batch, func(c cache, most int) func(int, int) []int {
			for _, o := range c.parts() {
				o.Shape[0] = len(padded(batch, s.rows())) * (most/o.Shape[1] + 1)
			}
			order, apart := rng.Perm(most), (most/c.keys.Shape[1]+1)*c.keys.Shape[1]
			return func(seq, count int) []int {
				return slices.Sorted(slices.Values(each(count, func(i int) int { return seq*apart + order[i] })))
			}
		})
	}
	for i := range s.operands {
		o := &s.operands[i]
		switch {
		case o.isState():
			o.Shape[0] = dims["seqs"]
		case o.def.Role.Cache() && !s.Def.Has(kernels.RolePicks):
			o.Shape[0] = pages
		case o.def.Role == kernels.RolePageTable:
			o.Shape[0] = max(o.Shape[0], pages) // the pool of a model that does not fit has none
		}
		if !o.Present() || o.fresh() || o.def.Weight || o.data != nil {
			continue
		}
		n, values := o.Len(), given[o.def.Role]
		switch role := o.def.Role; {
		case s.twin(i) != nil:
			o.data = s.twin(i).data
			continue
		case role == kernels.RoleIndex:
			values = each(n, func(int) float64 { return float64(rng.IntN(dims["entries"])) })
		case role == kernels.RolePageTable:
			values = each(pages, func(i int) float64 { return float64(i) })
		case role == kernels.RoleStateSlots:
			values = each(n, func(i int) float64 { return float64(i) })
		case role == kernels.RoleExpertTable:
			values = each(n, func(i int) float64 { return float64(i % dims["experts"]) })
		case role == kernels.RoleKeyScales:
			values = []float64{1}
		case role == kernels.RoleFreqs:
			values = each(n, func(i int) float64 { return math.Pow(1e4, -float64(i)/float64(n)) })
		case role == kernels.RoleAngles:
			half := dims["dim"] / 2
			values = each(n, func(i int) float64 { return math.Cos(float64(i/half/2+i%half) - float64(i/half%2)*math.Pi/2) })
		case role == kernels.RoleStarts: // each row has an equal share of the entries
			share := min(dims["entries"]/dims["rows"], dims["vocab"])
			values = each(n, func(r int) float64 { return float64(r * share) })
		case role == kernels.RoleIDs:
			values = each(n, func(i int) float64 { return float64(i % dims["vocab"]) })
		case role == kernels.RoleChosen:
			s.Reroute(kernels.UniformRouting)
			continue
		case role == kernels.RoleDraws:
			values = each(n, func(i int) float64 { return float64(i) })
		case role == kernels.RoleFactor:
			values = []float64{1.1}
		case role == kernels.RoleTopP:
			values = []float64{1}
		case values != nil:
		case o.Rank() == 1 && o.def.Dims[0] == "rows": // the other settings of sampling, and the tokens to score
			values = []float64{0}
		case o.Rank() == 1:
			values = each(n, func(int) float64 { return 1 + 0.3*rng.NormFloat64() })
		default:
			values = each(min(n, 1<<20+7), func(int) float64 { return rng.NormFloat64() })
		}
		pattern := encode(o.Type, values)
		o.data = slices.Repeat(pattern, (o.Bytes()+len(pattern)-1)/len(pattern))[:o.Bytes()]
	}
	return s
}

// Vary returns s with other activations: the same values, in other places.
func (s *Snapshot) Vary(turn int) *Snapshot {
	varied := *s
	varied.operands = slices.Clone(s.operands)
	for i, o := range varied.operands {
		if !o.output && o.Present() && o.Rank() > 1 && o.def.Dims[0] == "rows" && o.Type != kernels.I32 {
			cut := turn % o.Len() * o.Type.Size()
			varied.operands[i].data = slices.Concat(o.data[cut:], o.data[:cut])
		}
	}
	return &varied
}

// Shortened returns an attention op with the same shapes, whose sequences come in reverse and have lost most of their past.
func (s *Snapshot) Shortened() *Snapshot {
	short := *s
	short.operands = slices.Clone(s.operands)
	pageStarts, indices := s.Ints(kernels.RolePageStarts), map[kernels.Role][]float64{kernels.RoleRowStarts: {0}}
	rows := 0
	for i, e := range slices.Backward(s.Batch()) {
		rows += e.New
		for role, v := range map[kernels.Role]int{kernels.RoleRowStarts: rows, kernels.RoleLengths: e.Past/7 + e.New, kernels.RolePageStarts: pageStarts[i]} {
			indices[role] = append(indices[role], float64(v))
		}
	}
	for role, values := range indices {
		short.operand(role).data = encode(kernels.I32, values)
	}
	return &short
}

func each[T any](n int, value func(i int) T) []T {
	values := make([]T, n)
	for i := range values {
		values[i] = value(i)
	}
	return values
}

// tables returns the integer operands of a step, by role, and how many pages
// they name. Rows past those of the batch are padding, with one token each.
// An op that only writes the cache needs no page before those that it writes.
func tables(batch []kernels.Extent, rows, pageSize int, onlyWrites bool) (byRole map[kernels.Role][]float64, pages int) {
	byRole = map[kernels.Role][]float64{kernels.RoleRowStarts: {0}}
	add := func(role kernels.Role, v int) { byRole[role] = append(byRole[role], float64(v)) }
	for i := 0; len(byRole[kernels.RoleSlots]) < rows; i++ {
		e := kernels.Extent{New: 1}
		if i < len(batch) {
			e = batch[i]
		}
		if onlyWrites {
			e.Past %= pageSize
		}
		for position := e.Past; position < e.Past+e.New; position++ {
			add(kernels.RolePositions, position)
			add(kernels.RoleSlots, pages*pageSize+position)
		}
		add(kernels.RoleRowStarts, len(byRole[kernels.RoleSlots]))
		add(kernels.RoleLengths, e.Past+e.New)
		add(kernels.RolePageStarts, pages)
		pages += pagesFor(e.Past+e.New, pageSize)
	}
	return byRole, pages
}
