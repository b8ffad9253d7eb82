package engine_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"tacho/engine"
	"tacho/engine/checkpoint"
)

// BenchmarkTwoRanks gives the throughput of two CPU ranks as a percentage of one rank's on the same
// cores. The two take turns, and the figure is the median over those pairs. The goal is 85.
//
//	go test ./engine -run - -bench TwoRanks -benchtime 9x
func BenchmarkTwoRanks(b *testing.B) {
	const depth, steps = 512, 8
	for _, name := range []string{"Qwen/Qwen3-0.6B", "meta-llama/Llama-3.2-1B"} {
		b.Run(name, func(b *testing.B) {
			ckpt, err := checkpoint.Open(b.Context(), name, checkpoint.Options{Dummy: true})
			must(b, err)
			o := engine.Options{MaxSeqs: 8, MaxTokens: 8 * (depth + steps + 1)}
			both := [2]*engine.Engine{load(b, "cpu", ckpt, o), loadOn(b, group(b, "cpu", 2), ckpt, o)}
			b.Run("prefill", func(b *testing.B) { timeInTurn(b, both, engine.Request{Prompt: tokens(1, depth), NewTokens: 1}) })
			for _, batch := range []int{1, 8} {
				b.Run(fmt.Sprint("decode=", batch), func(b *testing.B) {
					for _, e := range both {
						must(b, e.FillCache(slices.Repeat([]int{depth + steps + 1}, batch)...))
					}
					r := engine.Request{Prompt: tokens(1, depth), NewTokens: steps + 1, Forced: []int32{1}, Prefilled: true}
					timeInTurn(b, both, slices.Repeat([]engine.Request{r}, batch)...)
				})
			}
		})
	}
}

func timeInTurn(b *testing.B, both [2]*engine.Engine, requests ...engine.Request) {
	for _, e := range both {
		generate(b, e, requests...)
	}
	var shares []float64
	for b.Loop() {
		var took [2]time.Duration
		for _, side := range [...]int{len(shares) % 2, 1 - len(shares)%2} {
			start := time.Now()
			generate(b, both[side], requests...)
			took[side] = time.Since(start)
		}
		shares = append(shares, 100*took[0].Seconds()/took[1].Seconds())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(slices.Sorted(slices.Values(shares))[len(shares)/2], "%-of-one-rank")
}
