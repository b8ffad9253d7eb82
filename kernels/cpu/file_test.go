package cpu_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"tacho/kernels"
	"tacho/kernels/internal/revisiontest"
	"tacho/kernels/optest"
)

func source(t *testing.T, dev kernels.Device, op, variant string) string {
	text, _, err := dev.(kernels.Extensible).Source(op, variant)
	must(t, err)
	return text
}

// load saves text under an awkward path, as the variant "mine".
func load(t *testing.T, dev kernels.Device, text string) error {
	path := filepath.Join(t.TempDir(), `my "é" kernel.c`)
	must(t, os.WriteFile(path, []byte(text), 0o666))
	return dev.(kernels.Extensible).LoadFile("mine", path)
}

// verdict returns the first fault of "mine" on an op's cases.
func verdict(t *testing.T, dev kernels.Device, op string) string {
	fault := "it fits no case"
	for _, c := range optest.Cases() {
		if c.Op != op {
			continue
		}
		results, err := optest.Checker{Device: dev, DType: kernels.BF16, Only: func(_ kernels.Op, name string) bool { return name == "mine" }}.Check(c)
		must(t, err)
		switch r := results[0]; {
		case r.Err != nil:
			return r.Err.Error()
		case r.Unsupported == "":
			fault = ""
		case fault != "":
			fault = r.Unsupported
		}
	}
	return fault
}

func TestEveryOpHasAFileToStartFrom(t *testing.T) {
	dev := open(t, 2)
	opsOf := map[string][]string{}
	for _, d := range kernels.Defs() {
		for _, variant := range []string{"plain", "portable"} {
			if text, _, err := dev.(kernels.Extensible).Source(d.Name, variant); err == nil {
				opsOf[text] = append(opsOf[text], d.Name)
			} else if variant == "plain" && !d.Fused() {
				t.Error(err)
			}
		}
	}
	for text, ops := range opsOf {
		must(t, load(t, dev, text))
		for _, op := range ops {
			if fault := verdict(t, dev, op); fault != "" {
				t.Errorf("a copy of a variant of %s: %s", op, fault)
			}
		}
	}
}

func TestAFileIsDescribedAndReplaced(t *testing.T) {
	dev := open(t, 2)
	good := "\ufeff" + strings.ReplaceAll(source(t, dev, "attn_decode", "portable"), "\n", "\r\n")
	must(t, load(t, dev, good))
	file := func() kernels.File { return dev.(kernels.Extensible).Files()[0] }
	if f := file(); f.SHA256 != fmt.Sprintf("%x", sha256.Sum256([]byte(good))) || f.Launches != 0 || !slices.Equal(f.Ops, []string{"attn_decode", "attn_verify"}) ||
		!slices.ContainsFunc(f.Kernels, func(k kernels.Kernel) bool { return k.Name == "attend_slice" && k.Registers > 4 }) {
		t.Errorf("the file is %+v", f)
	}
	if fault := verdict(t, dev, "attn_decode"); fault != "" || file().Launches == 0 || file().Launches%2 != 0 {
		t.Errorf("%q after %d launches of two phases", fault, file().Launches)
	}
	must(t, load(t, dev, strings.Replace(good, "a->scale * M_LOG2E", "a->scale * M_LOG2E * 1.01", 1)))
	if fault := verdict(t, dev, "attn_decode"); !strings.Contains(fault, "should be") || len(dev.(kernels.Extensible).Files()) != 1 {
		t.Errorf("a wrong scale gives %q", fault)
	}
}

func TestAFileIsCompiledForTheTypesThatItMeets(t *testing.T) {
	dev := open(t, 2)
	_, err := dev.LoadWeight(kernels.F16, kernels.WeightSource{{Rows: 1, Cols: 1}})
	must(t, err)
	must(t, load(t, dev, source(t, dev, "matmul", "portable")))
	before := dev.(kernels.Extensible).Files()[0]
	if fault := verdict(t, dev, "matmul"); fault != "" {
		t.Errorf("in bfloat16, which the device did not hold: %s", fault)
	}
	widens := func(k kernels.Kernel) bool { return strings.HasPrefix(k.Name, "widen_scaled") }
	if after := dev.(kernels.Extensible).Files()[0]; slices.ContainsFunc(before.Kernels, widens) || slices.Equal(before.Kernels, after.Kernels) {
		t.Errorf("its functions were %v, and then %v; want those of float16 alone, and then all", before.Kernels, after.Kernels)
	}
}

