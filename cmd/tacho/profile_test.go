package main

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type traceEvent struct {
	Ph, Cat, Name string
	Pid, Tid      int
	Ts, Dur       float64
	Args          map[string]any
}

// trace returns a file's spans by category.
func (u *user) trace(name string) map[string][]traceEvent {
	unzipped, err := gzip.NewReader(strings.NewReader(u.read(name)))
	must(u.T, err)
	var file struct{ TraceEvents []traceEvent }
	must(u.T, json.NewDecoder(unzipped).Decode(&file))
	byCategory := map[string][]traceEvent{}
	for _, e := range file.TraceEvents {
		if e.Ph == "X" {
			byCategory[e.Cat] = append(byCategory[e.Cat], e)
		}
	}
	return byCategory
}

func names(events []traceEvent) (all []string) {
	for _, e := range events {
		all = append(all, e.Name)
	}
	return all
}

func (u *user) wantFiles(dir string, want ...string) {
	u.Helper()
	got, _ := filepath.Glob(u.path(dir + "/*"))
	for i := range got {
		got[i] = strings.TrimSuffix(filepath.Base(got[i]), ".trace.json.gz")
	}
	if !slices.Equal(got, want) {
		u.Errorf("the files are %q, want %q", got, want)
	}
}

// wantRoofline wants a stage's ops and gaps to add up, and its ops to do the stage's work.
func wantRoofline(t *testing.T, row map[string]any, stage string, latency string) {
	t.Helper()
	r := row[stage+"_roofline"].(map[string]any)
	sum, flops := r["gaps"].(float64), 0.0
	for _, op := range r["ops"].([]any) {
		sum, flops = sum+op.(map[string]any)["time"].(float64), flops+op.(map[string]any)["flops"].(float64)
	}
	if r["gaps"].(float64) < 0 || math.Abs(sum/r["traced_latency"].(float64)-1) > 1e-9 {
		t.Errorf("the %s roofline does not add up: %v", stage, r)
	}
	if want := row[stage+"_flop_per_s"].(float64) * row[latency].(float64); math.Abs(flops/want-1) > 0.02 {
		t.Errorf("the %s roofline has %g FLOPs, and the row %g", stage, flops, want)
	}
}

func TestProfileWritesSGLangsFiles(t *testing.T) {
	u := newUser(t, "llama")
	u.env = append(u.env, "SGLANG_TORCH_PROFILER_DIR=new traces")
	u.run(0, "bench --model m --batch 2 --input-len 9 --output-len 1 2 7 --chunked-prefill-size 10 --profile --profile-record-shapes").
		prints("torch profiler chrome trace for decode saved to new traces/profile_batch2_input9_output7_decode.trace.json.gz\n",
			"Roofline of a decode step of case (2, 9, 7)", "% of read", "gaps", "tracing overhead is", "floor").
		says("case (2, 9, 1) has no decode step to profile")
	const stem = "profile_batch2_input9_output"
	u.wantFiles("new traces", stem+"1_prefill", stem+"2_decode", stem+"2_prefill", stem+"7_decode", stem+"7_prefill")

	for file, want := range map[string]string{"7_prefill": "[prefill step 0 step 1]", "7_decode": "[decode step 3]", "2_decode": "[decode step 0]"} {
		if got := names(u.trace("new traces/" + stem + file + ".trace.json.gz")["user_annotation"]); fmt.Sprint(got) != want {
			t.Errorf("%s has %q, want %s", file, got, want)
		}
	}
	events := u.trace("new traces/" + stem + "7_decode.trace.json.gz")
	step, end := events["user_annotation"][1], 0.0
	for _, k := range events["kernel"] {
		if k.Pid == step.Pid || k.Ts < end-1e-6 || k.Name != fmt.Sprint(k.Args["op"], "/", k.Args["variant"]) || k.Args["layer"] == nil ||
			!strings.Contains(k.Args["shape"].(string), "rows=2") || k.Args["Input Dims"] == nil {
			t.Errorf("after %g there is %+v", end, k)
		}
		end = k.Ts + k.Dur
	}
	if layers := names(events["gpu_user_annotation"]); end == 0 || end > step.Ts+step.Dur || fmt.Sprint(layers) != "[layer 0 layer 1]" {
		t.Errorf("the kernels end at %g in %+v, with %q", end, step, layers)
	}

	row := u.rows("result.jsonl")[2]
	wantRoofline(t, row, "prefill", "prefill_latency")
	wantRoofline(t, row, "decode", "median_decode_latency")
	if len(row["prefill_samples"].([]any)) != 1 || row["decode_floor"].(float64) <= 0 {
		t.Errorf("the row is %v", row)
	}
}

func TestProfileFlags(t *testing.T) {
	u := newUser(t, "llama")
	const bench = "bench --model m --input-len 4 --output-len 3 "
	u.env = append(u.env, "SGLANG_TORCH_PROFILER_DIR=~/t")
	u.run(0, bench+"--profile-stage decode").says("--profile-stage is ignored")
	u.wantFiles("t")
	u.run(0, bench+"--profile --profile-stage decode --profile-filename-prefix mine --profile-activities GPU --device ref")
	u.wantFiles("t", "mine_batch1_input4_output3_decode")
	if events := u.trace("t/mine_batch1_input4_output3_decode.trace.json.gz"); events["cpu_op"] != nil || events["kernel"][0].Args["Input Dims"] != nil {
		t.Errorf("the trace has more than was asked for: %v", events)
	}
	u.refuses(1, bench+"--profile --profile-filename-prefix ../result.jsonl/x", "traces cannot be saved")

	must(t, os.Mkdir(u.path("t/profile_batch1_input4_output3_decode.trace.json.gz"), 0o777))
	u.run(1, bench+"--profile --result-filename kept").says("save a trace")
	u.wantColumns("kept", "output_len", "3")
}

func TestSyntheticKVSkipsThePrefill(t *testing.T) {
	u := newUser(t, "llama")
	const bench = "bench --model m --batch 3 --input-len 1500 --output-len 4 --chunked-prefill-size 2000 "
	u.run(0, bench)
	u.run(0, bench+"--synthetic-kv --repeat 2").prints("4500 tokens of synthetic KV", "Decode 2.", "The KV cache is synthetic")
	u.wantColumns("result.jsonl", "synthetic_kv prefill_steps", "<nil> 3; true <nil>")
	rows := u.rows("result.jsonl")
	work := func(row map[string]any) float64 {
		return row["decode_flop_per_s"].(float64) * row["median_decode_latency"].(float64)
	}
	if row := rows[1]; row["prefill_latency"] != nil || row["overall_throughput"] != nil || math.Abs(work(row)/work(rows[0])-1) > 1e-9 ||
		strings.Contains(fmt.Sprint(row["variants"]), "attn_prefill") {
		t.Errorf("the row is %v", row)
	}
	u.refuses(1, bench+"--synthetic-kv --output-len 1", "--output-len of 2 or more")
}
