package engine_test

import (
	"slices"
	"testing"
	"time"

	"tacho/engine"
	"tacho/engine/checkpoint"
)

// BenchmarkTracing gives what tracing costs, as a percentage of a decode step of SmolLM2-135M.
//
// Switched off, it is some branches that cannot be timed alone. So they are bounded by the whole step of a
// hollow model, which has the same ops and so the same branches, and next to no arithmetic.
func BenchmarkTracing(b *testing.B) {
	const hollow = `{"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 16, "vocab_size": 16}`
	dev := device(b, "cpu")
	open := func(overrides string, o engine.Options) *engine.Engine {
		ckpt, err := checkpoint.Open(b.Context(), "HuggingFaceTB/SmolLM2-135M", checkpoint.Options{Dummy: true, Overrides: overrides})
		must(b, err)
		o.MaxTokens = 64
		return loadOn(b, dev, ckpt, o)
	}
	engines := []*engine.Engine{open("", engine.Options{}), open(hollow, engine.Options{Threads: 1}), open(hollow, engine.Options{Threads: 1, TimeOps: true})}
	steps := make([][]time.Duration, len(engines))
	for b.Loop() {
		for i, e := range engines {
			_, err := e.Add(engine.Request{Prompt: []int32{1}, NewTokens: 8})
			for must(b, err); !e.Idle(); {
				start := time.Now()
				must(b, e.Step())
				steps[i] = append(steps[i], time.Since(start))
			}
		}
	}
	median := func(i int) float64 { return float64(slices.Sorted(slices.Values(steps[i]))[len(steps[i])/2]) }
	b.ReportMetric(100*median(1)/median(0), "%-off-at-most")
	b.ReportMetric(100*(median(2)-median(1))/median(0), "%-more-when-on")
}
