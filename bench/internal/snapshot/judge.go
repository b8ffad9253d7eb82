package snapshot

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"tacho/bench/internal/stats"
	"tacho/kernels"
)

// A Cause is a kind of fault.
type Cause string

// The faults of one run of an op.
const (
	WrongResult Cause = "wrong result"
	Bias        Cause = "bias"
	StrayWrite  Cause = "stray write"
)

// A Verdict describes an op's outputs: the worst fault in them, or else how near they come.
type Verdict struct {
	Cause        Cause  // empty if the op is right
	Fault        string // in words
	Row          int    // of the op; -1 if the fault is in none
	Value, Limit float64

	Error  float64 // the largest ‖got − want‖ / ‖want‖ of a row, or of a head
	Judged int     // rows and heads
	// NotFinite says that the reference too has a NaN or an infinity. Such elements are not judged.
	NotFinite bool
}

const (
	// sumNoise stands in for the roundoff of float32, whose long sums round many times.
	sumNoise = 5e-5
	// An error is a fault once so many nudged references have failed to explain it.
	maxNudges = 16
)

// Precision returns the coarsest type that some selected ops round their activations to.
func Precision(ops ...kernels.Op) (t kernels.DType) {
	for _, op := range ops {
		t = kernels.Coarsest(t, op.Rounds)
		for o, x := range op.Operands() {
			if o.IsActivation() {
				t = kernels.Coarsest(t, x.Type)
			}
		}
	}
	return t
}

// Judge compares a result with float64, in about so many operations at most. Of a larger op it
// takes a subset, which the seed decides, and which has the elements that differ most from another
// variant's result, if there is one. docs/reference/check.md gives the limits.
func (s *Snapshot) Judge(r Result, other *Result, work float64, seed uint64) (Verdict, error) {
	if stray := s.stray(r); stray != "" {
		return Verdict{Cause: StrayWrite, Fault: "it changed " + stray, Row: -1}, nil
	}
	op, err := s.Op()
	if err != nil {
		return Verdict{}, err
	}
	if len(op.Weights()) > 1 {
		return s.judgeParts(r, other, work, seed)
	}
	ran, rounds := append(slices.Clone(r.Ops), op), kernels.DType(0)
	for i := range ran {
		if ran[i].Rounds == kernels.E4M3 { // which the reference rounds to as well
			rounds, ran[i].Rounds = kernels.E4M3, 0
		}
	}
	precision, rng := Precision(ran...), rand.New(rand.NewPCG(seed, 0))
	noise, sub := max(sumNoise, precision.Roundoff()), s.choose(op, work, s.suspects(r, other), rng)
	ref, err := s.newReference(sub, rounds, r)
	if err != nil {
		return Verdict{}, err
	}

	want := ref.run(0, nil)
	vectors, v := s.vectors(r, want, sub, precision)
	if v.Cause != "" {
		return v, nil
	}
	for nudges := 0; ; nudges++ {
		worst := vectors.worst(noise)
		if worst.Value > worst.Limit && nudges < maxNudges {
			vectors.widen(ref.run(noise, rng))
			continue
		}
		if worst.Value > worst.Limit {
			v.Cause, v.Fault, v.Row, v.Value, v.Limit = worst.Cause, worst.describe(), worst.Row, worst.Value, worst.Limit
		}
		return v, nil
	}
}

// stray returns what a run has changed beside its outputs, or a slot that no row names.
func (s *Snapshot) stray(r Result) string {
	slots := slices.Sorted(slices.Values(s.slots()))
	for i, o := range s.outputs() {
		for slot := 0; r.Stray == "" && o.def.Indexed && slot < o.Len()/o.rowLen(); slot++ {
			at := []int{slot}
			if _, named := slices.BinarySearch(slots, slot); !named && !bytes.Equal(o.row(r.Outputs[i], 0, at), o.row(o.data, 0, at)) {
				return fmt.Sprintf("slot %d of %s, which no row names", slot, o.def.Name)
			}
		}
	}
	return r.Stray
}

