package check_test

import (
	"slices"
	"strings"
	"testing"

	"tacho/bench/check"
	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/kernels"
	"tacho/kernels/cpu"
	"tacho/kernels/ref"
)

// racy claims graphs and overlap, and is slightly off in the programs that it is told to be.
type racy struct {
	kernels.Device
	off func(kernels.Options) bool
}

func (d racy) Info() kernels.Info {
	info := d.Device.Info()
	info.Graphs, info.Overlap = true, true
	return info
}

func (d racy) Compile(ops []kernels.Op, in, out kernels.Tensor, o kernels.Options) (kernels.Program, error) {
	ops = slices.Clone(ops)
	for i, op := range ops {
		if op.Def.Name == "attn_decode" && d.off(o) {
			ops[i].Attr = []float64{op.Attr[0] * 1.00001, op.Attr[1]}
		}
	}
	return d.Device.Compile(ops, in, out, o)
}

func load(t *testing.T, dev kernels.Device, fixture string, o engine.Options) (*engine.Engine, []check.Sequence) {
	t.Cleanup(func() { must(t, dev.Close()) })
	ckpt, err := checkpoint.Open(t.Context(), "../../testdata/models/"+fixture, checkpoint.Options{})
	must(t, err)
	r, err := check.ReadReference("../../testdata/models/" + fixture + "/reference.safetensors")
	must(t, err)
	e, err := engine.Open(t.Context(), dev, ckpt, o)
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	return e, r.Sequences
}

func TestTheHuntComparesGraphsAndOverlap(t *testing.T) {
	for want, off := range map[string]func(kernels.Options) bool{
		"graph against eager":  func(o kernels.Options) bool { return o.Graph },
		"overlap against none": func(o kernels.Options) bool { return !o.NoOverlap },
		"":                     func(kernels.Options) bool { return false },
	} {
		dev, err := cpu.Open(cpu.Options{})
		must(t, err)
		e, seqs := load(t, racy{dev, off}, "llama", engine.Options{DType: kernels.F32, DecodeBatches: []int{8}})
		var out strings.Builder
		failure, err := check.Hunt(t.Context(), e, seqs, 4, check.NewTolerance(kernels.F32, 0, ""), "", &out)
		must(t, err)
		if part, _, _ := strings.Cut(failure, ":"); part != want || strings.Count(out.String(), "WRONG") > 1 || strings.Contains(out.String(), "not compared") {
			t.Errorf("got\n%swant a fault in %q", &out, want)
		}
	}
}

func TestRoundingIsNoFault(t *testing.T) {
	for _, fixture := range []string{"gpt2", "qwen3"} {
		for _, dtype := range []kernels.DType{kernels.BF16, kernels.F16} {
			dev, err := ref.Open(ref.Options{Round: dtype})
			must(t, err)
			e, seqs := load(t, dev, fixture, engine.Options{DType: dtype})
			var out strings.Builder
			if found, err := check.Locate(t.Context(), e, seqs, 4, "", &out); found || err != nil {
				t.Errorf("%s in %v: %v\n%s", fixture, dtype, err, &out)
			}
		}
	}
}
