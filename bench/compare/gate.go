package compare

import (
	"fmt"
	"io"
	"slices"

	"tacho/bench/internal/results"
	"tacho/bench/internal/stats"
)

// A gate is --fail-above, and what its verdict has to own up to.
type gate struct {
	limit     float64 // percent
	unmatched int
	simulated bool
}

// exceeds keeps a rise of exactly the limit from failing by a rounding error.
func (g gate) exceeds(before, after float64) bool { return 100*(after/before-1) > g.limit+1e-9 }

// excuses reports whether the samples put a rise down to noise. One outlier can
// blind the U test, so the quartiles must be within the limit too.
func (g gate) excuses(c change) bool {
	return c.tested() && !c.significant() && !g.exceeds(stats.Quantile(c.before.Samples, 0.75), stats.Quantile(c.after.Samples, 0.25))
}

func (g gate) judge(w io.Writer, changes []change) error {
	var failed, excused []change
	for _, c := range changes {
		switch {
		case !g.exceeds(c.before.Latency, c.after.Latency):
		case g.excuses(c):
			excused = append(excused, c)
		default:
			failed = append(failed, c)
		}
	}
	list(w, fmt.Sprintf("Above %g%%, but within the noise of their samples", g.limit), excused)
	list(w, fmt.Sprintf("Above %g%%", g.limit), failed)

	verdict := fmt.Sprintf("%d of %s rose by more than %g%%", len(failed), results.Count(len(changes), "timing"), g.limit)
	if len(excused) > 0 {
		verdict += fmt.Sprintf(", not counting %d within noise", len(excused))
	}
	if slices.ContainsFunc(changes, func(c change) bool { return !c.tested() }) {
		verdict += "; with too few samples the medians alone decide"
	}
	if g.unmatched > 0 {
		verdict += "; " + results.Count(g.unmatched, "case") + " could not be compared in full"
	}
	if g.simulated {
		verdict += "; simulated times are no GPU figure"
	}
	if len(failed) == 0 {
		fmt.Fprintf(w, "\nPASS: %s.\n", verdict)
		return nil
	}
	fmt.Fprintf(w, "\nFAIL: %s.\n", verdict)
	return fmt.Errorf("%s rose by more than --fail-above %g", results.Count(len(failed), "timing"), g.limit)
}

func list(w io.Writer, title string, changes []change) {
	if len(changes) > 0 {
		fmt.Fprintf(w, "\n%s:\n\n", title)
	}
	for _, c := range changes {
		fmt.Fprintf(w, "- %v of %v: %+.1f%%\n", c.stage, c.shape, c.percent())
	}
}
