package compare

import (
	"fmt"
	"io"
	"math"
	"slices"

	"tacho/bench/internal/results"
	"tacho/bench/internal/stats"
)

// A gate is --fail-above, and what its verdict has to own up to.
type gate struct {
	limit             float64 // percent
	changes           []change
	unmatched, flawed int // cases
	lone              int // tools that only one side has
	simulated         bool
}

// exceeds reports whether a time rose, or a rate fell, by more than the limit. A change of exactly
// the limit does not fail by a rounding error.
func (g gate) exceeds(c change, before, after float64) bool {
	return after > before && math.Abs(c.percent(before, after)) > g.limit+1e-9
}

// excuses reports whether the samples put a rise down to noise. One outlier can
// blind the U test, so the quartiles must be within the limit too.
func (g gate) excuses(c change) bool {
	return c.tested() && !c.significant() && !g.exceeds(c, stats.Quantile(c.before.Samples, 0.75), stats.Quantile(c.after.Samples, 0.25))
}

func (g gate) judge(w io.Writer) error {
	var failed, excused []change
	for _, c := range g.changes {
		switch {
		case !g.exceeds(c, c.before.Latency, c.after.Latency):
		case g.excuses(c):
			excused = append(excused, c)
		default:
			failed = append(failed, c)
		}
	}
	list(w, fmt.Sprintf("Above %g%%, but within the noise of their samples", g.limit), excused)
	list(w, fmt.Sprintf("Above %g%%", g.limit), failed)

	worsened := "rose"
	if slices.ContainsFunc(g.changes, change.isRate) {
		worsened = "got worse"
	}
	verdict := fmt.Sprintf("%d of %s %s by more than %g%%", len(failed), results.Count(len(g.changes), "timing"), worsened, g.limit)
	if len(excused) > 0 {
		verdict += fmt.Sprintf(", not counting %d within noise", len(excused))
	}
	if slices.ContainsFunc(g.changes, func(c change) bool { return !c.tested() }) {
		verdict += "; with too few samples the medians alone decide"
	}
	if g.unmatched > 0 {
		verdict += "; " + results.Count(g.unmatched, "case") + " could not be compared in full"
	}
	if g.lone > 0 {
		verdict += "; the rows of " + results.Count(g.lone, "tool") + " could not be compared"
	}
	if g.flawed > 0 {
		verdict += "; " + results.Count(g.flawed, "incomplete case") + " cannot pass"
	}
	if g.simulated {
		verdict += "; simulated times are no GPU figure"
	}
	if len(failed)+g.flawed == 0 {
		fmt.Fprintf(w, "\nPASS: %s.\n", verdict)
		return nil
	}
	fmt.Fprintf(w, "\nFAIL: %s.\n", verdict)
	if len(failed) == 0 {
		return fmt.Errorf("--fail-above does not pass %s, cut short or with failed requests; run again into a new file", results.Count(g.flawed, "incomplete case"))
	}
	return fmt.Errorf("%s %s by more than --fail-above %g", results.Count(len(failed), "timing"), worsened, g.limit)
}

func list(w io.Writer, title string, changes []change) {
	if len(changes) > 0 {
		fmt.Fprintf(w, "\n%s:\n\n", title)
	}
	for _, c := range changes {
		where := c.shape.String()
		if c.tool == results.BenchServer { // whose cases have the names of bench's
			where += " through the server"
		}
		fmt.Fprintf(w, "- %v of %s: %v\n", c.stage, where, c)
	}
}
