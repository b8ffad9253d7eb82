package bench

import (
	"strings"
	"testing"

	"tacho/bench/internal/jsonl"
	"tacho/bench/results"
	"tacho/kernels"
)

func TestAShareAboveTheCeilingIsMarkedAndExplained(t *testing.T) {
	c := &ceilings{Ceilings: kernels.Ceilings{Bytes: 1e9, FLOPs: 1e9}, attention: 1e9}
	for seconds, want := range map[jsonl.Float]string{2: "  50%", 0.5: "(!) 200%"} {
		var ops, summary strings.Builder
		(&roofline{Latency: 4, Traced: 4, Ops: []opTime{{Op: "add", Time: seconds, Bytes: 1e9}}}).print(&ops, "a step", c, false)
		ran := &census{decode: stage{steps: 1, cost: work{Cost: kernels.Cost{Bytes: 1e9}}}}
		printSummary(&summary, []row{{MedianDecodeLatency: seconds, decodeKeys: &decodeKeys{}, ran: ran, ceilings: c}})
		wantAll(t, ops.String(), want+" of read")
		wantAll(t, summary.String(), want+"\n")
		for _, text := range []string{ops.String(), summary.String()} {
			if strings.Contains(text, results.AboveRoofNote) != (seconds < 1) {
				t.Errorf("at %g s it prints\n%s", seconds, text)
			}
		}
	}
}
