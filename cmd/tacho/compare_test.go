package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/floats"
)

type keys = map[string]any

// resultRow is a row whose prefill took these milliseconds, which are in order.
func resultRow(more keys, ms ...float64) string {
	samples := floats.ScaleTo(make([]float64, len(ms)), 1e-3, ms)
	row := keys{
		"run_name": "default", "batch_size": 1, "input_len": 8, "output_len": 1, "device": "cpu",
		"prefill_latency": (samples[len(ms)/2] + samples[(len(ms)-1)/2]) / 2, "prefill_samples": samples,
	}
	maps.Copy(row, more)
	line, _ := json.Marshal(row)
	return string(line) + "\n"
}

// userWithResults has the files of testdata/results too.
func userWithResults(t *testing.T) *user {
	u := newUser(t, "llama")
	must(t, os.CopyFS(u.dir, os.DirFS("../../testdata/results")))
	return u
}

func TestCompareReadsWhatBenchWrites(t *testing.T) {
	u := newUser(t, "llama")
	const bench = "bench --model-path m --batch 1 2 --input-len 8 --output-len 3 --repeat 3 "
	for range 2 {
		u.run(0, bench+"--run-name a --dtype float32")
		u.run(0, bench+"--run-name b --dtype bfloat16")
	}
	o := u.run(0, "compare result.jsonl --old-run a --new-run b").prints("`dtype`", "4 rows make 2 cases", " n=6", "| decode ")
	if o.stderr != "" || strings.Contains(o.stdout, "too few") {
		t.Errorf("repeats of one command did not pool:\n%s%s", o.stdout, o.stderr)
	}
}

func TestCompareGate(t *testing.T) {
	u := newUser(t, "llama")
	steady := []float64{99, 99.5, 100, 100, 100.5, 101}
	for name, c := range map[string]struct {
		before, after []float64
		status        int
		want          []string
	}{
		"same":         {steady, steady, 0, []string{"+0.0%", "no clear difference", "100.0 ±1%", "PASS: 0 of 1 timing "}},
		"slower":       {steady, []float64{109, 109, 110, 110, 111, 111}, 1, []string{"+10.0%", "**slower**", "FAIL"}},
		"a bit slower": {steady, []float64{102, 102, 103, 103, 104, 104}, 0, []string{"+3.0%", "**slower**", "PASS"}},
		"faster":       {steady, []float64{49, 49, 50, 50, 51, 51}, 0, []string{"-50.0%", "**faster**", "PASS"}},
		"noise":        {steady, []float64{80, 90, 105, 115, 120, 130}, 0, []string{"+10.0%", "no clear difference", "not counting 1 within noise"}},
		"outlier":      {[]float64{99, 99.5, 99.9, 100.1, 101, 300}, []float64{198, 199, 199.9, 200.1, 201, 202}, 1, []string{"p=0.065", "FAIL"}},
		"one sample":   {[]float64{100}, []float64{106}, 1, []string{"too few samples", "--repeat 6", "the medians alone decide"}},
		"at the limit": {[]float64{100}, []float64{105}, 0, []string{"+5.0%", "PASS"}},
		"five samples": {steady, []float64{80, 90, 110, 120, 130}, 1, []string{"too few samples", "n=6+5"}},
	} {
		u.write(name+" old", resultRow(nil, c.before...))
		u.write(name+" new", resultRow(nil, c.after...))
		u.run(c.status, "compare --fail-above 5%", name+" old", "~/"+name+" new").prints(c.want...)
	}
	u.run(0, "compare", "slower old", "slower new")
	u.run(1, "compare --fail-above 0", "a bit slower old", "a bit slower new")
}

func TestTheGateJudgesPipelinedSteps(t *testing.T) {
	u := newUser(t, "llama")
	for name, step := range map[string]float64{"never": 0, "old": 0.05, "new": 0.06} {
		row := keys{"output_len": 2, "median_decode_latency": 0.1}
		if step > 0 {
			row["median_pipelined_decode_latency"], row["pipelined_decode_samples"] = step, slices.Repeat([][]float64{{step}}, 6)
		}
		u.write(name, resultRow(row, 1))
	}
	u.run(1, "compare old new --fail-above 5").prints("- pipelined decode of batch 1, input 8, output 2: +20.0%", "n=6", "**slower**")
	u.run(0, "compare new old --fail-above 5").prints("**faster**")
	u.run(0, "compare never new --fail-above 5").prints("PASS: 0 of 2 ")
	u.run(0, "report new").has(u.read("report.html"), []string{"pipelined ms", "60.00"})
}

