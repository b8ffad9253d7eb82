package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"tacho/kernels"
)

func pagesFor(tokens, pageSize int) int { return (tokens + pageSize - 1) / pageSize }

// pages returns those of a cache that the op names.
func (s *Snapshot) pages(c cache) (named []int) {
	for _, slot := range slices.Concat(append(c.picked(), s.Ints(kernels.RoleSlots))...) {
		named = append(named, slot/c.keys.Shape[1])
	}
	table, starts := s.Ints(kernels.RolePageTable), s.Ints(kernels.RolePageStarts)
	for i, length := range s.Ints(kernels.RoleLengths) {
		named = append(named, table[starts[i]:][:pagesFor(length, s.pageTokens())]...)
	}
	return named
}

func within[N int | float64](name string, least, most N, values ...N) error {
	if i := slices.IndexFunc(values, func(v N) bool { return v < least || v > most || math.IsNaN(float64(v)) }); i >= 0 {
		return fmt.Errorf("%s holds %v, but must lie from %v to %v", name, values[i], least, most)
	}
	return nil
}

func (s *Snapshot) floats(role kernels.Role) []float64 {
	return decode(kernels.F32, s.operand(role).data)
}

// checkValues returns an error if the op, whose shapes are right, has a value
// that kernels take on trust and that would lead them astray.
func (s *Snapshot) checkValues() error {
	for i, most := range s.Def.Most {
		if v := s.attr[i]; most > 0 && (v != math.Trunc(v) || v < 0 || v > most) {
			return fmt.Errorf("%s is %v, but must be a whole number from 0 to %.0f", s.Def.Attr[i], v, most)
		}
	}
	if k, v := s.operand(kernels.RoleKeys), s.operand(kernels.RoleValues); v.Present() && k.Type != v.Type {
		return fmt.Errorf("%s is %v, but %s is %v", k.def.Name, k.Type, v.def.Name, v.Type)
	}
	for _, o := range s.operands[len(s.Def.Out):] {
		if err := s.checkRange(o); err != nil {
			return err
		}
	}
	for i, c := range s.caches() {
		if c.picks.Present() {
			if err := c.checkPicks(1 - i); err != nil {
				return err
			}
		}
	}
	if s.Def.Has(kernels.RoleRowStarts) {
		return s.checkSequences()
	}
	return nil
}

func (s *Snapshot) checkRange(o operand) error {
	name, role := o.def.Name, o.def.Role
	cache, vocab := s.operand(kernels.RoleKeys).Shape, s.operand(kernels.RoleLogits).Shape[1]
	switch role {
	case kernels.RoleIndex:
		return within(name, 0, s.operands[len(s.Def.Out)].Shape[0]-1, s.Ints(role)...)
	case kernels.RoleChosen:
		return within(name, 0, s.experts()-1, s.Touched()...)
	case kernels.RoleSlots:
		return within(name, 0, cache[0]*cache[1]-1, s.Ints(role)...)
	case kernels.RoleLengths:
		return within(name, 1, cmp.Or(cache[0], s.operand(kernels.RolePageTable).Len())*s.pageTokens(), s.Ints(role)...)
	case kernels.RoleExpertTable:
		return within(name, 0, vocab-1, s.Ints(role)...)
	case kernels.RoleTopK:
		return within(name, 0, vocab, s.Ints(role)...)
	case kernels.RoleTokens:
		if s.Def.Has(kernels.RoleExpertTable) {
			return within(name, 0, s.operand(kernels.RoleExpertTable).Shape[0]-1, s.Ints(role)...)
		} else if vocab > 0 {
			return within(name, kernels.NoToken, vocab-1, s.Ints(role)...)
		}
	case kernels.RoleTemperature:
		return within(name, 0, math.MaxFloat32, s.floats(role)...)
	case kernels.RoleTopP, kernels.RoleMinP:
		return within(name, 0, 1, s.floats(role)...)
	case kernels.RoleDraw:
		return within(name, 0, 1-0x1p-24, s.floats(role)...)
	case kernels.RoleStarts:
		return s.checkPenalties(vocab)
	}
	return nil
}

// checkPenalties leaves alone the entries that no row has, which may hold anything.
func (s *Snapshot) checkPenalties(vocab int) error {
	starts, ids := s.Ints(kernels.RoleStarts), s.Ints(kernels.RoleIDs)
	if starts[0] < 0 || !slices.IsSorted(starts) || starts[len(starts)-1] > len(ids) {
		return fmt.Errorf("starts must not fall, and must lie from 0 to %d", len(ids))
	}
	for r, end := range starts[1:] {
		row := slices.Sorted(slices.Values(ids[starts[r]:end]))
		if len(slices.Compact(row)) < end-starts[r] {
			return fmt.Errorf("ids holds a token twice in row %d", r)
		}
	}
	from, to := starts[0], starts[len(starts)-1]
	return cmp.Or(
		within("ids", 0, vocab-1, ids[from:to]...),
		within("factor", 0, math.MaxFloat32, s.floats(kernels.RoleFactor)[from:to]...),
		within("shift", -math.MaxFloat32, math.MaxFloat32, s.floats(kernels.RoleShift)[from:to]...),
	)
}

func (s *Snapshot) checkSequences() error {
	rows, starts := s.Ints(kernels.RoleRowStarts), s.Ints(kernels.RolePageStarts)
	if rows[0] != 0 || rows[len(rows)-1] != s.rows() || s.hasState() && within("", 0, s.rows()-1, rows[:len(rows)-1]...) != nil {
		return errors.New("row_starts must run from 0 to the number of rows")
	}
	for i, e := range s.Batch() {
		if e.New < 1 || e.Past < 0 || e.Past > math.MaxInt32-e.New {
			return fmt.Errorf("row_starts gives sequence %d %d rows, but it must have from 1 to its length of %d", i, e.New, e.Past+e.New)
		}
		if starts != nil && (starts[i] < 0 || starts[i]+pagesFor(e.Past+e.New, s.pageTokens()) > s.operand(kernels.RolePageTable).Len()) {
			return fmt.Errorf("page_starts and lengths put the pages of sequence %d outside page_table", i)
		}
	}
	if s.hasState() {
		return s.checkStates()
	}
	for _, c := range s.caches() {
		if err := within("page_table", 0, c.keys.Shape[0]-1, s.pages(c)...); err != nil {
			return err
		}
	}
	return s.checkScores()
}
