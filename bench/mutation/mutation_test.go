package mutation

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"tacho/bench/check"
	"tacho/bench/internal/benchtest"
	"tacho/kernels"
)

var (
	program = flag.String("tacho", "", "the program whose check is measured")
	devices = flag.String("devices", "cpu", "whose kernels are tried, separated by spaces")
	mutants = flag.String("mutants", "0-8", "their numbers, which seed them: ranges and single ones, separated by commas")
)

// A model is a layer or two of real shapes, narrowed so that a check takes seconds.
type model struct{ id, overrides string }

const (
	narrow       = `"hidden_size": 320, "intermediate_size": 1152, "vocab_size": 9001, "num_attention_heads": 6, "num_key_value_heads": 2`
	narrowLatent = `"num_hidden_layers": 1, "hidden_size": 256, "intermediate_size": 128, "vocab_size": 9001, "num_attention_heads": 20,
		"q_lora_rank": 128, "n_routed_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 128`
)

var (
	llama   = model{"HuggingFaceTB/SmolLM2-135M", `{"num_hidden_layers": 1, "head_dim": 64, ` + narrow + `}`}
	gemma   = model{"google/gemma-3-1b-it", `{"num_hidden_layers": 1, "head_dim": 128, ` + narrow + `}`}
	gpt2    = model{"openai-community/gpt2", `{"num_hidden_layers": 1, "hidden_size": 192, "num_attention_heads": 3, "vocab_size": 9001}`}
	experts = model{"Qwen/Qwen3-30B-A3B", `{"num_hidden_layers": 1, "num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 96, ` + narrow + `}`}

	qwen35 = model{"Qwen/Qwen3.5-35B-A3B", `{"num_hidden_layers": 2, "full_attention_interval": 2, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
		"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 96, "shared_expert_intermediate_size": 96, ` + narrow + `}`}
	deepSeekV3  = model{"deepseek-ai/DeepSeek-V3", `{"n_group": 4, "topk_group": 2, "first_k_dense_replace": 0, ` + narrowLatent + `, "num_key_value_heads": 20}`}
	deepSeekV32 = model{"deepseek-ai/DeepSeek-V3.2", `{"index_topk": 160, "index_n_heads": 32, "first_k_dense_replace": 1, ` + narrowLatent + `, "num_key_value_heads": 20}`}
	deepSeekV4  = model{"deepseek-ai/DeepSeek-V4-Flash", `{"index_topk": 96, "index_n_heads": 32, "compress_ratios": [4], "o_groups": 2, "o_lora_rank": 128, ` + narrowLatent + `}`}
	gptOSS      = model{"openai/gpt-oss-20b", `{"num_hidden_layers": 1, "num_local_experts": 8, ` + narrow + `}`}
)

// A target is a variant to edit, and a model that uses it.
type target struct {
	device, op, variant string
	model               model
	matrices            kernels.DType
}

// The variant "tuned" is the best that the processor has.
var targets = []target{
	{"cpu", "attn_decode", "tuned", llama, 0}, {"cuda", "attn_decode", "splitkv", llama, 0},
	{"cpu", "attn_prefill", "tuned", gemma, 0}, {"cuda", "attn_prefill", "flash", gemma, 0},
	{"cpu", "rope_kv_write", "tuned", gemma, 0}, {"cuda", "rope_kv_write", "vector", gemma, 0},
	{"cpu", "sample", "tuned", llama, 0}, {"cuda", "sample", "radix", llama, 0},
	{"cpu", "norm", "plain", gpt2, 0}, {"cuda", "norm", "vector", gpt2, 0},
	{"cpu", "matmul_add", "tuned", llama, 0}, {"cuda", "norm_qkv_rope", "gemv", llama, 0},
	{"cpu", "attn_decode", "plain", gemma, 0}, {"cuda", "matmul_add", "splitk", llama, 0},
	{"cpu", "route", "plain", experts, 0}, {"cuda", "route", "plain", experts, 0},
	{"cpu", "activate", "plain", gpt2, 0}, {"cuda", "activate", "vector", llama, 0},
	{"cpu", "score", "tuned", llama, 0}, {"cuda", "matmul", "gemm", gpt2, 0},
	{"cpu", "norm_add", "tuned", gemma, 0}, {"cuda", "norm_experts_act", "grouped", experts, 0},
	{"cpu", "expert_matmul", "plain", experts, 0}, {"cuda", "matmul_add", "qgemv", llama, kernels.FP8},
	{"cpu", "matmul", "plain", llama, kernels.I8}, {"cuda", "attn_prefill", "plain", llama, 0},
	{"cpu", "rope", "plain", llama, 0}, {"cuda", "experts_add", "stream", experts, 0},

	{"cpu", "delta_rule", "tuned", qwen35, 0}, {"cuda", "delta_rule", "chunked", qwen35, 0},
	{"cpu", "causal_conv", "tuned", qwen35, 0}, {"cpu", "gated_norm", "tuned", qwen35, 0},
	{"cpu", "attn_latent", "tuned", deepSeekV3, 0}, {"cuda", "attn_latent", "mma", deepSeekV3, 0},
	{"cpu", "route_grouped", "plain", deepSeekV3, 0}, {"cpu", "head_matmul", "plain", deepSeekV3, 0},
	{"cpu", "index_scores", "tuned", deepSeekV32, 0}, {"cuda", "index_scores", "mma", deepSeekV32, 0},
	{"cpu", "select_keys", "tuned", deepSeekV32, 0}, {"cpu", "latent_write", "plain", deepSeekV32, 0},
	{"cpu", "attn_sparse", "avx512bf16", deepSeekV4, 0}, {"cuda", "attn_sparse", "mma", deepSeekV4, 0},
	{"cpu", "compress", "tuned", deepSeekV4, 0}, {"cpu", "hyper_pre", "tuned", deepSeekV4, 0},
	{"cpu", "hyper_post", "tuned", deepSeekV4, 0}, {"cpu", "clamped_swiglu", "tuned", gptOSS, 0},
}

