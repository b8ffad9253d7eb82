package op

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"

	"tacho/bench/internal/stats"
	"tacho/bench/internal/table"
	"tacho/kernels"
)

const simulatedLabel = "from the simulator, no GPU figure"

// A report holds timings, and the ceilings that they are set against.
type report struct {
	dev     kernels.Device
	timings []*timing
	noCold  map[string][]string // the ops without a cold figure, by the reason

	bandwidth float64
	flops     map[kernels.DType]float64
}

func (r *report) add(timings []*timing, whyNoCold string) error {
	r.timings = append(r.timings, timings...)
	s := timings[0].subject
	if whyNoCold != "" && !slices.Contains(r.noCold[whyNoCold], s.Def.Name) {
		r.noCold[whyNoCold] = append(r.noCold[whyNoCold], s.Def.Name)
	}
	gauge, ok := r.dev.(kernels.PeakMeasurer)
	multiplies := s.Cost(s.batch).FLOPs > 0
	for _, t := range timings {
		// Other work on the machine may have held a ceiling down, so one that is passed is measured again.
		for range 3 {
			if measured := r.bandwidth > 0 && (r.flops[t.multiplies] > 0 || !multiplies); !ok || measured && !r.pastCeiling(t) {
				break
			}
			c, err := gauge.Ceilings(t.multiplies)
			if err != nil {
				return fmt.Errorf("measure the ceilings: %w", err)
			}
			if r.bandwidth = max(r.bandwidth, c.Bytes); multiplies {
				r.flops[t.multiplies] = max(r.flops[t.multiplies], c.FLOPs)
			}
		}
	}
	return nil
}

func (r *report) describeCeilings() string {
	if r.bandwidth == 0 {
		return "this device cannot measure its ceilings"
	}
	rates := []string{fmt.Sprintf("%.4g GB/s read", r.bandwidth/1e9)}
	for _, t := range slices.Sorted(maps.Keys(r.flops)) {
		rates = append(rates, fmt.Sprintf("%.3g TFLOP/s math in %v", r.flops[t]/1e12, t))
	}
	return "ceilings: " + strings.Join(rates, ", ")
}

// share returns the part of a time that the ceilings account for, and which one does.
// The memory does not bound a warm op, so one that needs little arithmetic has neither.
func (r *report) share(t *timing, seconds float64) (share float64, of string) {
	op := t.Op
	op.Saves = t.saves
	floor, memoryBound := kernels.Ceilings{Bytes: r.bandwidth, FLOPs: cmp.Or(r.flops[t.multiplies], math.Inf(1))}.Floor(op.Cost(t.batch))
	switch {
	case r.bandwidth == 0 || memoryBound && !t.cold:
		return 0, ""
	case memoryBound:
		return floor / seconds, "read"
	}
	return floor / seconds, "math"
}

func (r *report) pastCeiling(t *timing) bool {
	share, _ := r.share(t, stats.Median(t.seconds))
	return share > 1
}

func (t *timing) cache() string { return map[bool]string{false: "warm", true: "cold"}[t.cold] }

// rates returns GB/s and TFLOP/s.
func (t *timing) rates(seconds float64) (float64, float64) {
	cost := t.Cost(t.batch)
	return float64(cost.Bytes) / seconds / 1e9, float64(cost.FLOPs) / seconds / 1e12
}

func (r *report) warn(w io.Writer) {
	for _, t := range r.timings {
		if share, of := r.share(t, stats.Median(t.seconds)); share > 1 {
			fmt.Fprintf(w, "warning: %v (variant %s, %s) reaches %.0f%% of the %s ceiling; "+
				"it skips work, which `tacho op check` would show, or the machine's speed changed\n", t.subject, t.variant, t.cache(), 100*share, of)
		}
	}
}