func TestTheGateFailsOnWhatItCouldNotCompare(t *testing.T) {
	u := newUser(t, "llama")
	both := func(more keys) string {
		first, second := keys{"model": "a", "output_len": 2, "median_decode_latency": 0.1}, keys{"model": "a", "batch_size": 2}
		maps.Copy(first, more)
		maps.Copy(second, more)
		return resultRow(first, 1) + resultRow(second, 1)
	}
	u.write("old", both(nil))
	first, _, _ := strings.Cut(both(nil), "\n")
	for rows, cause := range map[string]string{
		both(nil) + `{"run_name": "cut sh`: "could not be used",
		first:                              "1 case could not be compared",
		strings.Replace(both(nil), `latency":0.1`, `latency":NaN`, 1): "could not be used",
		both(keys{"model": "b"}):            "differ in `model`",
		both(keys{"model_overrides": "{}"}): "differ in `model_overrides`",
		both(keys{"device": "cuda"}):        "differ in `device`",
		both(keys{"simulated": true}):       "simulated times",
		both(keys{"synthetic_kv": true}):    "differ in `synthetic_kv`",
	} {
		u.write("new", rows)
		u.run(1, "compare old new --fail-above 5").prints(cause).says(cause).ends("FAIL: ")
	}
	u.write("old", both(keys{"model_digest": "1"}))
	u.write("new", both(keys{"model_digest": "1", "model": "elsewhere/a", "dtype": "float16"}))
	u.run(0, "compare old new --fail-above 5").ends("PASS")
	u.write("new", both(keys{"model_digest": "2"}))
	u.run(1, "compare old new --fail-above 5").says("model_digest")
}

func TestNoChangeIsClaimedOnAMachineThatMoved(t *testing.T) {
	u := newUser(t, "llama")
	row := func(ceiling, ms float64, threads int) string {
		return resultRow(keys{"ceilings": keys{"gb_per_s": ceiling}, "threads": threads}, ms-0.2, ms-0.1, ms, ms, ms+0.1, ms+0.2)
	}
	u.write("old", row(11.5, 100, 2))
	for _, c := range []struct {
		row, verdict string
		status       int
	}{
		{row(17.4, 68, 2), "cannot tell", 1}, {row(12.5, 95, 2), "cannot tell", 0},
		{row(12.5, 68, 2), "**faster**", 0}, {row(17.4, 68, 4), "**faster**", 0},
	} {
		u.write("new", c.row)
		o := u.run(c.status, "compare old new --fail-above 5").prints("| " + c.verdict)
		if strings.Contains(o.stdout, "own speed changed") != (c.verdict == "cannot tell") {
			t.Errorf("for %s it prints\n%s", c.row, o.stdout)
		}
	}
}

func TestCompareOfNothingFails(t *testing.T) {
	u := newUser(t, "llama")
	u.write("old", resultRow(nil, 1))
	u.write("new", resultRow(keys{"input_len": 9, "device": "cuda"}, 1))
	u.run(1, "compare old new --fail-above 5").says("nothing was compared").
		prints("| `device` | `cpu` | `cuda` |", "Only in old", "batch 1, input 8, output 1", "Only in new", "batch 1, input 9, output 1")
}

