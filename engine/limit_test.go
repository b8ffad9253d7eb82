package engine_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/kernels"
)

// BenchmarkLimit gives a step's speed as a percentage of the read bandwidth or the multiply-add rate, whichever
// binds. On a shared machine those move from second to second, so each step is set against a measurement just before it:
// the best of its short trials, which no work sustains there, and the median one.
//
//	go test ./engine -run - -bench Limit -benchtime 9x
func BenchmarkLimit(b *testing.B) {
	for _, m := range [][2]string{
		{"HuggingFaceTB/SmolLM2-135M"}, {"Qwen/Qwen3-0.6B"}, {"meta-llama/Llama-3.2-1B"}, {"Qwen/Qwen3-30B-A3B", `{"num_hidden_layers": 4}`},
	} {
		b.Run(m[0], func(b *testing.B) {
			ckpt, err := checkpoint.Open(b.Context(), m[0], checkpoint.Options{Dummy: true, Overrides: m[1]})
			must(b, err)
			e := load(b, "cpu", ckpt, engine.Options{})
			b.Run("prefill", func(b *testing.B) { timeShare(b, e, 1, engine.Request{Prompt: tokens(1, 512), NewTokens: 1}) })
			for _, batch := range []int{1, 8} {
				b.Run(fmt.Sprint("decode=", batch), func(b *testing.B) {
					must(b, e.FillCache(slices.Repeat([]int{514}, batch)...))
					timeShare(b, e, batch, engine.Request{Prompt: tokens(1, 512), NewTokens: 2, Forced: []int32{1}, Prefilled: true})
				})
			}
		})
	}
}

// timeShare times the one step of a batch of requests.
func timeShare(b *testing.B, e *engine.Engine, batch int, r engine.Request) {
	shares := map[string][]float64{}
	for b.Loop() {
		ceilings, err := e.Runner.Device().(kernels.PeakMeasurer).Ceilings(kernels.F32)
		must(b, err)
		start := time.Now()
		generate(b, e, slices.Repeat([]engine.Request{r}, batch)...)
		took, cost := time.Since(start), e.Result.Trace().Cost()
		for unit, c := range map[string]kernels.Ceilings{"%-of-best": ceilings, "%-of-usual": ceilings.Usual()} {
			floor, _ := c.Floor(cost)
			shares[unit] = append(shares[unit], 100*floor/took.Seconds())
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, all := range shares {
		b.ReportMetric(slices.Sorted(slices.Values(all))[len(all)/2], unit)
	}
}
