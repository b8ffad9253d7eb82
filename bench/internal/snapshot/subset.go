package snapshot

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"

	"tacho/bench/internal/stats"
	"tacho/kernels"
)

const (
	leastRows, leastColumns, leastHeads = 4, 48, 8
	suspectRows                         = 8
	// The operations that a weight, and an element of a row, count as for being converted and compared.
	weightWork, elementWork = 16, 64
)

// A subset is the part of an op's outputs that float64 works out.
type subset struct {
	rows []int // in rising order
	// columns marks those of all outputs side by side. Weight row j serves column j modulo
	// their number, which holds for gates and stacked experts too. It is nil for all.
	columns []bool
}

// A spot is an element of the outputs, with how much it stands out.
type spot struct {
	row, column int
	size        float64
}

// width returns the columns of an output. A row's experts share theirs.
func (o operand) width() int {
	if len(o.def.Dims) > 2 && o.def.Dims[1] == "top" {
		return o.Shape[2]
	}
	return o.rowLen()
}

// choose returns all of an op if that takes no more than so many operations. Otherwise it
// takes the suspects, the edges of likely tiles, and as many more at random as the work allows.
func (s *Snapshot) choose(op kernels.Op, work float64, suspects []spot, rng *rand.Rand) (sub subset) {
	dims, columns, elements, weights := op.Dims(), 0, 0, 0
	for _, o := range s.operands {
		switch {
		case o.def.Weight && !o.def.Indexed:
			weights = o.Len()
		case o.Present() && o.def.Dims[0] == "rows":
			elements += o.Len()
		case o.isState():
			elements += dims["seqs"] * o.rowLen()
		}
		if o.output && o.Present() {
			columns += o.width()
		}
	}
	var rowsFirst, unitsFirst []int
	unit := max(dims["dim"], 1) // a head is normed and rotated whole
	for _, at := range suspects {
		rowsFirst, unitsFirst = append(rowsFirst, at.row), append(unitsFirst, at.column/unit)
	}

	products := float64(op.Cost(s.Batch()).FLOPs)
	if whole := products + weightWork*float64(weights); weights > 0 && whole > work && s.Def.Run == nil { // the later ops of a run may need whole rows
		units, least := columns/unit, leastColumns
		if unit > 1 {
			least = leastHeads
			unitsFirst = append(unitsFirst, dims["heads"]-1, dims["heads"], units-dims["kv_heads"]-1, units-dims["kv_heads"])
		}
		taken := pick(units, max(least, int(float64(units)*work/whole)), unitsFirst, rng)
		sub.columns = make([]bool, columns)
		for _, u := range taken {
			copy(sub.columns[u*unit:], slices.Repeat([]bool{true}, unit))
		}
		share := float64(len(taken)) / float64(units)
		products, elements = products*share, int(float64(elements)*max(share, 0.125))
	}
	rows := dims["rows"]
	count := max(leastRows, int(float64(rows)*work/(products+elementWork*float64(elements))))
	if s.operand(kernels.RoleStarts).Present() { // its rows share their lists, and cost little
		count = rows
	}
	if sub.rows = pick(rows, count, rowsFirst, rng); s.hasState() {
		sub.rows = s.wholeSequences(sub.rows, rowsFirst, rng)
	}
	return sub
}

// pick returns the given numbers below n, the ends, and then edges and random ones until it has count.
func pick(n, count int, given []int, rng *rand.Rand) []int {
	taken := map[int]bool{0: true, n - 1: true}
	for _, i := range given {
		taken[i] = true
	}
	for turn, i := range rng.Perm(n) {
		if len(taken) >= count {
			break
		}
		if turn%4 == 0 && count < n {
			i = nearEdge(i, rng)
		}
		taken[i] = true
	}
	return slices.Sorted(maps.Keys(taken))
}

// nearEdge returns the first of a likely tile that holds i, or the last of the tile before.
func nearEdge(i int, rng *rand.Rand) int {
	tile := 8 << rng.IntN(9)
	for tile > max(i, 1) {
		tile /= 2
	}
	return max(i/tile*tile-rng.IntN(2), 0)
}

// suspects returns the worst element of each of the rows in which a result is least
// like another's. With no other it looks only for values that are not finite.
func (s *Snapshot) suspects(r Result, other *Result) (worst []spot) {
	slots, starts, defined := s.slots(), s.Ints(kernels.RoleRowStarts), s.defined(s.operands[0])
	for row := range s.rows() {
		at, first := spot{row: row}, 0
		for i, o := range s.outputs() {
			if _, isLast := slices.BinarySearch(starts, row+1); o.isState() && (!isLast || other == nil) {
				continue
			}
			got := defined(row, decode(o.Type, o.row(r.Outputs[i], row, slots)))
			want := got
			if other != nil {
				want = decode(o.Type, o.row(other.Outputs[i], row, slots))
			}
			for start, n := 0, min(o.headLen(), len(got)); start < len(got); start += n {
				if j, size := oddest(got[start:][:n], want[start:][:n]); size > at.size {
					at.column, at.size = first+(start+j)%o.width(), size
				}
			}
			first += o.width()
		}
		if at.size > 0 {
			worst = append(worst, at)
		}
	}
	slices.SortStableFunc(worst, func(a, b spot) int { return cmp.Compare(b.size, a.size) })
	return worst[:min(len(worst), suspectRows)]
}

// oddest returns where got is furthest from want, and by how much of their size.
func oddest(got, want []float64) (at int, size float64) {
	for j, v := range got {
		if !stats.Finite(v, want[j]) {
			return j, math.Inf(1)
		}
		if d := math.Abs(v - want[j]); d > size {
			at, size = j, d
		}
	}
	if size == 0 {
		return 0, 0
	}
	return at, size / (size + floats.Norm(want, 2)/math.Sqrt(float64(len(want))))
}