func (r *report) printTables(w io.Writer, samples int, graph bool) {
	info, unit := r.dev.Info(), "µs"
	fmt.Fprintf(w, "%s (%s): medians of %d samples%s; cold ops rotate through %d times the cache of %s\n",
		info.Name, info.Hardware, samples, map[bool]string{true: ", in graphs"}[graph], coldCaches, humanize.IBytes(uint64(info.CacheBytes)))
	if info.Simulated {
		unit = "simulated\nµs"
		fmt.Fprintf(w, "every time and rate is %s\n", simulatedLabel)
	}
	fmt.Fprintln(w, r.describeCeilings())
	var rows [][]any
	for i, t := range r.timings {
		rows = append(rows, r.row(t, i == 0 || r.timings[i-1].subject != t.subject))
		if i+1 == len(r.timings) || r.timings[i+1].title != t.title {
			fmt.Fprintf(w, "\n%s\n", t.title)
			table.Print(w, []any{"op", "shape", "calls", "variant", "cache", unit, "spread", "GB/s", "TFLOP/s", "ceiling"}, rows)
			rows = nil
		}
	}
	for _, why := range slices.Sorted(maps.Keys(r.noCold)) {
		fmt.Fprintf(w, "\nno cold figure where %s: %s\n", why, strings.Join(r.noCold[why], ", "))
	}
}

func (r *report) row(t *timing, first bool) []any {
	seconds := stats.Median(t.seconds)
	gb, tflop := t.rates(seconds)
	row := []any{"", "", "", t.variant, t.cache(), fmt.Sprintf("%.2f", seconds*1e6), "-", fmt.Sprintf("%.1f", gb), "-", "-"}
	if first {
		row[0], row[1], row[2] = t.Def.Name, t.shape(), t.calls
	}
	if len(t.seconds) > 1 {
		row[6] = fmt.Sprintf("%.0f%%", 100*stats.Spread(t.seconds))
	}
	if tflop > 0 {
		row[8] = fmt.Sprintf("%.3f", tflop)
	}
	if share, of := r.share(t, seconds); of != "" {
		row[9] = fmt.Sprintf("%s%.0f%% of %s", map[bool]string{true: "PAST IT: "}[share > 1], 100*share, of)
	}
	return row
}

func (r *report) printGo(w io.Writer, setup []string, graph bool) error {
	info := r.dev.Info()
	device := info.Name
	setup = append(slices.Clone(setup), "hardware: "+info.Hardware, fmt.Sprint("threads: ", info.Threads), fmt.Sprint("graphs: ", graph))
	if info.Simulated {
		device, setup = device+"-simulator", append(setup, "times: "+simulatedLabel)
	}
	for _, line := range setup {
		fmt.Fprintln(w, line)
	}
	// benchstat splits results by lines of "key: value", so what varies from run to run is a comment.
	fmt.Fprintln(w, "#", r.describeCeilings())
	if monitored, ok := r.dev.(kernels.Monitored); ok {
		if reading, err := monitored.Reading(); err == nil { // the times hold without it
			fmt.Fprintf(w, "# afterwards: %+v\n", reading)
		}
	}
	fmt.Fprintln(w, "Unit GB/s better=higher\nUnit TFLOP/s better=higher\nUnit of-ceiling better=higher")
	for _, t := range r.timings {
		for _, seconds := range t.seconds {
			gb, tflop := t.rates(seconds)
			line := fmt.Sprintf("%s\t%d\t%.1f ns/op\t%.4g GB/s", t.goName(device), t.repeats, seconds*1e9, gb)
			if tflop > 0 {
				line += fmt.Sprintf("\t%.4g TFLOP/s", tflop)
			}
			if share, of := r.share(t, seconds); of != "" {
				line += fmt.Sprintf("\t%.4g of-ceiling", share)
			}
			if _, err := fmt.Fprintln(w, line); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *timing) goName(device string) string {
	words := strings.Split(t.Def.Name, "_")
	for i, word := range words {
		words[i] = strings.ToUpper(word[:1]) + word[1:]
	}
	variant := strings.Map(func(c rune) rune {
		if c == '/' || unicode.IsSpace(c) {
			return '_'
		}
		return c
	}, t.variant)
	return fmt.Sprintf("Benchmark%s/device=%s/stage=%s/%s/cache=%s/variant=%s",
		strings.Join(words, ""), device, t.stage, strings.ReplaceAll(t.shape(), " ", "/"), t.cache(), variant)
}
