//go:build cuda

package cuda

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"tacho/engine"
	"tacho/kernels"
)

// on names a benchmark's device.
func on(d *device) string {
	return "device=" + strings.ReplaceAll(d.info.Hardware, " ", "-")
}

func BenchmarkCeilings(b *testing.B) {
	d := open(b, Options{})
	b.Run(on(d), func(b *testing.B) {
		c, err := d.Ceilings(kernels.BF16)
		must(b, err)
		b.ReportMetric(c.Bytes/1e9, "GB/s")
		b.ReportMetric(c.FLOPs/1e12, "TFLOP/s")
	})
}

// BenchmarkOps gives each op's mean time within a model, by events between
// kernels that do not overlap. The events add a few microseconds to each.
func BenchmarkOps(b *testing.B) {
	for _, id := range []string{"meta-llama/Llama-3.2-1B", "meta-llama/Llama-3.1-8B"} {
		b.Run("model="+id[strings.Index(id, "/")+1:], func(b *testing.B) {
			d := open(b, Options{})
			e := load(b, d, id, scaled(d, "", tiny), engine.Options{TimeOps: true, MaxTokens: 1 << 17})
			for _, batch := range []int{1, 8, 64} {
				b.Run(fmt.Sprint(on(d), "/batch=", batch), func(b *testing.B) { timeOps(b, e, batch, scaled(d, 1024, 2)) })
			}
		})
	}
}

func timeOps(b *testing.B, e *engine.Engine, batch, inputLen int) {
	spent, count := map[string]time.Duration{}, map[string]int{}
	pass := func() {
		for _, s := range sequences(0, slices.Repeat([]int{inputLen}, batch)...) {
			_, err := e.Add(engine.Request{Prompt: s.Tokens, NewTokens: 4})
			must(b, err)
		}
		for !e.Idle() {
			must(b, e.Step())
			step := e.LastStep()
			for _, span := range step.Spans {
				name := fmt.Sprintf("µs/%s:%s:rows=%d", span.Op.Def.Name, span.Op.Variant, step.Rows)
				if dims := span.Op.Dims(); dims["k"] > 0 {
					name += fmt.Sprintf(":w=%dx%d", dims["n"], dims["k"])
				}
				spent[name] += span.Time
				count[name]++
			}
		}
	}
	pass()
	clear(spent)
	clear(count)
	for b.Loop() {
		pass()
	}
	for name, total := range spent {
		b.ReportMetric(1e6*total.Seconds()/float64(count[name]), name)
	}
}