// vectors cuts the floats of a subset into rows and heads. The Verdict has any fault that no rounding
// could explain: a wrong integer, or a value that is not finite.
func (s *Snapshot) vectors(r Result, want [][]float64, sub subset, precision kernels.DType) (all vectors, v Verdict) {
	slots, starts, first := s.slots(), s.Ints(kernels.RoleRowStarts), 0
	for i, o := range s.outputs() {
		out, head, width := &output{index: i, name: o.def.Name}, o.headLen(), o.width()
		rows, defined := sub.rows, s.defined(o)
		if o.isState() { // which counts as of its sequence's last row
			rows = slices.DeleteFunc(slices.Clone(rows), func(row int) bool { return !slices.Contains(starts, row+1) })
		}
		for n, row := range rows {
			got, exact := defined(row, decode(o.Type, o.row(r.Outputs[i], row, slots))), want[i][n*o.rowLen():][:o.rowLen()]
			nearest := decode(o.Type, encode(o.Type, exact))
			if len(got) == 0 {
				v.Judged++
			}
			for start := 0; start < len(got); start += head {
				x := &vector{row: row, offset: n * o.rowLen()}
				for j := start; j < min(start+head, len(got)); j++ {
					if sub.columns != nil && !sub.columns[first+j%width] {
						continue
					}
					if !stats.Finite(nearest[j]) {
						v.NotFinite = v.NotFinite || !o.isState() // where it may be what the op has left alone
						continue
					}
					if o.Type == kernels.F16 && math.IsInf(got[j], 0) && math.Abs(exact[j]) > 0x1.fp15 {
						got[j] = math.Copysign(0x1p16, got[j]) // a rounding may tip it over
					}
					if o.Type != kernels.I32 && stats.Finite(got[j]) {
						x.add(j, got[j], exact[j], nearest[j])
						continue
					}
					if objection := s.objection(row, got[j], exact[j]); objection != "" {
						v.Cause, v.Row = WrongResult, row
						v.Fault = fmt.Sprintf("row %d of %s has %g at element %d, which %s", row, o.def.Name, got[j], j, objection)
						return nil, v
					}
				}
				if o.Type == kernels.I32 || len(x.elements) > 0 {
					v.Judged++
				}
				if len(x.elements) > 0 {
					x.measure(o.least(precision))
					out.vectors, v.Error = append(out.vectors, x), max(v.Error, x.error)
				}
			}
		}
		all, first = append(all, out), first+width
	}
	return all, v
}

// objection returns why an integer, or a float that is not finite, is wrong; or nothing.
func (s *Snapshot) objection(row int, got, want float64) string {
	switch {
	case got == want:
		return ""
	case s.operand(kernels.RoleDraw).Present() && s.floats(kernels.RoleTemperature)[row] > 0 && want != kernels.NoToken:
		logits := s.operand(kernels.RoleLogits)
		sampler := kernels.Sampler{
			Temperature: s.floats(kernels.RoleTemperature)[row], TopK: s.Ints(kernels.RoleTopK)[row], TopP: s.floats(kernels.RoleTopP)[row], MinP: s.floats(kernels.RoleMinP)[row], Draw: s.floats(kernels.RoleDraw)[row],
		}
		if objection := sampler.Objection(decode(logits.Type, logits.row(logits.data, row, nil)), int(got)); objection != "" {
			return fmt.Sprintf("%s; under %+v it should be %g", objection, sampler, want)
		}
		return ""
	}
	return fmt.Sprintf("should be %.6g", want)
}

// least returns the size below which an output's elements count as that large.
func (o operand) least(precision kernels.DType) float64 {
	switch {
	case o.def.Type == kernels.F32 && o.def.Role != kernels.RoleScores: // probabilities, their logarithms and sines
		return 1
	case precision == kernels.F16 || o.Type == kernels.F16: // which loses digits there
		return 0x1p-14
	}
	return 0x1p-100
}
