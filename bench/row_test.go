package bench

import (
	"strings"
	"testing"

	"tacho/bench/internal/jsonl"
	"tacho/engine"
	"tacho/kernels"
)

func line(t *testing.T, b batch, runs ...times) string {
	t.Helper()
	var samples []sample
	for _, run := range runs {
		samples = append(samples, sample{times: run, onDevice: run})
	}
	p := &census{prefill: stage{1, 200, false, work{Cost: kernels.Cost{FLOPs: 6e9, Bytes: 1e9}}, nil}, decode: stage{2, 2, false, work{Cost: kernels.Cost{FLOPs: 1e9, Bytes: 4e9}}, nil}}
	text, err := jsonl.Line((&Sweep{RunName: "demo"}).newRow(kernels.Info{}, engine.Budget{}, b, p, samples))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %s", text, part)
		}
	}
}

func TestARowStartsWithSGLangsKeys(t *testing.T) {
	wantAll(t, line(t, batch{[]int{100, 100}, 3, 0, false}, times{0.5, []float64{0.25, 0.25}}),
		`{"run_name": "demo", "batch_size": 2, "input_len": 100, "output_len": 3, "prefill_latency": 0.5, "prefill_throughput": 400.0, `+
			`"median_decode_latency": 0.25, "median_decode_throughput": 8.0, "total_latency": 1.0, "overall_throughput": 206.0, `,
		`"prefill_device_latency": 0.5, "prefill_gb_per_s": 2.0, "prefill_flop_per_s": 12000000000.0, "prefill_spread": null`, `"decode_gb_per_s": 8.0`)

	if text := line(t, batch{[]int{100}, 1, 0, false}, times{prefill: 0.5}); strings.Contains(text, "decode") {
		t.Errorf("a row with no decode step is %s", text)
	}
}

func TestAMedianDoesNotHideAStall(t *testing.T) {
	wantAll(t, line(t, batch{[]int{4, 7}, 3, 0, false}, times{1, []float64{2, 2}}, times{6, []float64{1, 109}}, times{2, []float64{4, 4}}),
		`"prefill_latency": 2.0, "prefill_throughput": 5.5, "median_decode_latency": 3.0`, `"total_latency": 10.0`, `"repeat": 3`,
		`"prefill_spread": 2.0`, `"max_decode_latency": 109.0`, `"decode_samples": [[2.0, 2.0], [1.0, 109.0], [4.0, 4.0]]`)
}

func TestPrintedLines(t *testing.T) {
	var out strings.Builder
	times{0.5, []float64{1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2}}.print(&out, batch{[]int{100, 100}, 13, 0, false}, 4, false)
	want := `Prefill. latency: 0.50000 s, throughput:    400.00 token/s
Decode 0. Batch size: 2, latency: 1.00000 s, throughput:      2.00 token/s
Decode 1. Batch size: 2, latency: 1.00000 s, throughput:      2.00 token/s
Decode 2. Batch size: 2, latency: 1.00000 s, throughput:      2.00 token/s
Decode 3. Batch size: 2, latency: 1.00000 s, throughput:      2.00 token/s
Decode 4. Batch size: 2, latency: 1.00000 s, throughput:      2.00 token/s
Decode 8. Batch size: 2, latency: 2.00000 s, throughput:      1.00 token/s
Decode.  median latency: 1.50000 s, median throughput:      1.33 token/s
Total. latency: 18.500 s, throughput:     12.22 token/s
`
	if out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", out.String(), want)
	}
}
