//go:build cuda

package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestCUDAAutotunesAndPins(t *testing.T) {
	t.Parallel()
	const bench = "bench --model m --skip-self-check --batch-size 6 --input-len 1 --output-len 2 "
	u := onSimulator(t, "llama", "TACHO_SIM_DEVICES=2")
	u.run(0, bench+"--autotune again --tp-size 2 --result-filename timed.jsonl").says("autotuning ", "no choice is kept")
	u.run(0, bench+"--autotune timed.jsonl --tp-size 2")
	u.run(0, bench)
	timed, later := columns(u.rows("timed.jsonl"), "autotuned"), u.rows("result.jsonl")
	if !strings.Contains(timed, "matmul rows=5..8 ") || columns(later[:1], "autotuned") != timed || later[1]["autotuned"] != nil {
		t.Errorf("the choices are %s, and then %s", timed, columns(later, "autotuned"))
	}

	const bucket = "matmul_add rows=5..8 n=64 k=128 bfloat16"
	pin := func(bucket, choice string) string {
		u.write("pins.json", fmt.Sprintf("\ufeff{\"autotuned\": {%q: %s}}\r\n", bucket, choice))
		return bench + "--result-filename pinned.jsonl --autotune pins.json "
	}
	u.run(0, pin(bucket, `{"variant": "cublaslt", "setting": {"ALGORITHM": 2}}`))
	u.run(0, pin(bucket, `{"variant": "gemm"}`)+"--kernel matmul_add=splitk")
	u.wantColumns("pinned.jsonl", "autotuned", "map["+bucket+":map[setting:map[ALGORITHM:2] variant:cublaslt]]; <nil>")
	u.run(0, "op list --model m --batch-size 6 --stage decode --autotune pins.json").prints("gemm")
	u.run(1, pin(bucket, `{"variant": "gemv"}`)).says("--autotune pins gemv for", "does not fit")
	u.refuses(1, pin(bucket, `{"variant": "mine"}`), `matmul_add has no built-in variant "mine"`)
	u.refuses(1, pin(bucket, `{"variant": "splitk", "setting": {"BLOCKS_PER_SM": 9}}`), "no built-in variant", "BLOCKS_PER_SM=9")
	u.run(1, pin("matmul rows=1 n=1 k=1 float16", `{"variant": "gemm"}`)).says("pins no op of this run")
	u.refuses(1, bench+"--autotune m/config.json", "nothing in it has the key autotuned")
	u.refuses(2, bench+"--autotune result.jsonl", "--result-filename would write to result.jsonl")
	u.refuses(1, bench+"--autotune on", "--autotune on", "no such file")

	u = onSimulator(t, "llama", "TACHO_SIM_FAULT=gemm_matmul_add", "XDG_CACHE_HOME="+t.TempDir())
	u.run(1, bench+"--autotune again").says("variant gemm", "run again to do without it")
}

func TestCUDATimesPipelinedSteps(t *testing.T) {
	t.Parallel()
	const bench = "bench --model m --skip-self-check --input-len 2 "
	u := onSimulator(t, "llama")
	u.run(0, bench+"--output-len 1 3").prints("pipelined")
	u.run(0, bench+"--output-len 3 --sync-each-op")
	for i, row := range u.rows("result.jsonl") {
		if seconds, _ := row["median_pipelined_decode_latency"].(float64); seconds > 0 != (i == 1) || seconds > 0 != (row["pipelined_decode_samples"] != nil) {
			t.Errorf("row %d is %v", i, row)
		}
	}
}