func TestComparePutsDifferencesFirst(t *testing.T) {
	u := newUser(t, "llama")
	row := func(batch int, gpu, variant string, more keys) string {
		k := keys{
			"batch_size": batch, "output_len": 3, "median_decode_latency": 0.1,
			"gpu": []keys{{"name": gpu, "throttle_reasons": []string{"hot"}}}, "variants": keys{"matmul": []string{variant}},
		}
		maps.Copy(k, more)
		return resultRow(k, 1)
	}
	more := keys{"quantization": "w8a8_int8", "profiler_attached": true, "kernel_files": []keys{{"variant": "mine", "sha256": strings.Repeat("ab", 32)}}}
	u.write("old", row(1, "A", "plain", nil)+row(2, "A", "plain", nil)+row(4, "A", "plain", nil))
	u.write("new", row(1, "B", "plain", more)+row(2, "B", "tiled", more))
	o := u.run(1, "compare old new --fail-above 5").prints("1 case could not be compared")
	first, _, _ := strings.Cut(o.stdout, "| stage")
	o.has(strings.Join(strings.Fields(first), " "), []string{
		"| `gpu.name` | `A` | `B` | all |", "| `variants.matmul` | `plain` | `tiled` | batch 2 |", "| `quantization` | not set | `w8a8_int8` | all |",
		"| `kernel_files.mine` | not set | `abababababab` | all |", "profiler attached", "throttled: `hot`", "- batch 4, input 8, output 3",
	})

	u.write("kv", `{"batch_size": 1, "input_len": 8, "output_len": 3, "median_decode_latency": 0.2, "synthetic_kv": true}`)
	u.run(0, "compare old kv").prints("made-up KV cache", "`synthetic_kv`", "- prefill of batch 1, input 8, output 3", "+100.0%")
}

func TestCompareChoosesRuns(t *testing.T) {
	u := newUser(t, "llama")
	u.write("old", resultRow(nil, 100))
	u.write("new", resultRow(nil, 200)+resultRow(keys{"threads": 2}, 50))
	u.run(0, "compare old new").prints("-50.0%", "the last of 2 runs", "default#1")
	u.run(0, "compare old new --new-run default#1").prints("+100.0%")
	u.run(0, "compare new --old-run default#1 --new-run default#2 --fail-above 5").prints("-75.0%")
	u.refuses(1, "compare old new --fail-above 5", "--new-run", `"default#1" (line 1), "default#2" (line 2)`)
	u.refuses(1, "compare new new", "--old-run and --new-run")
	u.refuses(1, "compare old new --old-run x", `no run "x"`, `"default" (line 1)`)
}

func TestCompareWithSGLangAndTheSimulator(t *testing.T) {
	u := userWithResults(t)
	u.write("mixed.jsonl", u.read("mixed.jsonl")+`{"run_name": "cut sh`)
	u.run(0, "compare mixed.jsonl tacho-bench-1.jsonl --new-run cpu").
		prints("settings cannot be compared", "500.0", "250.0", "n=1+6", "line 5").
		says("mixed.jsonl: line 5 is left out", "rows of bench-serving are not compared", "rows of bench-server are not compared")
	u.run(1, "compare mixed.jsonl tacho-bench-1.jsonl --new-run simulator --fail-above 1e9").
		prints("new ms (simulated, no GPU figure)", "simulated times are no GPU figure")
}

// servingRow is a row as SGLang writes it, but that its rate is finite.
func servingRow(rate, tokensPerS, ttft float64, more keys) string {
	row := keys{
		"tag": nil, "backend": "sglang", "dataset_name": "random", "request_rate": rate, "random_input_len": 8, "random_output_len": 3,
		"completed": 10, "output_throughput": tokensPerS, "median_ttft_ms": ttft, "p99_ttft_ms": 50,
	}
	maps.Copy(row, more)
	line, _ := json.Marshal(row)
	return string(line) + "\n"
}

func TestCompareGatesServing(t *testing.T) {
	u := newUser(t, "llama")
	u.write("old", servingRow(2, 100, 20, nil))
	for name, c := range map[string]struct {
		rows   string
		status int
		want   []string
	}{
		"better":          {servingRow(2, 200, 10, nil), 0, []string{"| random 8/3 | rate 2 | output token/s | 100.0 | 200.0 | +100.0% |", "-50.0%", "PASS: 0 of 3 "}},
		"later":           {servingRow(2, 100, 22, nil), 1, []string{"- median TTFT of random 8/3, rate 2: +10.0%", "FAIL: 1 of 3 "}},
		"fewer tokens":    {servingRow(2, 94, 20, nil), 1, []string{"- output token/s of random 8/3, rate 2: -6.0%", "got worse"}},
		"at the limit":    {servingRow(2, 95, 21, nil), 0, []string{"PASS"}},
		"partial":         {servingRow(2, 200, 10, keys{"partial": true}), 1, []string{"rate 2: cut short.", "**incomplete**", "FAIL", "1 incomplete case cannot pass"}},
		"failures":        {servingRow(2, 200, 10, keys{"failed": 3}), 1, []string{"3 requests failed", "**incomplete**", "FAIL"}},
		"one rate failed": {servingRow(2, 100, 20, nil) + servingRow(4, 0, 0, keys{"completed": 0}), 1, []string{"rate 4: no request succeeded", "FAIL"}},
	} {
		u.write(name, c.rows)
		o := u.run(c.status, "compare old --fail-above 5", name)
		o.has(strings.Join(strings.Fields(o.stdout), " "), c.want)
	}
	u.run(1, "compare partial old --fail-above 1000").says("1 incomplete case")
	u.run(0, "compare old partial").prints("cut short")

	var before, after string
	for i := range 6 {
		before, after = before+servingRow(2, 100+float64(i), 20, nil), after+servingRow(2, 110+float64(i), 20, nil)
	}
	u.write("before", before)
	u.write("after", after)
	u.run(0, "compare before after --fail-above 5").prints("102.5 ±2%", "+9.8% | **faster**")
	u.run(1, "compare after before --fail-above 5").prints("-8.9% | **slower**")
}

