package check

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"tacho/bench/internal/stats"
	"tacho/bench/internal/table"
)

// A Report is how far one run's logits lie from another's.
type Report struct {
	stages    [3]stage
	layers    map[int][]float64 // the error of each row of hidden state
	tolerance Tolerance
	outliers  []outlier
}

var stageNames = [...]string{"prefill", "extend", "decode"}

// A stage gathers the rows of prefill, extend or decode.
type stage struct {
	rowErrors            []float64
	worst                outlier // the first of the largest
	maxAbs, maxKL, sumKL float64
	agree                int // rows with the same most likely token
}

// Compare measures got against want, which are the same sequences at the same
// positions. got was prefilled in two parts at cut.
func Compare(got, want []Sequence, cut int, t Tolerance) *Report {
	r := &Report{layers: map[int][]float64{}, tolerance: t}
	for i, w := range want {
		for row, position := range w.Positions {
			s := &r.stages[0]
			if position >= w.PromptLen {
				s = &r.stages[2]
			} else if cut > 0 && position >= cut {
				s = &r.stages[1]
			}
			if e := s.add(token{i, position}, widen(got[i].Logits[row]), widen(w.Logits[row])); t.experts && e >= t.row && stats.Finite(e) {
				r.outliers = append(r.outliers, outlier{token{i, position}, e})
			}
		}
		for layer, h := range w.Hidden {
			width := len(h) / len(w.Tokens)
			for at := 0; at < len(h); at += width {
				r.layers[layer] = append(r.layers[layer], rowError(widen(got[i].Hidden[layer][at:][:width]), widen(h[at:][:width])))
			}
		}
	}
	return r
}

func widen(values []float32) []float64 {
	wide := make([]float64, len(values))
	for i, v := range values {
		wide[i] = float64(v)
	}
	return wide
}

// rowError returns ‖got − want‖ / ‖want‖, which is infinite if either has a NaN.
func rowError(got, want []float64) float64 {
	distance := floats.Distance(got, want, 2)
	switch {
	case !stats.Finite(distance):
		return math.Inf(1)
	case distance == 0:
		return 0
	}
	return distance / floats.Norm(want, 2)
}

// add returns the row's error.
func (s *stage) add(at token, got, want []float64) float64 {
	e := rowError(got, want)
	if s.rowErrors = append(s.rowErrors, e); len(s.rowErrors) == 1 || e > s.worst.rowError {
		s.worst = outlier{at, e}
	}
	gotSum, wantSum, kl := floats.LogSumExp(got), floats.LogSumExp(want), 0.0
	for i := range want {
		logP, logQ := want[i]-wantSum, got[i]-gotSum
		kl += math.Exp(logP) * (logP - logQ)
		s.maxAbs = max(s.maxAbs, math.Abs(got[i]-want[i]))
	}
	s.maxKL, s.sumKL = max(s.maxKL, kl), s.sumKL+kl
	if floats.MaxIdx(got) == floats.MaxIdx(want) {
		s.agree++
	}
	return e
}

func (r *Report) rowErrors() []float64 {
	return slices.Concat(r.stages[0].rowErrors, r.stages[1].rowErrors, r.stages[2].rowErrors)
}

// MedianRowError returns the median over all stages.
func (r *Report) MedianRowError() float64 { return stats.Median(r.rowErrors()) }

// MinRowError returns the least over all stages, or infinity if there are no rows.
func (r *Report) MinRowError() float64 { return slices.Min(append(r.rowErrors(), math.Inf(1))) }

// MaxAbsError returns the largest difference in any logit.
func (r *Report) MaxAbsError() float64 {
	return max(r.stages[0].maxAbs, r.stages[1].maxAbs, r.stages[2].maxAbs)
}

// Distance sums up all stages in words, with no verdict.
func (r *Report) Distance() string {
	var all stage
	for _, s := range r.stages {
		all = stage{rowErrors: append(all.rowErrors, s.rowErrors...), maxKL: max(all.maxKL, s.maxKL), sumKL: all.sumKL + s.sumKL, agree: all.agree + s.agree}
	}
	n := len(all.rowErrors)
	return fmt.Sprintf("a mean KL divergence of %.2g (at most %.2g), top-1 agreement in %d of %d rows (%.1f%%), and a median row error of %.2g",
		all.sumKL/float64(n), all.maxKL, all.agree, n, 100*float64(all.agree)/float64(n), r.MedianRowError())
}

// Failure says which limit was passed first, or nothing if none was.
func (r *Report) Failure() string {
	for i, s := range r.stages {
		if excess := r.tolerance.exceeded(s.rowErrors); excess != "" {
			return fmt.Sprintf("in %s %s; the worst row is at %s", stageNames[i], excess, s.worst.token)
		}
	}
	return ""
}

// Print writes the figures of each stage, and last a line that starts with PASS or FAIL.
func (r *Report) Print(w io.Writer) {
	r.PrintFigures(w)
	r.PrintVerdict(w)
}

// PrintFigures writes the first part of what [Report.Print] does, up to the tolerance.
func (r *Report) PrintFigures(w io.Writer) {
	var cells [][]any
	for i, s := range r.stages {
		n, figure := len(s.rowErrors), func(v float64) string { return fmt.Sprintf("%.2e", v) }
		line := []any{stageNames[i], n, "-", "-", "-", "-", "-"}
		if n > 0 {
			line = append(line[:2], figure(s.maxAbs), figure(stats.Median(s.rowErrors)), figure(slices.Max(s.rowErrors)),
				figure(s.maxKL), fmt.Sprintf("%d/%d", s.agree, n))
		}
		cells = append(cells, line)
	}
	table.Print(w, []any{"stage", "rows", "max abs error", "median row error", "max row error", "max KL", "top-1"}, cells)
	fmt.Fprintf(w, "tolerance: %v\n", r.tolerance)
}

// PrintVerdict writes the rest.
func (r *Report) PrintVerdict(w io.Writer) {
	failure := r.Failure()
	if failure == "" {
		rows, caveat := len(r.rowErrors()), ""
		if len(r.stages[2].rowErrors) == 0 {
			caveat = "; none is from decode, since no sequence has a continuation"
		}
		if r.HasOutliers() {
			caveat += fmt.Sprintf("; %d are past the bound on single rows, which a model with experts is not held to", len(r.outliers))
		}
		fmt.Fprintf(w, "PASS: %d rows of logits are within the tolerance%s\n", rows, caveat)
		return
	}
	if r.onlyOutliers() {
		fmt.Fprintln(w, "the medians pass; some inputs magnify rounding in single rows, and --dtype float32 tells that from a fault")
	}
	if layer, ok := r.firstDivergence(); ok {
		fmt.Fprintf(w, "first divergence: layer %d\n", layer)
	} else if len(r.layers) > 0 {
		fmt.Fprintln(w, "the hidden states at hand agree, so suspect the final norm, the head, or sequences that have none")
	}
	fmt.Fprintf(w, "FAIL: %s\n", failure)
}

// onlyOutliers reports whether a 16-bit run that failed has every median within its bound.
func (r *Report) onlyOutliers() bool {
	medians := *r
	medians.tolerance.row = math.Inf(1)
	return r.tolerance.median > 0 && medians.Failure() == ""
}

func (r *Report) firstDivergence() (layer int, ok bool) {
	for _, layer := range slices.Sorted(maps.Keys(r.layers)) {
		if r.tolerance.forHidden().exceeded(r.layers[layer]) != "" {
			return layer, true
		}
	}
	return 0, false
}
