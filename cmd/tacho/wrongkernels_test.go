package main

import (
	"encoding/json"
	"strings"
	"testing"

	"tacho/bench/check"
)

// verdict runs a command line with --json, and wants the verdict to go with the exit status.
func (u *user) verdict(status int, line string) (v check.Verdict) {
	u.Helper()
	o := u.run(status, line+" --json")
	must(u.T, json.Unmarshal([]byte(o.stdout), &v))
	if v.Passed != (status == 0) || v.Passed != (v.Fault == nil) || v.Summary == "" {
		u.Fatalf("%s: the verdict is %s", line, o.stdout)
	}
	return v
}

// blames wants a check to fail for that cause, in that op of the file k.c or k.cu.
func (u *user) blames(line string, cause check.Cause, op string) check.Fault {
	u.Helper()
	v := u.verdict(1, line)
	if f := v.Fault; f.Cause != cause || f.Op != op || !strings.HasPrefix(f.Variant, "k.c") {
		u.Errorf("%s: want the cause %q in %s, got %+v: %s", line, cause, op, *f, v.Summary)
	}
	return *v.Fault
}

const checkFile = "check --model m --save-op= --kernel-file k.c"

func TestPlainCheckFailsWrongKernels(t *testing.T) {
	const keys = "p <= position; p++) {"
	for name, c := range map[string]struct {
		op, right, wrong string
		cause            check.Cause
	}{
		"it stops after 64 keys":         {"attn_decode", "p <= position", "p <= min(position, 63)", check.WrongResult},
		"it drops the newest past 2,048": {"attn_decode", "p <= position", "p <= position - (position > 2048)", check.WrongResult},
		"it drops the oldest past 4,096": {"attn_decode", keys, keys + " if (!p && position > 4096) continue;", check.WrongResult},
		"it drops a key at an edge":      {"attn_decode", keys, keys + " if (p == 1024 && position > p) continue;", check.WrongResult},
		"it has no window":               {"attn_decode", "window_start(a, position)", "0", check.WrongResult},
		"it takes the scale for granted": {"attn_decode", "a->scale", "1 / sqrtf(dim)", check.WrongResult},
		"its softmax can overflow":       {"attn_decode", "fmaxf(top, score)", "0", check.WrongResult},
		"it overruns its scratch":        {"attn_decode", ".local_floats = q->shape[2]", ".local_floats = 16", check.Crash},
		"it drops eps":                   {"norm", " + a->eps", "", check.WrongResult},
		"it skips the rows past 255":     {"norm", "h < a->y.shape[1]", "h < a->y.shape[1] && job->index < 256", check.WrongResult},
		"it always samples 7":            {"sample", "return best;", "return 7;", check.WrongResult},
		"it is always greedy": {
			"sample", "sample(job, greedy);",
			"const SampleArgs *a = job->args; ((int32_t *)a->tokens.data)[job->index] = greedy((float *)a->logits.data + row_at(&a->logits, job->index), a->logits.shape[1]);",
			check.WrongResult,
		},
		"it clamps its input":  {"activate", "switch (", "x = fminf(x, 30); switch (", check.WrongResult},
		"it changes its input": {"activate", " * up);", " * up), put(&a->x, x + i, 0);", check.StrayWrite},
		"it faults":            {"activate", "job->args", "(void *)8", check.Crash},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newKernelWriter(t, "llama")
			u.plant("k.c", c.op+" plain", c.right, c.wrong)
			u.write("k.c", strings.Replace(u.read("k.c"), `VARIANT(attn_prefill, "plain", TIER_PLAIN, plan)`, "", 1))
			u.blames(checkFile, c.cause, c.op)
		})
	}
}

func TestAVerdictHasOneDiagnosis(t *testing.T) {
	u := newKernelWriter(t, "llama")
	u.plant("k.c", "attn_decode plain", "a->scale", "1.03f * a->scale")
	o := u.run(1, checkFile).ends("FAIL: layer 0 attn_prefill (variant k.c) differs from float64")
	if lines := strings.Split(strings.TrimSpace(o.stdout), "\n"); len(lines) != 3 || !strings.HasPrefix(lines[0], "first bad op: layer 0 attn_prefill") {
		t.Errorf("it says more than where the fault is:\n%s", o.stdout)
	}
	f := u.blames(checkFile+" --save-op bad", check.WrongResult, "attn_prefill")
	if f.Layer == nil || *f.Layer != 0 || f.Value < 10*f.Limit || f.Limit == 0 || f.Saved != "bad" || !strings.Contains(f.Shape, "heads=") {
		t.Errorf("the fault is %+v", f)
	}

	v := u.verdict(0, "check --model m")
	for _, tally := range v.Ops {
		if tally.Op == "attn_decode" && (tally.InSteps == 0 || tally.Keys < 8000 || tally.Rows < 257) {
			t.Errorf("a pass rests on %+v", tally)
		}
	}
	if len(v.Ops) < 8 || len(v.Logits) != 3 {
		t.Errorf("the verdict is %+v", v)
	}
}

func TestTheCorrectnessTestHasTheVerdictOfCheck(t *testing.T) {
	u := newKernelWriter(t, "llama")
	const line = "bench --model m --correct --kernel-file "
	u.plant("seven.c", "sample plain", "return best;", "return 7;")
	u.run(1, line+"seven.c").prints("input_ids=").ends("FAIL: sample (variant seven.c)")
	u.plant("silu.c", "activate plain", "return x / (1", "return 2 * x / (1")
	u.run(1, line+"silu.c").prints("input_ids=").ends("FAIL: layer 0 activate (variant silu.c)")
}

func TestThereIsNoPassOnNothing(t *testing.T) {
	u := newKernelWriter(t, "llama")
	const byRow = "PLAIN_BY_ROW(norm, NormArgs, y, run)"
	fitsIf := func(condition string) string {
		return `static Plan plan(const void *args, int threads) {
			const NormArgs *a = args;
			return ` + condition + ` ? (Plan){.phases = {{run, a->y.shape[0]}}} : (Plan){.misfit = "needs other rows"};
		}
		VARIANT(norm, "plain", TIER_PLAIN, plan)`
	}
	u.plant("k.c", "norm plain", byRow, fitsIf("a->y.shape[2] == 12345"))
	for _, line := range []string{checkFile, "op check norm --kernel-file k.c", shortAB + "--b k.c"} {
		o := u.run(1, line).prints("needs other rows").ends("FAIL: k.c is not run")
		if strings.Contains(o.stdout, "WRONG") || strings.Contains(o.stdout, "PASS") {
			t.Errorf("%s prints\n%s", line, o.stdout)
		}
	}

	// No awkward case has the width of a real model.
	u.plant("wide.c", "norm plain", byRow, fitsIf("a->y.shape[2] == 2048"))
	u.run(0, "op check norm --kernel-file wide.c --variant wide.c --dtype bfloat16").prints("cases of meta-llama/Llama-3.2-1B").ends("PASS")
	u.write("wide.c", strings.Replace(u.read("wide.c"), " + a->eps", "", 1))
	u.run(1, "op check norm --kernel-file wide.c --variant wide.c --dtype bfloat16").prints("WRONG").ends("FAIL")
}
