package check_test

import (
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"tacho/bench/check"
	"tacho/bench/internal/benchtest"
	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/kernels"
	"tacho/kernels/cpu"
	"tacho/kernels/ref"
)

var must = benchtest.Must

func TestFixturesMatchTransformers(t *testing.T) {
	folders, _ := filepath.Glob("../../testdata/models/*")
	if len(folders) < 6 {
		t.Fatalf("the fixtures are %v", folders)
	}
	for _, folder := range folders {
		ckpt, err := checkpoint.Open(t.Context(), folder, checkpoint.Options{})
		must(t, err)
		want, err := check.ReadReference(filepath.Join(folder, "reference.safetensors"))
		must(t, err)
		for _, dtype := range []kernels.DType{kernels.F32, kernels.BF16, kernels.F16} {
			for _, name := range []string{"ref", "ref rounded", "cpu", "cpu plain", "cpu portable", "cpu unfused"} {
				t.Run(filepath.Base(folder)+"/"+dtype.String()+"/"+name, func(t *testing.T) {
					o := engine.Options{DType: dtype}
					open := func() (kernels.Device, error) { return cpu.Open(cpu.Options{NoSelfCheck: true}) }
					switch device, variant, _ := strings.Cut(name, " "); {
					case name == "ref rounded":
						open = func() (kernels.Device, error) { return ref.Open(ref.Options{Round: dtype}) }
					case device == "ref":
						open = func() (kernels.Device, error) { return ref.Open(ref.Options{}) }
					case variant != "":
						o.Kernels = map[string]string{kernels.AllOps: variant}
					}
					dev, err := open()
					must(t, err)
					defer dev.Close()
					e, err := engine.Open(t.Context(), dev, ckpt, o)
					must(t, err)
					defer e.Close()
					got, err := check.Run(t.Context(), e, want.Sequences, 4)
					must(t, err)

					yardstick := want.Yardstick
					if dtype == kernels.F32 {
						yardstick = 0
					}
					report := check.Compare(got, want.Sequences, 4, check.NewTolerance(dtype, yardstick, "").For(ckpt.Config))
					if report.Failure() != "" || dtype == kernels.F32 && !(report.MaxAbsError() < 2e-3) {
						report.Print(t.Output())
						t.Fail()
					}
				})
			}
		}
	}
}

// sequence has four positions in each of prefill, extend and decode, whose rows have the given errors.
func sequence(errors ...float32) []check.Sequence {
	s := check.Sequence{Tokens: make([]int32, 12), PromptLen: 8}
	s.Positions = s.AllPositions()
	for _, e := range append(errors, make([]float32, 12-len(errors))...) {
		s.Logits = append(s.Logits, []float32{1, e})
	}
	return []check.Sequence{s}
}

func TestVerdicts(t *testing.T) {
	nan, f32, bf16 := float32(math.NaN()), check.NewTolerance(kernels.F32, 0, ""), check.NewTolerance(kernels.BF16, 0.01, "")
	for _, tc := range []struct {
		tolerance check.Tolerance
		errors    []float32
		want      string
	}{
		{f32, []float32{9e-4, 9e-4, 9e-4, 9e-4}, "PASS"},
		{f32, []float32{5: 11e-4}, "FAIL: in extend a row's error is 0.0011"},
		{bf16, []float32{0.014, 0.014, 0.014, 0.049}, "PASS"},
		{bf16, []float32{3: 0.051}, "FAIL: in prefill a row's error is 0.051, past the limit of 0.05; the worst row is at sequence 0, position 3"},
		{bf16, []float32{9: 0.016, 0.016, 0.016}, "FAIL: in decode the median row error is 0.016"}, // though the median of all is 0
		{bf16, []float32{11: nan}, "FAIL: in decode a row holds a NaN"},
		{f32, []float32{float32(math.Inf(-1))}, "FAIL: in prefill a row holds a NaN"},
	} {
		var out strings.Builder
		check.Compare(sequence(tc.errors...), sequence(), 4, tc.tolerance).Print(&out)
		if lines := strings.Split(strings.TrimSpace(out.String()), "\n"); !strings.HasPrefix(lines[len(lines)-1], tc.want) {
			t.Errorf("%v: got\n%swant %s", tc.errors, out.String(), tc.want)
		}
	}
}

func TestFigures(t *testing.T) {
	var out strings.Builder
	check.Compare(sequence(2), sequence(), 0, check.Tolerance{}).Print(&out)
	// KL from softmax(1, 0) to softmax(1, 2) is tanh(1/2).
	if want := "prefill 8 2.00e+00 0.00e+00 2.00e+00 4.62e-01 7/8 extend 0 -"; !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
		t.Errorf("got\n%swant %s", out.String(), want)
	}
}

func TestAReferenceReadsBack(t *testing.T) {
	want, err := check.ReadReference("../../testdata/models/qwen2/reference.safetensors")
	must(t, err)
	path := filepath.Join(t.TempDir(), "copy")
	must(t, want.Write(path))
	got, err := check.ReadReference(path)
	must(t, err)
	if diff := cmp.Diff(want, got); diff != "" || len(got.Sequences[0].Hidden) != 2 || got.Yardstick == 0 {
		t.Errorf("the copy differs: %s", diff)
	}
}
