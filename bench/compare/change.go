package compare

import (
	"fmt"
	"io"
	"slices"

	"golang.org/x/perf/benchmath"

	"tacho/bench/internal/results"
)

const (
	alpha = 0.05
	// minSamples is the fewest that give a median an interval at 1 - alpha.
	minSamples = 6
)

// A change is one time of one case, in both runs.
type change struct {
	shape         results.Shape
	stage         results.Stage
	before, after results.Timing
	p             float64 // of the U test, if there are enough samples
}

func changesOf(pairs []pair) (changes []change) {
	for stage := range results.Total + 1 {
		for _, p := range pairs {
			c := change{shape: p.before.Shape, stage: stage, before: p.before.Timings[stage], after: p.after.Timings[stage]}
			if c.before.Latency == 0 || c.after.Latency == 0 {
				continue
			}
			if c.tested() {
				c.p = benchmath.AssumeNothing.Compare(sample(c.before), sample(c.after)).P
			}
			changes = append(changes, c)
		}
	}
	return changes
}

func sample(t results.Timing) *benchmath.Sample {
	return benchmath.NewSample(slices.Clone(t.Samples), &benchmath.Thresholds{CompareAlpha: alpha})
}

func (c change) percent() float64 { return 100 * (c.after.Latency/c.before.Latency - 1) }

func (c change) tested() bool { return min(len(c.before.Samples), len(c.after.Samples)) >= minSamples }

func (c change) significant() bool { return c.tested() && c.p < alpha }

func (c change) verdict() string {
	switch {
	case !c.tested():
		return "too few samples"
	case !c.significant() || c.percent() == 0:
		return "no clear difference"
	case c.percent() > 0:
		return "**slower**"
	}
	return "**faster**"
}

func (c change) evidence() string {
	n := fmt.Sprint("n=", len(c.before.Samples))
	if len(c.after.Samples) != len(c.before.Samples) {
		n += fmt.Sprint("+", len(c.after.Samples))
	}
	switch {
	case !c.tested():
		return n
	case c.p < 0.001:
		return "p<0.001 " + n
	}
	return fmt.Sprintf("p=%.3f %s", c.p, n)
}

func milliseconds(t results.Timing) string {
	text := results.Figure(1e3 * t.Latency)
	if len(t.Samples) >= minSamples {
		text += " ±" + benchmath.AssumeNothing.Summary(sample(t), 1-alpha).PctRangeString()
	}
	return text
}

func printChanges(w io.Writer, changes []change, before, after side) {
	var rows [][]any
	for _, c := range changes {
		rows = append(rows, []any{
			c.stage.String(), c.shape.Batch, c.shape.Input, c.shape.Output,
			milliseconds(c.before), milliseconds(c.after), fmt.Sprintf("%+.1f%%", c.percent()), c.verdict(), c.evidence(),
		})
	}
	// The label is in the table, which may be pasted alone.
	heading := func(s side) string {
		if s.Simulated() {
			return s.name + " ms (simulated, no GPU figure)"
		}
		return s.name + " ms"
	}
	printTable(w, []any{"stage", "batch", "input", "output", heading(before), heading(after), "change", "verdict", "samples"}, rows, 2, 3, 4, 5, 6, 7)

	fmt.Fprintln(w, "\nTimes are medians, and decode is one step.")
	if slices.ContainsFunc(changes, change.tested) {
		fmt.Fprintf(w, "± is the median's 95%% interval. Faster and slower need p < %g in a Mann-Whitney U test.\n", alpha)
	}
	if slices.ContainsFunc(changes, func(c change) bool { return !c.tested() }) {
		fmt.Fprintf(w, "With fewer than %d samples a side, a change cannot be told from noise: use `tacho bench --repeat %[1]d`, or append more runs.\n", minSamples)
	}
}
