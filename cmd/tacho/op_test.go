package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// newKernelWriter returns a user with a C compiler.
func newKernelWriter(t *testing.T, fixture string) *user {
	u := newUser(t, fixture)
	u.env = append(u.env, "PATH="+os.Getenv("PATH"))
	return u
}

// plant copies a built-in variant to a file, and replaces a part of it.
func (u *user) plant(file, opAndVariant, old, replacement string) {
	u.Helper()
	u.run(0, "op copy "+opAndVariant+" --output", file)
	if !strings.Contains(u.read(file), old) {
		u.Fatalf("%s has no %q", opAndVariant, old)
	}
	u.write(file, strings.Replace(u.read(file), old, replacement, 1))
}

// ends wants the last line of the results to start with prefix.
func (o outcome) ends(prefix string) outcome {
	o.Helper()
	if lines := strings.Split(strings.TrimSpace(o.stdout), "\n"); !strings.HasPrefix(lines[len(lines)-1], prefix) {
		o.Errorf("%s: the last line does not start with %q:\n%s", o.line, prefix, o.stdout)
	}
	return o
}

func TestOpListSaysWhatFits(t *testing.T) {
	u := newUser(t, "llama")
	u.run(0, "op list attn_decode").prints("attn_decode: q[rows,heads,dim]", "portable     fits 11 of 12 cases: needs a head size")
	must(t, os.Remove(u.path("m/model.safetensors")))
	u.run(0, "op list --model m --batch 3 --input-len 50 --chunked-prefill-size 64 --kernel attn_decode=plain --json-model-override-args", `{"head_dim": 10}`).
		prints("chunk 1 of 3", "seqs=1 ctx=28", "decode of batch 3 at depth 50", "seqs=3 ctx=50, 2 in the step", "portable     needs a head size", "plain        runs")
	u.run(0, "op list matmul --model meta-llama/Llama-3.2-1B --mem-fraction-static 1e-9 --stage decode").prints("matmul at rows=1 n=128256 k=2048, only within a fused op")
}

func TestOpCheckPassesAndFails(t *testing.T) {
	u := newKernelWriter(t, "qwen3")
	u.run(0, "op check norm rope --device cpu").prints("bfloat16, float16, float32", "ok on 168 cases").ends("PASS")
	u.run(0, "op check --model m --variant plain portable unfused --batch 3 --input-len 19").prints("decode of batch 3", "ok, with row errors").ends("PASS")
	u.run(1, "op check copy --variant avx2").ends("FAIL: avx2 is not run")

	u.plant("add.c", "add plain", "get(&a->b,", "1.01f * get(&a->b,")
	u.run(1, "op check add --kernel-file add.c").prints("WRONG on 21 of 21 cases", "sha256", " launches", "registers").ends("FAIL")
	u.run(1, "op check copy --kernel-file add.c").ends("FAIL: add.c is not run")
	u.run(1, "op bench --model m --kernel-file add.c --stage decode --variant plain").ends("FAIL: add.c is not run")

	// No awkward case has so many rows, and no other size just so many.
	u.plant("deep.c", "add plain", "put(", "if (r != 40 || a->y.shape[0] != 41) put(")
	u.run(0, "op check add --kernel-file deep.c --dtype float32").ends("PASS")
	u.run(1, "op check add --kernel-file deep.c --model m --input-len 41").prints("row 40 of y has ").ends("FAIL")
}

func TestOpBenchPrintsBothFormats(t *testing.T) {
	u := newKernelWriter(t, "mistral")
	u.run(0, "op copy attn_decode plain")
	const line = "op bench attn_decode --model m --stage decode --input-len 3 9 --repeat 2 --kernel-file attn_decode.c "
	u.run(0, line).prints("µs", "GB/s", "TFLOP/s", "ceiling", "ctx=9 window=", "attn_decode.c", "no cold figure", "launches")
	o := u.run(0, line+"--format go --variant plain attn_decode.c")
	result := regexp.MustCompile(`^BenchmarkAttnDecode/device=cpu(/\w+=\w+)+/cache=warm/variant=[\w.]+\t\d+\t[\d.]+ ns/op(\t[\d.e+-]+ [\w/-]+)+\n$`)
	results := 0
	for line := range strings.Lines(o.stdout) {
		if result.MatchString(line) {
			results++
		} else if !regexp.MustCompile(`^(# |Unit |[a-z-]+: )`).MatchString(line) {
			t.Errorf("%q is not of the format", line)
		}
	}
	if results != 8 {
		t.Errorf("two samples of two variants at two depths give\n%s", o.stdout)
	}
}

func TestOpRefusesBadInput(t *testing.T) {
	u := newUser(t, "gpt2")
	u.refuses(2, "op check matmull", `"matmull" is neither`)
	u.refuses(2, "op bench matmul", "--model-path is required")
	u.refuses(2, "op bench --model m --batch 8 --max-running-requests 4", "raise that")
	u.refuses(1, "op check absent.safetensors", "absent.safetensors")
	u.refuses(1, "op check m/reference.safetensors", "not a usable saved op", "tacho-op/1")
	u.refuses(1, "op list rope --model m", "no step of this model has the op rope")
	u.refuses(1, "op bench --model m --input-len 100000", "lower --input-len")
	u.refuses(1, "op list --model m --kernel matmul=absent", `"absent" does not exist`)
	u.run(1, "op bench attn_decode --model meta-llama/Llama-3.2-1B --stage decode --batch 65536 --input-len 100000").says("use a smaller batch")
	u.run(0, "op list add --batch 2").says("--batch-size is ignored")

	u.write("mine.c", "precious")
	u.refuses(1, "op copy add --output mine.c", "not overwritten")
	u.refuses(2, "op copy add --output mine.cu", "must end in .c")
	u.refuses(1, "op copy gather avx2", "no built-in variant")
	u.refuses(1, "op copy norm_qkv_rope", "only in parts")
	u.refuses(2, "op copy", "name one of the ops")
	if u.read("mine.c") != "precious" {
		t.Error("a file was overwritten")
	}
}

// It can fail only on processors that round by default.
func TestOpBenchRoundsNoFinerTypeThanBFloat16(t *testing.T) {
	o := newUser(t, "llama").run(0, "op bench matmul --shape rows=8 n=64 k=128 --dtype float32 --quantization fp8 --repeat 1 --format go")
	if !strings.Contains(o.stdout, "variant=") || strings.Contains(o.stdout, "avx512bf16") {
		t.Errorf("it timed:\n%s", o.stdout)
	}
}
