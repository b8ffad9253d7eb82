//go:build cuda

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// marks runs a command under the NVTX recorder. It returns the brackets as [ and ], each range as
// name( … ), and each run of launches within brackets as k, or g for a graph.
func (u *user) marks(line string) string {
	recorder, err := filepath.Abs("../../build/sim/libnvtx-recorder.so")
	must(u.T, err)
	u.env = append(u.env, "NVTX_INJECTION64_PATH="+recorder, "TACHO_SIM_LOG=log")
	must(u.T, os.WriteFile(u.path("log"), nil, 0o666))
	u.run(0, line)
	log := regexp.MustCompile(`(launch .*\n)+`).ReplaceAllString(u.read("log"), "k")
	log = regexp.MustCompile(`push (.*)\n`).ReplaceAllString(log, "$1(")
	return strings.NewReplacer("pop\n", ")", "profiler start\n", "[", "profiler stop\n", "]", "graph\n", "g").Replace(log)
}

// opRanges returns those of one step of the fixture's two layers, with every op's plain variant.
func opRanges(attention, launch string) string {
	ops := func(names string) string { return strings.ReplaceAll(names+" ", " ", "("+launch+")") }
	layer := ops("norm matmul rope rope kv_write " + attention + " matmul add norm matmul activate matmul add")
	head := map[string]string{"attn_prefill": "gather "}[attention] + "norm matmul sample"
	return ops("embed rope_angles") + "layer 0(" + layer + ")layer 1(" + layer + ")" + ops(head)
}

func TestCUDARangesAndBrackets(t *testing.T) {
	t.Parallel()
	const bench = "bench --model m --kernel all=plain --input-len 3 "
	const profile = "--profile --profile-activities CUDA_PROFILER "
	stage := func(batch, output int, name string, step int, inside string) string {
		return fmt.Sprintf("batch%d_input3_output%d(%s(step %d(%s)))", batch, output, name, step, inside)
	}
	prefill := func(batch, output int) string {
		return "[" + stage(batch, output, "prefill", 0, opRanges("attn_prefill", "k")) + "]"
	}
	decode := func(batch, output, step int, inside string) string {
		return "[" + stage(batch, output, "decode", step, inside) + "]"
	}
	onCPU := opRanges("attn_decode", "")

	for flags, want := range map[string]string{
		profile + "--output-len 1 2 7": prefill(1, 1) + prefill(1, 2) + decode(1, 2, 0, "g") + prefill(1, 7) + decode(1, 7, 3, "g"),
		profile + "--output-len 7 --batch 1 2 --profile-stage decode --disable-cuda-graph": decode(1, 7, 3, opRanges("attn_decode", "k")) + decode(2, 7, 3, opRanges("attn_decode", "k")),
		profile + "--output-len 7 --profile-stage prefill":                                 prefill(1, 7),
		profile + "--output-len 1 --profile-stage decode":                                  "",
		profile + "--output-len 3 --profile-stage decode --device cpu":                     stage(1, 3, "decode", 1, onCPU),
		"--output-len 3 --device cpu":                                                      stage(1, 3, "prefill", 0, opRanges("attn_prefill", "")) + "batch1_input3_output3(decode(step 0(" + onCPU + ")step 1(" + onCPU + ")))",
	} {
		u := onSimulator(t, "llama")
		if got := u.marks(bench + flags); got != want {
			t.Errorf("%s:\n got %s\nwant %s", flags, got, want)
		}
		if row := u.rows("result.jsonl")[0]; row["profiler_attached"] != true || row["prefill_roofline"] != nil {
			t.Errorf("%s: the row is %v", flags, row)
		}
	}
}

func TestCUDAProfileOfAGraph(t *testing.T) {
	t.Parallel()
	u := onSimulator(t, "llama", "SGLANG_TORCH_PROFILER_DIR=.")
	o := u.run(0, "bench --model m --input-len 3 --output-len 2 --profile --run-name", "it's mine").
		prints("nsys profile --trace=cuda,nvtx", `--run-name 'it'"'"'s mine' --profile-activities CUDA_PROFILER`, "--nvtx-include 'layer 0/attn_decode'")
	for line := range strings.Lines(o.stdout) {
		if (strings.HasPrefix(line, "Roofline") || strings.Contains(line, "overhead")) && !strings.Contains(line, "simulator") {
			t.Errorf("a time has no label: %s", line)
		}
	}
	wantRoofline(t, u.rows("result.jsonl")[0], "decode", "median_decode_latency")
	u.wantColumns("result.jsonl", "execution", "graph")
	events := u.trace("profile_batch1_input3_output2_decode.trace.json.gz")
	if got := names(events["kernel"]); len(got) < 10 || !strings.HasPrefix(got[len(got)-1], "sample/") || len(events["gpu_user_annotation"]) != 2 {
		t.Errorf("the kernels are %q", got)
	}
}
