package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"tacho/kernels"
)

func isCache(role kernels.Operand) bool { return role.Indexed && role.Dims[0] == "pages" }

func pagesFor(tokens, pageSize int) int { return (tokens + pageSize - 1) / pageSize }

// pages returns the pages of the KV cache that the op names.
func (s *Snapshot) pages() (named []int) {
	pageSize := s.named("k_cache").Shape[1]
	for _, slot := range s.Ints("slots") {
		named = append(named, slot/pageSize)
	}
	table, starts := s.Ints("page_table"), s.Ints("page_starts")
	for i, length := range s.Ints("lengths") {
		named = append(named, table[starts[i]:][:pagesFor(length, pageSize)]...)
	}
	return named
}

func within[N int | float64](name string, least, most N, values ...N) error {
	if i := slices.IndexFunc(values, func(v N) bool { return v < least || v > most || math.IsNaN(float64(v)) }); i >= 0 {
		return fmt.Errorf("%s holds %v, but must lie from %v to %v", name, values[i], least, most)
	}
	return nil
}

func (s *Snapshot) floats(name string) []float64 { return decode(kernels.F32, s.named(name).data) }

// checkValues returns an error if the op, whose shapes are right, has a value
// that kernels take on trust and that would lead them astray.
func (s *Snapshot) checkValues() error {
	for i, name := range s.Def.Attr {
		most, whole := map[string]float64{
			"activation": float64(kernels.ReLU), "center": 1, "normalize": 1, "skewed": 1, "salt": math.MaxInt32, "window": math.MaxInt32,
			"first": math.MaxInt32, "count": math.MaxInt32,
		}[name]
		if v := s.attr[i]; whole && (v != math.Trunc(v) || v < 0 || v > most) {
			return fmt.Errorf("%s is %v, but must be a whole number from 0 to %.0f", name, v, most)
		}
	}
	k := s.named("k_cache")
	if v := s.named("v_cache"); k.Type != v.Type {
		return fmt.Errorf("k_cache is %v, but v_cache is %v", k.Type, v.Type)
	}
	for _, err := range []error{
		within("index", 0, max(s.named("table").Shape[0], s.named("x").Shape[0])-1, s.Ints("index")...),
		within("chosen", 0, s.experts()-1, s.Touched()...),
		within("slots", 0, k.Shape[0]*k.Shape[1]-1, s.Ints("slots")...),
		within("lengths", 1, k.Shape[0]*k.Shape[1], s.Ints("lengths")...),
		within("top_k", 0, s.named("logits").Shape[1], s.Ints("top_k")...),
		within("temperature", 0, math.MaxFloat32, s.floats("temperature")...),
		within("top_p", 0, 1, s.floats("top_p")...),
		within("min_p", 0, 1, s.floats("min_p")...),
		within("draw", 0, 1-0x1p-24, s.floats("draw")...),
	} {
		if err != nil {
			return err
		}
	}
	switch vocab := s.named("logits").Shape[1]; s.Def.Name {
	case "attn_prefill", "attn_decode":
		return s.checkSequences()
	case "penalize":
		return s.checkPenalties(vocab)
	case "score":
		return within("tokens", kernels.NoToken, vocab-1, s.Ints("tokens")...)
	}
	return nil
}

// checkPenalties leaves alone the entries that no row has, which may hold anything.
func (s *Snapshot) checkPenalties(vocab int) error {
	starts, ids := s.Ints("starts"), s.Ints("ids")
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
		within("factor", 0, math.MaxFloat32, s.floats("factor")[from:to]...),
		within("shift", -math.MaxFloat32, math.MaxFloat32, s.floats("shift")[from:to]...),
	)
}

func (s *Snapshot) checkSequences() error {
	k, rows, starts := s.named("k_cache"), s.Ints("row_starts"), s.Ints("page_starts")
	if rows[0] != 0 || rows[len(rows)-1] != s.named("q").Shape[0] {
		return errors.New("row_starts must run from 0 to the number of rows")
	}
	for i, e := range s.Batch() {
		if e.New < 1 || e.Past < 0 {
			return fmt.Errorf("row_starts gives sequence %d %d rows, but it must have from 1 to its length of %d", i, e.New, e.Past+e.New)
		}
		if starts[i] < 0 || starts[i]+pagesFor(e.Past+e.New, k.Shape[1]) > s.named("page_table").Len() {
			return fmt.Errorf("page_starts and lengths put the pages of sequence %d outside page_table", i)
		}
	}
	return within("page_table", 0, k.Shape[0]-1, s.pages()...)
}
