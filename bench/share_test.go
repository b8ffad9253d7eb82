package bench

import (
	"fmt"
	"path"
	"testing"

	"gonum.org/v1/gonum/floats"

	"tacho/bench/internal/benchtest"
	"tacho/bench/internal/stats"
	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/kernels"
	"tacho/kernels/cpu"
)

// BenchmarkShareOfTheLimit gives the median of a decode step's floor over its time. A shared machine's bandwidth
// moves from moment to moment, so each pass of three steps is held to the ceilings of just before it: to their
// best trial as "share", and to their median one as "usual-share".
func BenchmarkShareOfTheLimit(b *testing.B) {
	for _, m := range []struct {
		id    string
		ranks int
	}{
		{"Qwen/Qwen3.5-27B", 1},
		{"Qwen/Qwen3.5-35B-A3B", 1},
		{"openai/gpt-oss-20b", 1},
		{"deepseek-ai/DeepSeek-V3", 8},
		{"deepseek-ai/DeepSeek-V3.2", 8},
		{"zai-org/GLM-5.2", 8},
		{"deepseek-ai/DeepSeek-V4-Flash", 8},
	} {
		b.Run("model="+path.Base(m.id), func(b *testing.B) {
			ckpt, err := checkpoint.Open(b.Context(), m.id, checkpoint.Options{Dummy: true, KeepLayers: 4, Routing: kernels.UniformRouting})
			benchtest.Must(b, err)
			e, err := engine.Open(b.Context(), benchtest.Open(b, cpu.Open, cpu.Options{}), ckpt, engine.Options{OneOf: m.ranks, ExpertRanks: m.ranks, MaxSeqs: 8})
			benchtest.Must(b, err)
			defer e.Close()
			s := &Sweep{BatchSizes: []int{1, 8}, InputLens: []int{4096}, OutputLens: []int{4}, SyntheticKV: true}
			for _, c := range s.batches() {
				b.Run(fmt.Sprint("batch=", c.size()), func(b *testing.B) { measureShare(b, e, s, c) })
			}
		})
	}
}

func measureShare(b *testing.B, e *engine.Engine, s *Sweep, c batch) {
	benchtest.Must(b, c.prepare(e))
	requests, ran := s.requests(c, e.Config.Vocab, 0), &census{}
	_, err := measure(b.Context(), e, requests, ran, nil)
	benchtest.Must(b, err)
	var shares, usualShares, reads, usualReads, steps []float64
	for b.Loop() {
		now, err := gauge(e, nil)
		benchtest.Must(b, err)
		pass, err := measure(b.Context(), e, requests, nil, nil)
		benchtest.Must(b, err)
		floor, _ := now.floor(ran.decode.cost)
		usualFloor, _ := now.usual().floor(ran.decode.cost)
		took := floats.Sum(pass.decode)
		shares, usualShares = append(shares, floor/took), append(usualShares, usualFloor/took)
		reads, usualReads = append(reads, now.Bytes), append(usualReads, now.UsualBytes)
		steps = append(steps, pass.decode...)
	}
	b.ReportMetric(1e9*stats.Median(steps), "ns/op")
	b.ReportMetric(100*stats.Median(shares), "%share")
	b.ReportMetric(stats.Median(reads)/1e9, "best-GB/s")
	b.ReportMetric(100*stats.Median(usualShares), "%usual-share")
	b.ReportMetric(stats.Median(usualReads)/1e9, "usual-GB/s")
}

// usual has the median trial's bandwidth, and still the best one's math.
func (c ceilings) usual() *ceilings {
	c.Bytes = c.UsualBytes
	return &c
}
