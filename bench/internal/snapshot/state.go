package snapshot

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"tacho/kernels"
)

func (o operand) isState() bool { return o.def.Role == kernels.RoleState }

// hasState reports whether the op keeps one for each sequence, so that a row depends on the outputs of those before it.
func (s *Snapshot) hasState() bool { return s.Def.Has(kernels.RoleState) }

// slots returns where each row of the op writes, in a cache or in a state.
func (s *Snapshot) slots() []int {
	slots, starts := s.Ints(kernels.RoleSlots), s.Ints(kernels.RoleRowStarts)
	for i, slot := range s.Ints(kernels.RoleStateSlots) {
		slots = append(slots, slices.Repeat([]int{slot}, starts[i+1]-starts[i])...)
	}
	return slots
}

// wholeSequences returns all the rows of those that some rows are in. It takes the first and the last, and then as many as so many rows allow.
func (s *Snapshot) wholeSequences(rows, first []int, rng *rand.Rand) (all []int) {
	starts := s.Ints(kernels.RoleRowStarts)
	seqs := len(starts) - 1
	for i, row := range first {
		next, _ := slices.BinarySearch(starts, row+1)
		first[i] = next - 1
	}
	for _, seq := range pick(seqs, seqs*len(rows)/s.rows(), first, rng) {
		all = append(all, each(starts[seq+1]-starts[seq], func(i int) int { return starts[seq] + i })...)
	}
	return all
}

// onlySequences returns the indices of an op with a state that has only the rows of some sequences, each
// in the slot of its number, and what that state holds.
func (s *Snapshot) onlySequences(rows []int) (indices map[kernels.Role][]float64, state []byte) {
	indices = map[kernels.Role][]float64{}
	o, starts, slots := s.operand(kernels.RoleState), s.Ints(kernels.RoleRowStarts), s.slots()
	for n, row := range rows {
		if _, isFirst := slices.BinarySearch(starts, row); isFirst {
			indices[kernels.RoleStateSlots] = append(indices[kernels.RoleStateSlots], float64(len(indices[kernels.RoleStateSlots])))
			indices[kernels.RoleRowStarts], state = append(indices[kernels.RoleRowStarts], float64(n)), append(state, o.row(o.data, row, slots)...)
		}
	}
	indices[kernels.RoleRowStarts] = append(indices[kernels.RoleRowStarts], float64(len(rows)))
	return indices, state
}

// checkStates allows sequences at position 0 to share a slot, as those of padding do.
func (s *Snapshot) checkStates() error {
	owners, slots := map[int]bool{}, s.Ints(kernels.RoleStateSlots)
	for i, e := range s.Batch() {
		if hadPast, taken := owners[slots[i]]; taken && (hadPast || e.Past > 0) {
			return errors.New("state_slots gives two sequences the same slot")
		}
		owners[slots[i]] = e.Past > 0
	}
	return within("state_slots", 0, s.operand(kernels.RoleState).Shape[0]-1, slots...)
}

// states gives each sequence a slot at random, with a state that is NaN unless it has a past.
func (m *maker) states(batch []kernels.Extent) {
	state, slots := m.operand(kernels.RoleState), m.rng.Perm(len(batch)+1)
	state.Shape[0] = len(slots)
	state.data = bytes.Repeat([]byte{poison}, state.Bytes())
	indices, _ := tables(batch, m.dims["rows"], 1, false)
	values := make([]float64, state.rowLen())
	for i, e := range batch {
		if e.Past > 0 {
			kernels.Encode(state.row(state.data, i, slots), state.Type, m.normal(values, 0, math.Ldexp(1, -m.trial%3*2)))
		}
	}
	m.set(kernels.RoleRowStarts, indices[kernels.RoleRowStarts])
	m.set(kernels.RolePositions, indices[kernels.RolePositions])
	m.set(kernels.RoleStateSlots, each(len(batch), func(i int) float64 { return float64(slots[i]) }))
}