func TestBadFilesAreErrors(t *testing.T) {
	dev := open(t, 3)
	add := source(t, dev, "add", "plain")
	for text, want := range map[string]string{
		"int x;\nint y = ;\n": `kernel.c:2:9: error`,
		"int x;\n":            "defines no variant",
		"i\x00n\x00t\x00":     "save it as UTF-8",
		strings.Replace(add, "ROW(add", "ROW(sum", 1):      `"sum", which is no op`,
		"void absent(void);\nvoid f(void) { absent(); }\n": "absent",
	} {
		if err := load(t, dev, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	const file = "#include \"tensor.h\"\nstatic void run(const Job *job) { %s }\n" +
		"static Plan plan(const void *args, int threads) { %s }\nVARIANT(add, \"\", TIER_PLAIN, plan)\n"
	const many = "return (Plan){.phases = {{run, 64}}};"
	const overrun = `volatile int row[16], *to = row; __asm__("" : "+r"(to)); for (int i = 0; i < 16000; i++) to[i] = -1; *(volatile int *)8 = 1;`
	for text, want := range map[string]string{
		fmt.Sprintf(file, "*(volatile int *)8 = 1;", many):                            "add (variant mine) failed on cpu: segmentation fault",
		fmt.Sprintf(file, "", "*(volatile int *)8 = 1;"+many):                         "faults in its plan",
		fmt.Sprintf(file, "", "return (Plan){.phases = {{run}}};"):                    "no job",
		"#include <stdlib.h>\n" + fmt.Sprintf(file, "abort();", many):                 "failed on cpu: aborted",
		fmt.Sprintf(file, "volatile char deep[1 << 28]; deep[job->index] = 1;", many): "segmentation fault",
		fmt.Sprintf(file, overrun, many):                                              "add (variant mine) failed on cpu",
		add:                                                                           "",
	} {
		must(t, load(t, dev, text))
		if got := verdict(t, dev, "add"); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("got %q, want %q", got, want)
		}
	}

	defer func() {
		if recover() == nil {
			t.Error("Go no longer sees its own faults")
		}
	}()
	t.Log(*[]*int{nil}[0])
}

// No built-in variant runs norm_qkv_rope whole, and the file's matmul is only a part of it.
func TestAFileRunsOnlyWhereItIsPreferred(t *testing.T) {
	dev := open(t, 1)
	b := kernels.NewBuilder(0, kernels.F32)
	cache := b.Temp(1, 1, 1, 32)
	b.NormQKVRope(b.Temp(1, 1, 32), kernels.KV{K: cache, V: cache}, b.Temp(1, 8), kernels.Norm{Weight: b.Temp(8)},
		kernels.Linear{Weight: kernels.Weight{Data: b.Temp(96, 8)}}, kernels.Rotation{}, b.TempOf(kernels.I32, 1))
	ops, err := b.Ops()
	must(t, err)
	for _, op := range []string{"norm_qkv_rope", "matmul"} {
		must(t, load(t, dev, strings.Replace(source(t, dev, "add", "plain"), "ROW(add", "ROW("+op, 1)))
		for _, preferred := range [][]string{nil, {"mine"}} {
			selected, err := kernels.Select(dev, ops, nil, preferred...)
			must(t, err)
			if runs := slices.ContainsFunc(selected, func(op kernels.Op) bool { return op.Variant == "mine" }); runs != (preferred != nil) {
				t.Errorf("a file for %s, with %q preferred, gives %+v", op, preferred, selected)
			}
		}
	}
}

func TestAReleasedFileFitsUnlessWhatItsOpHasGainedIsInUse(t *testing.T) {
	dev := open(t, 1)
	must(t, dev.(kernels.Extensible).LoadFile("mine", "../../testdata/911a240/add.c"))
	must(t, revisiontest.Check(dev, "mine"))
}

// They are copies of portable and winograd, which hold their own helpers and include today's headers.
func TestReleasedCopiesOfTunedVariantsRun(t *testing.T) {
	for _, op := range []string{"attn_prefill", "matmul"} {
		if op == "matmul" && runtime.GOARCH != "amd64" {
			continue
		}
		dev := open(t, 2)
		must(t, dev.(kernels.Extensible).LoadFile("mine", "../../testdata/911a240/"+op+".c"))
		if fault := verdict(t, dev, op); fault != "" && !strings.HasPrefix(fault, "needs a processor") {
			t.Errorf("%s: %s", op, fault)
		}
	}
}

func TestAFilesInputsAreAllThatIsTheUsersOwn(t *testing.T) {
	dev, dir := open(t, 1), t.TempDir()
	text := source(t, dev, "add", "plain")
	must(t, os.Mkdir(dir+"/inc", 0o777))
	must(t, os.WriteFile(dir+"/inc/op.h", []byte("#define FIXED 1\n"), 0o666))
	must(t, os.WriteFile(dir+"/more.a", []byte("!<arch>\n"), 0o666))
	must(t, os.WriteFile(dir+"/k.c", []byte("//: flags -isystem inc more.a\n#include <op.h>\n"+text), 0o666))
	must(t, dev.(kernels.Extensible).LoadFile("mine", dir+"/k.c"))
	if got := dev.(kernels.Extensible).Files()[0].Inputs; !slices.Equal(got, []string{dir + "/inc/op.h", dir + "/more.a"}) {
		t.Errorf("the inputs are %q", got)
	}
	if err := load(t, dev, "//: tune FIXED 1 2\n#define FIXED 1\n"+text); err == nil || !strings.Contains(err.Error(), "#ifndef FIXED") {
		t.Errorf("got %v for a tuned name that is defined again", err)
	}
}