func TestCompareServers(t *testing.T) {
	u := newUser(t, "llama")
	other := keys{"dtype": "float16"}
	for i := range 30 {
		other[fmt.Sprint("flag", i)] = true
	}
	u.write("a", servingRow(2, 1, 1, keys{"server_info": keys{"dtype": "bfloat16", "port": 1, "api_key": "hunter2"}}))
	u.write("b", servingRow(2, 1, 1, keys{"server_info": other}))
	o := u.run(0, "compare a b").prints("| `server.dtype` | `bfloat16` | `float16` |", "30 settings of the server are set in only one run")
	u.run(0, "report a b")
	if page := u.read("report.html"); strings.Contains(o.stdout+page, "hunter2") || !strings.Contains(page, "server.flag29") {
		t.Error("a key is shown, or a flag is not")
	}
}

func TestCompareTakesEachToolInTurn(t *testing.T) {
	u := newUser(t, "llama")
	const batch = `{"batch_size": 2, "input_len": 8, "output_len": 5, "last_ttft": 0.2, "latency": %g}` + "\n"
	u.write("old", resultRow(nil, 1)+fmt.Sprintf(batch, 1.0)+servingRow(2, 1, 1, nil))
	u.write("new", fmt.Sprintf(batch, 1.4)+resultRow(nil, 1))
	u.write("serving", servingRow(4, 1, 1, nil))
	u.run(1, "compare old new --fail-above 45").says("rows of bench-serving are not compared").prints(
		"### bench\n", "### bench-server\n", "- decode of batch 2, input 8, output 5 through the server: +50.0%", "FAIL: 1 of 4 ", "1 tool could not be compared")
	u.refuses(1, "compare serving new", "bench-serving", "time different things")
	u.run(1, "compare old serving").says("nothing was compared", "--request-rate")
}

func TestCompareKeepsTextAsText(t *testing.T) {
	u := newUser(t, "llama")
	u.write("old", resultRow(nil, 1))
	u.write("new", resultRow(keys{"run_name": "<b>@all\x1b[2J\n# x", "model": "`a` | b"}, 1))
	u.run(0, "compare old new").prints("`<b>@all\\x1b[2J\\n# x`", "| `` `a` \\| b `` |")
}

func TestCompareRefuses(t *testing.T) {
	u := newUser(t, "llama")
	u.write("a", resultRow(nil, 1))
	u.write("empty", "")
	u.write("later", resultRow(keys{"format": "tacho-bench/2"}, 1))
	u.refuses(2, "compare", "an old and a new")
	u.refuses(2, "compare a", "a second result file")
	u.refuses(2, "compare a a a", "got 3")
	u.refuses(2, "compare a a --fail-above -1", "--fail-above", "0 or more")
	u.refuses(2, "compare a a --fail-above NaN", "--fail-above")
	u.refuses(1, "compare a b", "b cannot be read", "no such file")
	u.refuses(1, "compare a m", "m cannot be read", "directory")
	u.refuses(1, "compare empty a", "empty has no usable row")
	u.refuses(1, "compare a later", "tacho-bench/2", "newer tacho")
	u.refuses(1, "compare a m/model.safetensors", "no usable row")
}
