package check

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"tacho/bench/internal/snapshot"
	"tacho/engine"
	"tacho/scheduler"
)

// A token is one position of one sequence.
type token struct{ seq, position int }

func (t token) String() string { return fmt.Sprintf("sequence %d, position %d", t.seq, t.position) }

// An outlier is a row whose error stands out: the largest of its stage or, with experts, past the bound on single rows.
type outlier struct {
	token
	rowError float64
}

// A tie is how near a router came to another choice, as [snapshot.Snapshot.Margins] has it.
type tie struct {
	layer  int
	margin float64
}

// noteRoute keeps the margins of an op, if it is a route.
func (s *search) noteRoute(op *snapshot.Snapshot) {
	var rows []tie
	for _, margin := range op.Margins() {
		rows = append(rows, tie{op.Layer, margin})
	}
	if rows != nil {
		s.margins = append(s.margins, rows)
	}
}

// noteTies gives each token of the step that has ended the nearest of its ties.
func (s *search) noteTies(work []scheduler.Work, running []*scheduler.Seq) {
	for _, rows := range s.margins {
		for _, w := range work {
			for i, t := range rows[:w.N] {
				at := token{slices.Index(running, w.Seq), w.Start + i}
				if old, ok := s.ties[at]; !ok || t.margin < old.margin {
					s.ties[at] = t
				}
			}
			rows = rows[w.N:]
		}
	}
}

// HasOutliers reports whether a model with experts has rows past the bound on single
// rows. In 16 bits they are no failure, unless [Report.Explain] finds a fault behind them.
func (r *Report) HasOutliers() bool { return len(r.outliers) > 0 }

// Explain tells experts that rounding has flipped from a fault, and prints which
// it saw. It is [Locate], and returns the fault that it finds. If exact is not nil,
// it is asked for a run free of rounding, to test the weights against the reference.
func (r *Report) Explain(ctx context.Context, e *engine.Engine, seqs []Sequence, cut int, saveTo string, exact func() *Report, w io.Writer) (fault string, err error) {
	worst := slices.MaxFunc(r.outliers, func(a, b outlier) int { return cmp.Compare(a.rowError, b.rowError) })
	fmt.Fprintf(w, "experts: rows past %.3g: %d; the worst has an error of %.3g, at %v\n", r.tolerance.row, len(r.outliers), worst.rowError, worst.token)
	s, err := runSearch(ctx, e, e.Budget.Options, seqs, cut, 0)
	if err != nil {
		return "", err
	}
	if s.bad != nil {
		fmt.Fprintln(w, "experts: this is a fault, not a near-tie in a router")
		s.printBad(w, e, saveTo)
		return s.name() + " differs from float64", nil
	}
	fmt.Fprintf(w, "no op is at fault: %v\n", s)
	if exact != nil {
		if other := exact(); other != nil && other.HasOutliers() {
			first := other.outliers[0]
			fmt.Fprintln(w, "experts: this is a fault, not a near-tie in a router; suspect the weights, the config or the reference")
			return fmt.Sprintf("ref in float64 is off too, by %.3g at %v", first.rowError, first.token), nil
		}
	}
	if r.printTies(w, s.ties, worst); r.Failure() != "" {
		s.printRest(w)
	}
	return "", nil
}

func (r *Report) printTies(w io.Writer, ties map[token]tie, worst outlier) {
	near := func(t token) bool {
		closest, ok := ties[t]
		return ok && closest.margin < r.tolerance.forHidden().row
	}
	own, inherited := 0, 0
	for _, o := range r.outliers {
		earlier := o.token
		for earlier.position >= 0 && !near(earlier) {
			earlier.position--
		}
		if earlier == o.token {
			own++
		} else if earlier.position >= 0 {
			inherited++
		}
	}
	if own+inherited > 0 {
		fmt.Fprintf(w, "experts: a near-tie in a router, which rounding can flip, is at %d of those rows, and before %d more in their sequences\n", own, inherited)
	}
	if near(worst.token) {
		t := ties[worst.token]
		fmt.Fprintf(w, "experts: in the worst row the last expert of layer %d leads the next by %.2g of the size of the router's logits\n", t.layer, t.margin)
	}
	if rest := len(r.outliers) - own - inherited; rest > 0 {
		fmt.Fprintf(w, "experts: no near-tie explains %d of those rows\n", rest)
	}
}
