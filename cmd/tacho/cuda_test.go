//go:build cuda

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// onSimulator returns a user whose driver is the simulator, with some of its settings.
func onSimulator(t *testing.T, fixture string, settings ...string) *user {
	u := newUser(t, fixture)
	sim, err := filepath.Abs("../../build/sim")
	must(t, err)
	u.env = append(append(u.env, "LD_LIBRARY_PATH="+sim, "TACHO_SIM_MEMORY=1000000000"), settings...)
	return u
}

// beforeHopper is a GPU on which cuBLASLt is the default for many rows.
const beforeHopper = "TACHO_SIM_ARCH=80"

func TestCUDAMatchesTransformers(t *testing.T) {
	t.Parallel()
	verdicts := "XDG_CACHE_HOME=" + t.TempDir() // so that each kernel has its self-check once
	for i, fixture := range []string{"llama", "llama3", "mistral", "qwen2", "qwen3", "gemma3", "gpt2"} {
		u := onSimulator(t, fixture, verdicts)
		for j, flags := range []string{
			"", "--disable-cuda-graph", "--dtype float16 --cuda-graph-bs 8 --page-size 1", "--dtype float32",
			"--kernel all=plain", "--kernel all=unfused --cut-len 0", "--kernel matmul=gemm --disable-dependent-launch", "--kv-cache-dtype float16",
		} {
			if j%7 != i { // a check takes seconds here, so each way gets one fixture
				continue
			}
			if o := u.run(0, checkFixture+flags).prints("cuda in ", "\nPASS"); strings.Contains(o.stderr, "warning") {
				t.Errorf("%s %s: %s", fixture, flags, o.stderr)
			}
		}
	}
	onSimulator(t, "gemma3", verdicts, "TACHO_SIM_ARCH=86").run(0, checkFixture).prints("cuda in ", "\nPASS")
	u := onSimulator(t, "llama")
	u.run(0, "check --model m --load-format dummy").prints("cuda in bfloat16", "logits against ref", "\nPASS")
	u.scale("model.layers.1.mlp.down_proj.weight", 1.05)
	u.run(1, checkFixture).prints("first divergence: layer 1\nFAIL")
}

func TestCUDAFloat8KV(t *testing.T) {
	t.Parallel()
	for fixture, flags := range map[string]string{"llama": "fp8_e4m3", "gemma3": "fp8_e5m2 --dtype float16"} {
		if o := onSimulator(t, fixture).run(0, "check --model m --kv-cache-dtype "+flags).prints("cuda in ", " KV costs", "\nPASS"); strings.Contains(o.stderr, "warning") {
			t.Errorf("%s %s: %s", fixture, flags, o.stderr)
		}
	}
}

func TestCUDARunsExperts(t *testing.T) {
	t.Parallel()
	for _, fixture := range []string{"mixtral", "qwen3-moe"} {
		u := onSimulator(t, fixture)
		u.run(0, checkFixture+"--dtype float16 --cuda-graph-bs 8").prints("wgmma_experts").ends("PASS") // with rows of padding
		u.run(0, "check --model m --load-format dummy --expert-routing skewed --hunt").prints("graph against eager:     bitwise").ends("PASS")
	}
	onSimulator(t, "mixtral").run(0, "check --model m --quantization fp8 --skip-self-check").prints("wgmma_experts_fp8").ends("PASS")
}

func TestCUDARunsRecentFamilies(t *testing.T) {
	t.Parallel()
	verdicts := "XDG_CACHE_HOME=" + t.TempDir()
	// The kit runs the others, whose ops add little to these.
	for fixture, flags := range map[string]string{"qwen3.5-moe": "--tp 2 --ep 2", "deepseek-v4": "--kv-cache-dtype fp8_e4m3", "gpt-oss": fourDrafts} {
		onSimulator(t, fixture, verdicts, "TACHO_SIM_DEVICES=2").run(0, checkFixture+"--skip-self-check "+flags).prints("cuda in bfloat16").ends("PASS")
	}
	u := onSimulator(t, "llama", verdicts)
	u.run(0, "bench --model m --batch 3 --input-len 5 --output-len 3 --skip-self-check"+fourDrafts)
	u.wantColumns("result.jsonl", "execution padded_batch_size", "graph 3")
}

func TestCUDARowsSayHowTheyRan(t *testing.T) {
	t.Parallel()
	u := onSimulator(t, "llama", "TACHO_SIM_DEVICES=2")
	const bench = "bench --model m --input-len 2 --output-len 2 --batch-size "
	o := u.run(0, bench+"31 32 33 --cuda-graph-max-bs 32 --base-gpu-id 1").says("device: cuda").prints("from the simulator")
	for line := range strings.Lines(o.stdout) {
		if strings.Contains(line, "latency") && !strings.Contains(line, "simulator") {
			t.Errorf("a time has no label: %s", line)
		}
	}
	u.run(0, bench+"3 5")
	u.run(0, bench+"3 --cuda-graph-bs 7 2")
	u.run(0, bench+"3 5 --disable-cuda-graph-padding --disable-dependent-launch")
	u.run(0, bench+"3 --disable-cuda-graph")
	u.wantColumns("result.jsonl", "batch_size execution padded_batch_size dependent_launch",
		"31 graph 32 true; 32 graph 32 true; 33 eager 33 true; 3 graph 4 true; 5 graph 5 true; 3 graph 7 true; 3 graph 3 false; 5 graph 5 false; 3 eager 3 true")
	for _, row := range u.rows("result.jsonl") {
		wall, onDevice := row["median_decode_latency"].(float64), row["median_decode_device_latency"].(float64)
		if row["simulated"] != true || !strings.Contains(row["device_name"].(string), "simulator") || onDevice <= 0 ||
			row["median_decode_throughput"] != row["batch_size"].(float64)/wall {
			t.Errorf("the row is %v", row)
		}
	}
	for _, flag := range []string{"", "--shared-memory-carveout 0", "--sync-each-op"} {
		u.run(0, bench+"1 --skip-self-check --result-filename slowed "+flag)
	}
	u.wantColumns("slowed", "shared_memory_carveout sync_each_op", "<nil> <nil>; 0 <nil>; <nil> true")
	u.refuses(1, bench+"1 --base-gpu-id 2", "there is no GPU 2")
}

func TestCUDASaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	const bench = "bench --model m --input-len 4 "
	onSimulator(t, "llama", "TACHO_SIM_DRIVER=12020").refuses(1, bench, "driver is too old", "CUDA 12.2", "--device cpu")
	onSimulator(t, "llama", "TACHO_SIM_ARCH=75").refuses(1, bench, "not supported", "compute capability 7.5")
	u := onSimulator(t, "llama", "TACHO_SIM_DEVICES=0")
	u.refuses(1, bench+"--device cuda", "sees no device")
	u.run(0, bench).says("device: cpu", "sees no device")

	if _, err := os.Stat("/dev/nvidiactl"); err != nil { // this machine has no driver
		u = newUser(t, "llama")
		u.refuses(1, bench+"--device cuda", "the NVIDIA driver is missing", "libcuda.so.1")
		u.run(0, bench).says("device: cpu")
	}

	u = onSimulator(t, "llama")
	must(t, os.Mkdir(u.path("lib"), 0o777))
	u.write("lib/libcublasLt.so.12", "")
	u.write("lib/libcublasLt.so.13", "")
	u.env = append(u.env, "LD_LIBRARY_PATH="+u.path("lib")+":"+strings.TrimPrefix(u.env[len(u.env)-2], "LD_LIBRARY_PATH="), beforeHopper)
	u.run(0, "bench --model m --input-len 100").says("cuBLASLt cannot be used")
	if got := columns(u.rows("result.jsonl"), "variants"); !strings.Contains(got, " matmul:[gemm]") {
		t.Errorf("without cuBLASLt the variants are %s", got)
	}
}

func TestCUDAKeepsFinishedRowsWhenMemoryRunsOut(t *testing.T) {
	t.Parallel()
	u := onSimulator(t, "llama", "TACHO_SIM_MEMORY=200000000")
	u.run(1, "bench --model m --skip-self-check --mem-fraction-static 0.95 --batch 1 256 --input-len 64 --output-len 1 --chunked-prefill-size -1").
		says("out of memory", "lower --mem-fraction-static")
	u.wantColumns("result.jsonl", "batch_size", "1")
}

func TestCUDANamesAFault(t *testing.T) {
	t.Parallel()
	const bench = "bench --model m --input-len 4 --output-len 2 --batch 1 8 --skip-self-check "
	u := onSimulator(t, "llama", "TACHO_SIM_FAULT=splitk_matmul_add:3")
	for _, flags := range []string{"", "--disable-cuda-graph"} {
		u.run(1, bench+flags).says("a kernel faulted", "CUDA_ERROR_ILLEGAL_ADDRESS", "layer 1 matmul_add (variant splitk) failed")
	}
	u.run(1, bench+"--sync-each-op").says("layer 1 matmul_add (variant splitk) failed", "CUDA_ERROR_ILLEGAL_ADDRESS")
	u.wantColumns("result.jsonl", "batch_size", "1; 1; 1")

	// The third sample is not in the second run.
	u = onSimulator(t, "llama", "TACHO_SIM_FAULT=splitkv:7")
	u.run(1, bench+"--batch 1 --repeat 3").says("but not when each op is waited for")
}

func TestCUDASelfCheckDropsWhatIsWrong(t *testing.T) {
	t.Parallel()
	for broken, next := range map[string]string{"splitkv": "attn_decode:[plain]", "cublasLt": " matmul:[gemm]"} {
		u := onSimulator(t, "llama", beforeHopper)
		healthy := u.env
		u.env = append(u.env[:len(u.env):len(u.env)], "TACHO_SIM_SKIP="+broken)
		u.run(1, checkFixture+"--skip-self-check").prints("\nFAIL")
		u.run(0, checkFixture).says("SELF-CHECK FAILED", "is dropped").prints("\nPASS")

		u.env = healthy // the verdict is remembered
		u.run(0, "bench --model m --input-len 100 --output-len 2").says("SELF-CHECK FAILED")
		if got := columns(u.rows("result.jsonl"), "variants"); !strings.Contains(got, next) {
			t.Errorf("without %s the variants are %s", broken, got)
		}
	}

	u := onSimulator(t, "llama", "TACHO_SIM_FAULT=flash3")
	u.run(1, checkFixture).says("faulted in its self-check", "run again")
	u.run(0, checkFixture).says("variant flash3 of attn_prefill is dropped").prints("\nPASS")

	u = onSimulator(t, "llama") // and so is a pass
	u.run(0, checkFixture)
	u.env = append(u.env, "TACHO_SIM_SKIP=splitkv")
	u.run(1, checkFixture).prints("\nFAIL")

	// A verdict that a full disk left empty is no pass.
	verdicts, _ := filepath.Glob(u.path(".cache/tacho/self-check/*/splitkv*"))
	for _, file := range verdicts {
		must(t, os.Truncate(file, 0))
	}
	u.run(0, checkFixture).says("SELF-CHECK FAILED")
}
