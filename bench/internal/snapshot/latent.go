package snapshot

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"tacho/kernels"
)

// A cache is the operands that hold one set of keys, and for sparse attention each row's picks of them. Those that it lacks are absent.
type cache struct{ keys, values, scales, rope, picks, counts *operand }

// caches returns those of the op. An operand belongs to the keys before it.
func (s *Snapshot) caches() (all []cache) {
	for i := range s.operands {
		o := &s.operands[i]
		if o.def.Role == kernels.RoleKeys && o.Present() {
			all = append(all, cache{o, &operand{}, &operand{}, &operand{}, &operand{}, &operand{}})
		}
		if len(all) > 0 && o.Present() {
			c := &all[len(all)-1]
			if part := map[kernels.Role]**operand{
				kernels.RoleValues: &c.values, kernels.RoleKeyScales: &c.scales, kernels.RoleRopeKeys: &c.rope, kernels.RolePicks: &c.picks, kernels.RoleCounts: &c.counts,
			}[o.def.Role]; part != nil {
				*part = o
			}
		}
	}
	return all
}

func (c cache) parts() []*operand {
	return slices.DeleteFunc([]*operand{c.keys, c.values, c.scales, c.rope}, func(o *operand) bool { return !o.Present() })
}

func (c cache) slot(o *operand, slot int) []byte { return o.row(o.data, 0, []int{slot}) }

// key returns all the heads of a slot.
func (c cache) key(slot int) []float64 {
	key := decode(c.keys.Type, c.slot(c.keys, slot))
	if c.scales.Present() {
		scales := decode(c.scales.Type, c.slot(c.scales, slot))
		for i := range key {
			key[i] *= scales[i*len(scales)/len(key)]
		}
	}
	if c.rope.Present() {
		key = append(key, decode(c.rope.Type, c.slot(c.rope, slot))...)
	}
	return key
}

// setKey takes scales that differ from part to part, and from slot to slot. It changes key.
func (c cache) setKey(slot int, key []float64) {
	n := c.keys.rowLen()
	if c.rope.Present() {
		kernels.Encode(c.slot(c.rope, slot), c.rope.Type, key[n:])
	}
	if c.scales.Present() {
		scales := each(c.scales.rowLen(), func(i int) float64 { return math.Ldexp(1, -3-(slot+i)%3) })
		kernels.Encode(c.slot(c.scales, slot), c.scales.Type, scales)
		for i := range n {
			key[i] /= scales[i*len(scales)/n]
		}
	}
	kernels.Encode(c.slot(c.keys, slot), c.keys.Type, key[:n])
}

// picked returns the slots of each row.
func (c cache) picked() (rows [][]int) {
	picks := ints(c.picks.data)
	for row, count := range ints(c.counts.data) {
		rows = append(rows, picks[row*c.picks.rowLen():][:count])
	}
	return rows
}

func (c cache) checkPicks(least int) error {
	if err := within(c.counts.def.Name, least, c.picks.Shape[1], ints(c.counts.data)...); err != nil {
		return err
	}
	return within(c.picks.def.Name, 0, c.keys.Shape[0]*c.keys.Shape[1]-1, slices.Concat(c.picked()...)...)
}

// pageTokens returns how many tokens a page has, and every how many of them a key stands for.
func (s *Snapshot) pageTokens() int {
	return cmp.Or(int(s.attribute("page_tokens")), s.operand(kernels.RoleKeys).Shape[1], 1)
}

func (s *Snapshot) every() int { return max(int(s.attribute("every")), 1) }

// visible returns how many keys each row of a paged op sees.
func (s *Snapshot) visible() (counts []int) {
	for _, e := range s.Batch() {
		counts = append(counts, each(e.New, func(i int) int { return (e.Past + i + 1) / s.every() })...)
	}
	return counts
}

// defined returns what cuts a row of an output down to the elements that the op defines.
func (s *Snapshot) defined(o operand) func(row int, values []float64) []float64 {
	if o.def.Role != kernels.RoleScores {
		return func(_ int, values []float64) []float64 { return values }
	}
	visible := s.visible()
	return func(row int, values []float64) []float64 { return values[:visible[row]] }
}

func (s *Snapshot) checkScores() error {
	if o, most := s.operand(kernels.RoleScores), slices.Max(s.visible()); o.Present() && most > o.Shape[1] {
		return fmt.Errorf("a row sees %d keys, but scores has room for %d", most, o.Shape[1])
	}
	return nil
}

// pickKeys gives each row of sparse attention as many keys of each cache as its position allows, from so many pages.
func (s *Snapshot) pickKeys(batch []kernels.Extent, slotsOf func(c cache, most int) func(seq, count int) []int) {
	batch = padded(batch, s.rows())
	for i, c := range s.caches() {
		every, top := max(i*int(s.attribute("extra_every")), 1), c.picks.Shape[1]
		longest := slices.MaxFunc(batch, func(a, b kernels.Extent) int { return a.Past + a.New - b.Past - b.New })
		choose := slotsOf(c, (longest.Past+longest.New)/every)
		var picks, counts []float64
		for seq, e := range batch {
			for length := e.Past + 1; length <= e.Past+e.New; length++ {
				slots := choose(seq, min(length/every, top))
				counts = append(counts, float64(len(slots)))
				picks = append(picks, each(top, func(j int) float64 {
					if j < len(slots) {
						return float64(slots[j])
					}
					return kernels.NoKey
				})...)
			}
		}
		c.picks.data, c.counts.data = encode(kernels.I32, picks), encode(kernels.I32, counts)
	}
}

// padded returns a batch with sequences of one token after it, up to so many rows.
func padded(batch []kernels.Extent, rows int) []kernels.Extent {
	for _, e := range batch {
		rows -= e.New
	}
	return append(slices.Clone(batch), slices.Repeat([]kernels.Extent{{New: 1}}, max(rows, 0))...)
}

// sparseAttention makes up caches, picks and queries. All rows pick from one pool, and the slots outside it are NaN.
func (m *maker) sparseAttention(batch []kernels.Extent) {
	m.pickKeys(batch, func(c cache, most int) func(int, int) []int {
		pool := min(most, c.picks.Shape[1]) + 64
		pages := pagesFor(pool, c.keys.Shape[1]) + 2
		c.poison(pages)
		slots := m.rng.Perm(pages * c.keys.Shape[1])[:pool]
		for _, slot := range slots {
			m.fillSlot(c, slot)
		}
		return func(_, count int) []int {
			first := m.rng.IntN(pool)
			return each(count, func(i int) int { return slots[(first+i)%pool] })
		}
	})
	q, caches, picked := m.operand(kernels.RoleQueries), m.caches(), [][][]int{nil, make([][]int, m.rows())}
	for i, c := range caches {
		picked[i] = c.picked()
	}
	for row := range m.rows() {
		own, extra := picked[0][row], picked[1][row]
		keyAt := func(at int) []float64 {
			if at < len(own) {
				return caches[0].key(own[at])
			}
			return caches[1].key(extra[at-len(own)])
		}
		for head := range m.dims["heads"] {
			n := len(own) + len(extra)
			q.data = append(q.data, encode(q.Type, m.query(keyAt, n-1, n, row, head))...)
		}
	}
}
