package bench

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/dustin/go-humanize"

	"tacho/bench/internal/jsonl"
	"tacho/bench/internal/table"
	"tacho/bench/results"
	"tacho/engine/trace"
	"tacho/kernels"
)

// A roofline is where the time of a stage goes: of the whole prefill, or of one decode step.
// It has the ops of the first rank.
type roofline struct {
	Latency jsonl.Float `json:"latency"` // untraced
	Traced  jsonl.Float `json:"traced_latency"`
	Gaps    jsonl.Float `json:"gaps"` // what the ops leave of that
	Ops     []opTime    `json:"ops"`
}

// An opTime adds up the calls of one variant at one shape.
type opTime struct {
	Op      string      `json:"op"`
	Variant string      `json:"variant"`
	Shape   string      `json:"shape"`
	Calls   int         `json:"calls"`
	Time    jsonl.Float `json:"time"`
	Bytes   int64       `json:"bytes"`
	FLOPs   int64       `json:"flops"`
	Saved   int64       `json:"flops_saved,omitzero"` // by the variant's method
	// Collective says that its bytes pass between ranks, which no ceiling of the device bounds.
	Collective bool `json:"collective,omitzero"`

	Ceiling jsonl.Float `json:"flop_per_s,omitzero"` // of the type that it multiplies

	multiplies kernels.DType
}

// A tracedRun is a stage's time with and without tracing, taken back to back.
type tracedRun struct {
	untraced, traced float64
	steps            [][]trace.Step // each rank by rank
}

// middle returns the half of the runs whose two times are in the most usual
// ratio. That leaves out those in which the machine stalled on one side.
func middle(runs []tracedRun) []tracedRun {
	sorted := slices.SortedFunc(slices.Values(runs), func(a, b tracedRun) int { return cmp.Compare(a.traced/a.untraced, b.traced/b.untraced) })
	cut := (len(runs) + 1) / 4
	return sorted[cut : len(runs)-cut]
}

// newRoofline takes the mean of the runs, since means add up as medians do not.
func newRoofline(runs []tracedRun) *roofline {
	r, n := &roofline{}, len(runs)
	rowOf := map[opTime]int{}
	for _, run := range runs {
		r.Latency += jsonl.Float(run.untraced / float64(n))
		r.Traced += jsonl.Float(run.traced / float64(n))
		for _, step := range trace.OfRank(run.steps, 0) {
			for _, span := range step.Spans {
				cost := span.Op.Cost(step.Batch)
				key := opTime{Op: span.Op.Def.Name, Variant: span.Op.Variant, Shape: span.Op.Shape(), Collective: span.Op.Def.Collective(), multiplies: multiplies(span.Op, cost)}
				if _, ok := rowOf[key]; !ok {
					rowOf[key], r.Ops = len(r.Ops), append(r.Ops, key)
				}
				row := &r.Ops[rowOf[key]]
				row.Calls, row.Bytes, row.FLOPs, row.Saved = row.Calls+1, row.Bytes+cost.Bytes, row.FLOPs+cost.FLOPs, row.Saved+cost.Saved
				row.Time += jsonl.Float(span.Time.Seconds() / float64(n))
			}
		}
	}
	r.Gaps = r.Traced
	for i := range r.Ops {
		row := &r.Ops[i]
		row.Calls, row.Bytes, row.FLOPs, row.Saved = row.Calls/n, row.Bytes/int64(n), row.FLOPs/int64(n), row.Saved/int64(n)
		r.Gaps -= row.Time
	}
	slices.SortStableFunc(r.Ops, func(a, b opTime) int { return cmp.Compare(b.Time, a.Time) })
	return r
}

// bound gives each op that multiplies its ceiling of math, if there are ceilings.
func (r *roofline) bound(c *ceilings) {
	if c == nil {
		return
	}
	for i, op := range r.Ops {
		if op.multiplies != 0 {
			r.Ops[i].Ceiling = jsonl.Float(c.rate(op.multiplies))
		}
	}
}

// print writes the table. Without ceilings it has no shares of them.
func (r *roofline) print(w io.Writer, title string, c *ceilings, simulated bool) {
	aboveRoof := false
	line := func(cells []any, seconds jsonl.Float, cost work, linked bool) []any {
		cells = append(cells, fmt.Sprintf("%.3f", 1e3*seconds), fmt.Sprintf("%.1f%%", 100*seconds/r.Traced))
		if cost == (work{}) || seconds == 0 {
			return cells
		}
		cells = append(cells, humanize.SIWithDigits(float64(cost.Bytes), 1, "B"), humanize.SIWithDigits(float64(cost.FLOPs), 1, ""),
			fmt.Sprintf("%.1f", jsonl.Float(cost.Bytes)/seconds/1e9), fmt.Sprintf("%.1f", jsonl.Float(cost.FLOPs)/seconds/1e9))
		if linked { // its time is that of the link, and of waiting for the slowest rank
			return append(cells, "link")
		}
		if c == nil {
			return append(cells, "-")
		}
		floor, memoryBound := c.floor(cost)
		share := floor / float64(seconds)
		aboveRoof = aboveRoof || share > 1
		return append(cells, results.Share(share, 0)+" of "+map[bool]string{true: "read", false: "math"}[memoryBound])
	}
	var rows [][]any
	var total work
	for _, op := range r.Ops {
		cost, cells := kernels.Cost{FLOPs: op.FLOPs, Bytes: op.Bytes, Saved: op.Saved}, []any{op.Op, op.Variant, op.Shape, op.Calls}
		if op.Collective {
			rows = append(rows, line(cells, op.Time, work{Cost: cost}, true))
			continue
		}
		own := workOf(op.multiplies, cost)
		rows, total = append(rows, line(cells, op.Time, own, false)), total.plus(own)
	}
	rows = append(rows, line([]any{"gaps", "", "host, copies and launches", ""}, r.Gaps, work{}, false), line([]any{"total", "", "", ""}, r.Traced, total, false))

	label := labelOf(simulated)
	fmt.Fprintf(w, "\nRoofline of %s%s\n", title, label)
	table.Print(w, []any{"op", "variant", "shape", "calls", "ms", "share", "bytes", "FLOPs", "GB/s", "GFLOP/s", "ceiling"}, rows)
	fmt.Fprintf(w, "Untraced it takes %.3f ms, so the tracing overhead is %+.1f%%.%s\n", 1e3*r.Latency, 100*(r.Traced/r.Latency-1), label)
	if c != nil {
		fmt.Fprintf(w, "The ceilings are %v.%s\n", c, label)
	}
	if aboveRoof {
		fmt.Fprintln(w, results.AboveRoofNote)
	}
	if slices.ContainsFunc(r.Ops, func(op opTime) bool { return op.Collective }) {
		fmt.Fprintln(w, "These are the ops and ceilings of one rank. A collective's time includes waiting for the others, and its bytes are not in the total.")
	}
	fmt.Fprintln(w)
}