// TestMain lets the test compare a mutant in a process of its own, which that may end.
func TestMain(m *testing.M) {
	if len(os.Args) == 5 && os.Args[1] == "compare" {
		n, _ := strconv.Atoi(os.Args[2])
		t := targets[n]
		t.variant = os.Args[3]
		if err := compare(t, os.Args[4]); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

// What may become of a mutant.
const (
	failed    = "change a result, and fail the check"
	survived  = "change a result, and pass the check"
	unchanged = "change no result"
	invalid   = "do not compile, or fit nowhere"
)

func numbers(t *testing.T) (all []int) {
	for part := range strings.SplitSeq(*mutants, ",") {
		var from, to int
		n, _ := fmt.Sscanf(part, "%d-%d", &from, &to)
		if n == 0 {
			t.Fatalf("-mutants has %q", part)
		}
		for i := from; i < max(to, from+1); i++ {
			all = append(all, i)
		}
	}
	return all
}

func TestTheCheckFailsMutants(t *testing.T) {
	if *program == "" {
		t.Skip("it needs -tacho: see `make mutants`")
	}
	var lock sync.Mutex
	var running sync.WaitGroup
	counts, free := map[string]int{}, make(chan bool, runtime.GOMAXPROCS(0))
	for _, n := range numbers(t) {
		if !slices.Contains(strings.Fields(*devices), targets[n%len(targets)].device) {
			continue
		}
		free <- true
		running.Go(func() {
			outcome, report := try(t, n)
			lock.Lock()
			counts[outcome]++
			t.Logf("mutant %d is of those that %s: %s", n, outcome, report)
			lock.Unlock()
			<-free
		})
	}
	running.Wait()
	for _, outcome := range []string{failed, survived, unchanged, invalid} {
		t.Logf("%d mutants %s", counts[outcome], outcome)
	}
	if share := float64(counts[failed]) / float64(counts[failed]+counts[survived]); !(share >= 0.95) {
		t.Errorf("the check fails %.1f%% of the mutants that change a result, but must fail 95%%", 100*share)
	}
}

// originals are the targets whose unedited copy has been checked. If that failed, so would every mutant.
var originals sync.Map

// try makes a mutant, checks it, and if that passes finds out whether it changes any result.
func try(t *testing.T, n int) (outcome, report string) {
	target, dir := targets[n%len(targets)], t.TempDir()
	path := filepath.Join(dir, map[string]string{"cpu": "mutant.c", "cuda": "mutant.cu"}[target.device])
	run := func(program string, args ...string) (string, error) {
		var stdout, stderr bytes.Buffer
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Stdout, cmd.Stderr = &stdout, &stderr
		if err := cmd.Run(); err != nil {
			return stdout.String(), fmt.Errorf("%w: %s", err, &stderr)
		}
		return stdout.String(), nil
	}

	copyArgs := []string{"op", "copy", target.op, target.variant, "--device", target.device, "--output", path}
	said, err := run(*program, slices.DeleteFunc(copyArgs, func(word string) bool { return word == "tuned" })...)
	if err != nil {
		t.Error(err)
		return invalid, ""
	}
	_, variant, _ := strings.Cut(said, "variant ")
	variant = strings.Fields(variant)[0]
	args := []string{"check", "--json", "--save-op=", "--device", target.device, "--kernel-file", path,
		"--model-path", target.model.id, "--load-format", "dummy", "--json-model-override-args", target.model.overrides}
	if target.matrices != 0 {
		args = append(args, "--quantization", map[kernels.DType]string{kernels.FP8: "fp8", kernels.I8: "w8a8_int8"}[target.matrices])
	}
	if _, tried := originals.LoadOrStore(target, true); !tried {
		if said, err := run(*program, args...); err != nil {
			t.Errorf("%s of %s on %s fails with no edit: %v%s", variant, target.op, target.device, err, said)
		}
	}

	source, description := mutate(benchtest.Text(t, path), rand.New(rand.NewPCG(uint64(n), 0)))
	benchtest.Must(t, os.WriteFile(path, []byte(source), 0o666))
	report = fmt.Sprintf("%s of %s on %s, %s\n\t", variant, target.op, target.device, description)
	said, err = run(*program, args...)
	var v check.Verdict
	switch noVerdict := json.Unmarshal([]byte(said), &v) != nil; {
	case noVerdict && strings.Contains(fmt.Sprint(err), "tacho: --kernel-file: "):
		return invalid, report
	case noVerdict:
		return failed, fmt.Sprintf("%sit ends with no verdict: %.600v", report, err)
	case !v.Passed && v.Fault.Cause == check.NotRun:
		return invalid, report + v.Summary
	case !v.Passed:
		return failed, fmt.Sprint(report, v.Fault.Cause, ": ", v.Summary, v.Fault.Details)
	}
	if said, err = run(os.Args[0], "compare", strconv.Itoa(n%len(targets)), variant, path); err != nil {
		return survived, fmt.Sprintf("%s%s%.600v", report, said, err)
	}
	return unchanged, report
}
