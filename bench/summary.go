package bench

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"tacho/bench/internal/jsonl"
	"tacho/bench/internal/table"
	"tacho/bench/results"
)

func printSummary(w io.Writer, rows []row) {
	if len(rows) == 0 {
		return
	}
	fixed := func(digits int, v jsonl.Float) string { return fmt.Sprintf("%.*f", digits, v) }
	percent := func(v *jsonl.Float) string {
		if v == nil {
			return "-"
		}
		return fixed(1, 100**v) + "%"
	}
	aboveRoof := false
	ofLimit := func(floor, latency jsonl.Float) string {
		if floor == 0 {
			return "-"
		}
		aboveRoof = aboveRoof || floor > latency
		return results.Share(float64(floor/latency), 0)
	}
	pipelined := slices.ContainsFunc(rows, func(r row) bool { return r.decodeKeys != nil && r.MedianPipelinedLatency > 0 })
	var cells [][]any
	for _, r := range rows {
		r.bound(rows[len(rows)-1].ceilings) // the best, and those that the heading gives
		prefill, decode := slices.Repeat([]any{"-"}, 5), slices.Repeat([]any{"-"}, 6)
		if r.prefillKeys != nil {
			prefill = []any{
				fixed(2, 1e3*r.PrefillLatency), percent(r.PrefillSpread), fixed(1, r.PrefillThroughput),
				fixed(1, r.PrefillFLOPPerS/1e9), ofLimit(r.PrefillFloor, r.PrefillLatency),
			}
		}
		if r.decodeKeys != nil {
			decode = []any{
				fixed(3, 1e3*r.MedianDecodeLatency), percent(r.DecodeSpread), fixed(3, 1e3*r.MaxDecodeLatency),
				fixed(1, r.MedianDecodeThroughput), fixed(1, r.DecodeGBPerS), ofLimit(r.DecodeFloor, r.MedianDecodeLatency),
			}
		}
		if pipelined && r.decodeKeys != nil && r.MedianPipelinedLatency > 0 {
			decode = append(decode, fixed(3, 1e3*r.MedianPipelinedLatency))
		} else if pipelined {
			decode = append(decode, "-")
		}
		cells = append(cells, slices.Concat([]any{r.BatchSize, r.InputLen, r.OutputLen}, prefill, decode))
	}
	r := rows[len(rows)-1]
	fmt.Fprintf(w, "\n%s, %s, on %s (%s); threads: %d, samples of each case: %d\n", r.Model, cmp.Or(r.Quantization, r.DType), r.Device, r.DeviceName, r.Threads, r.Repeat)
	if r.part != "" {
		fmt.Fprintf(w, "This run had only %s, so no figure is the whole model's.\n", r.part)
	}
	if r.DraftTokens > 0 {
		fmt.Fprintf(w, "A decode step verifies %d tokens of each sequence, and token/s counts them all as accepted.\n", r.DraftTokens)
	}
	if r.TPSize > 1 && !r.OneRank {
		fmt.Fprintf(w, "The model is on %d ranks. GFLOP/s, GB/s and the ceilings are those of one, and a floor leaves out the collectives.\n", r.TPSize)
	}
	if r.Simulated {
		fmt.Fprintln(w, "Every time and rate below is from the simulator, and says nothing of a GPU.")
	}
	if r.SyntheticKV {
		fmt.Fprintln(w, "The KV cache is synthetic: no prefill ran.")
	}
	if r.ceilings != nil {
		fmt.Fprintf(w, "A floor is the least time that the ceilings allow: %v.\n%s", r.ceilings, r.ceilings.caveat())
	}
	heads := []any{
		"\nbatch", "\ninput", "\noutput", "prefill\nms", "\nspread", "\ntoken/s", "\nGFLOP/s", "floor\n/ time",
		"decode\nms", "\nspread", "\nslowest", "\ntoken/s", "\nGB/s", "floor\n/ time",
	}
	if pipelined {
		heads = append(heads, "pipelined\nms")
	}
	table.Print(w, heads, cells)
	if aboveRoof {
		fmt.Fprintln(w, results.AboveRoofNote)
	}
}
