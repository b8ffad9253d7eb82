package compare

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"tacho/bench/internal/stats"
	"tacho/bench/results"
	"tacho/internal/option"
)

// A gate is --fail-above. It fails on whatever it could not compare.
type gate struct {
	limit     float64 // percent
	changes   []change
	obstacles []string
}

func (g *gate) refuse(holds bool, obstacle string) {
	if holds && !slices.Contains(g.obstacles, obstacle) {
		g.obstacles = append(g.obstacles, obstacle)
	}
}

// These settings say what work was timed, and on what. Any other may be the change that is being tested.
var (
	modelKeys = []string{"model", "model_overrides", "server.model_path"}
	workKeys  = []string{"device", "device_name", "gpu.name", "synthetic_kv", "profiler_attached", "input_tokens", "expert_routing", "requests", "one_rank"}
	// A row lacks these where the whole model took a token at a time.
	partKeys = []string{"kept_layers", "speculative_num_draft_tokens"}
)

// takeIn adds what keeps two runs from being compared.
func (g *gate) takeIn(m match, pairs []pair) {
	flawed := len(m.before.Flawed()) + len(m.after.Flawed())
	g.refuse(flawed > 0, results.Count(flawed, "incomplete case")+" cannot pass")
	g.refuse(m.before.Simulated() || m.after.Simulated(), "simulated times are no GPU figure")
	for _, p := range pairs {
		keys := slices.Concat(modelKeys, workKeys)
		if p.before.Setting("model_digest") != "" && p.after.Setting("model_digest") != "" { // one model may lie in two folders
			keys = append(slices.Clone(workKeys), "model_digest")
		}
		always := partKeys
		if p.before.Setting("one_rank") != "" { // whose work is its share
			always = append(slices.Clone(partKeys), "tp_size", "ep_size")
		}
		for _, key := range slices.Concat(keys, always) {
			before, after := p.before.Setting(key), p.after.Setting(key)
			// Other tools' rows lack most keys, but a switch is absent when it is off.
			known := before != "" && after != "" || before == "true" || after == "true" || slices.Contains(always, key) ||
				key == "model_overrides" && p.before.Setting("model") != "" && p.after.Setting("model") != ""
			g.refuse(known && before != after, "the runs differ in "+code(key))
		}
	}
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
	for _, c := range g.changes {
		g.refuse(c.machineMoved(), "the machine's speed changed between the runs")
	}
	verdict = strings.Join(append([]string{verdict}, g.obstacles...), "; ")
	if len(failed)+len(g.obstacles) == 0 {
		fmt.Fprintf(w, "\nPASS: %s.\n", verdict)
		return nil
	}
	fmt.Fprintf(w, "\nFAIL: %s.\n", verdict)
	if len(failed) == 0 {
		return option.Errorf("{FailAbove} passes only what it can compare: %s", strings.Join(g.obstacles, "; "))
	}
	return option.Errorf("%s %s by more than {FailAbove} %g", results.Count(len(failed), "timing"), worsened, g.limit)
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
