//go:build cuda

package main

import (
	"os/exec"
	"strings"
	"testing"

	"tacho/bench/check"
)

const checkCUDAFile = checkFile + "u"

func TestCUDAFailsAttentionThatLosesOneKeyOfThousands(t *testing.T) {
	t.Parallel()
	u := onSimulator(t, "llama")
	u.plant("k.cu", "attn_decode splitkv", "min(from + slice_keys, seq.length)", "min(from + slice_keys, seq.length - (seq.length > 2048))")
	u.blames(checkCUDAFile, check.WrongResult, "attn_decode")
	const model = " --model HuggingFaceTB/SmolLM2-135M --load-format dummy --context-length 20000 --json-model-override-args {\"num_hidden_layers\":1,\"vocab_size\":384}"
	if f := u.blames("op check attn_decode --kernel-file k.cu --variant k.cu --stage decode --input-len 4096 16384"+model, check.WrongResult, "attn_decode"); f.Value < 10*f.Limit {
		t.Errorf("the fault is only %+v", f)
	}
	u.blames("ab --b k.cu --synthetic-kv --input-len 4096"+model, check.WrongResult, "attn_decode")
}

func TestCUDAFailsABiasWithinEachElementsBound(t *testing.T) {
	t.Parallel()
	for high, margin := range map[string]float64{"1.02f": 2, "1.01f": 1} {
		u := onSimulator(t, "llama")
		u.plant("k.cu", "attn_decode splitkv", "__fdividef(1, total + sink", "__fdividef("+high+", total + sink")
		if f := u.verdict(1, checkCUDAFile).Fault; f.Op != "attn_decode" || f.Value < margin*f.Limit {
			t.Errorf("for a factor of %s the fault is %+v", high, *f)
		}
	}
}

func TestCUDAMakesCasesThatAKernelFits(t *testing.T) {
	t.Parallel()
	u := onSimulator(t, "llama")
	u.plant("k.cu", "norm vector", "//: launch", "//: needs center == 0 && n >= 512 \"wide rows, and no mean\"\n//: launch")
	const line = "op check norm --kernel-file k.cu --variant k.cu --dtype bfloat16"
	u.run(0, line).prints("cases of HuggingFaceTB/SmolLM2-135M").ends("PASS")
	u.write("k.cu", strings.Replace(u.read("k.cu"), "a.eps", "0", 1))
	u.blames(line, check.WrongResult, "norm")

	u.run(0, "op check matmul_add --model meta-llama/Llama-3.2-1B --stage prefill --input-len 300 --json-model-override-args",
		`{"hidden_size": 256, "intermediate_size": 512}`).prints("cublaslt     ok").ends("PASS")
}

func TestCUDACallsNoFileWrongThatCannotRun(t *testing.T) {
	t.Parallel()
	u := onSimulator(t, "llama")
	u.run(0, "op copy add plain --output k.cu")
	must(t, exec.Command("../../build/sim/nvcc", "-cubin", "-arch=sm_90a", "-I../../csrc/cuda", "-o", u.path("k.cubin"), u.path("k.cu")).Run())
	u.write("k.decl", u.read("k.cu"))
	for _, line := range []string{checkFile + "ubin", "op check add --kernel-file k.cubin --variant k.cubin"} {
		if o := u.run(1, line).prints("is not run", "runs no cubin").ends("FAIL: "); strings.Contains(o.stdout, "WRONG") {
			t.Errorf("%s prints\n%s", line, o.stdout)
		}
	}
}
