package cpu_test

import (
	"slices"
	"strings"
	"testing"

	"tacho/kernels"
	"tacho/kernels/cpu"
	"tacho/kernels/optest"
)

func open(t testing.TB, threads int) kernels.Device {
	t.Helper()
	dev, err := cpu.Open(cpu.Options{Threads: threads, NoSelfCheck: true})
	must(t, err)
	t.Cleanup(func() { must(t, dev.Close()) })
	return dev
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scaledOps reach all the code that knows of block scales.
var scaledOps = []string{"embed", "embed_part", "matmul", "expert_matmul", "norm_experts_act"}

func TestEveryVariantMatchesTheReference(t *testing.T) {
	reasons := map[string]string{} // of each variant; empty once it has run
	for dtype, threads := range map[kernels.DType]int{kernels.F32: 1, kernels.BF16: 2, kernels.F16: 5, kernels.I8: 3, kernels.FP8: 2, kernels.MXFP4: 3, kernels.NVFP4: 1} {
		dev := open(t, threads)
		for _, c := range append(optest.Cases(), optest.SpreadCases()...) {
			if testing.Short() && (dtype == kernels.F16 || dtype == kernels.F32) && strings.HasPrefix(c.Op, "norm_") { // they share all but their ends with matmul
				continue
			}
			if dtype.ScaleBlock() > 0 && !slices.Contains(scaledOps, c.Op) {
				continue
			}
			checker := optest.Checker{Device: dev, DType: dtype}
			if testing.Short() && dtype != kernels.BF16 { // as under emulation, which is for the processor's own code
				checker.Only = func(_ kernels.Op, variant string) bool {
					return variant != kernels.Plain && variant != kernels.Unfused && variant != "portable"
				}
			}
			results, err := checker.Check(c)
			must(t, err)
			for _, r := range results {
				if r.Err != nil {
					t.Errorf("%s, %v, variant %s: %v", c.Name, dtype, r.Name, r.Err)
				}
				if unsupported, seen := reasons[c.Op+"/"+r.Name]; !seen || unsupported != "" {
					reasons[c.Op+"/"+r.Name] = r.Unsupported
				}
			}
		}
	}
	for variant, unsupported := range reasons {
		if strings.HasPrefix(unsupported, "needs a processor") {
			t.Run(variant, func(t *testing.T) { t.Skip(unsupported) })
		} else if unsupported != "" {
			t.Errorf("no case reaches %s, which %s", variant, unsupported)
		}
	}
	for _, d := range kernels.Defs() {
		if unsupported, ok := reasons[d.Name+"/plain"]; !ok || unsupported != "" {
			t.Errorf("%s has no case, or no plain variant", d.Name)
		}
	}
}

// Rows lie 2^31 elements apart in memory that is otherwise never touched.
func TestOffsetsPast32Bits(t *testing.T) {
	const n, apart = 32, 1 << 31
	dev := open(t, 2)
	sparse, err := dev.Alloc(kernels.F32, 2, apart+2*n)
	must(t, err)
	x, y := sparse.Slice(1, 0, n), sparse.Slice(1, n, n)
	w, err := dev.LoadWeight(kernels.BF16, kernels.WeightSource{{Rows: n, Cols: n, Mean: 1}})
	must(t, err)
	row, values := make([]byte, 4*n), make([]float32, n)
	for r := range 2 {
		kernels.Encode(row, kernels.F32, slices.Repeat([]float32{float32(r + 1)}, n))
		must(t, dev.Write(x.Slice(0, r, 1), row))
	}

	b := kernels.NewBuilder(0, kernels.F32)
	b.MatMul(y, x, kernels.Linear{Weight: w})
	ops, err := b.Ops()
	must(t, err)
	for _, v := range dev.Variants(ops[0]) {
		if v.Unsupported != "" {
			continue
		}
		must(t, dev.Write(y.Slice(0, 1, 1), make([]byte, 4*n)))
		ops[0].Variant = v.Name
		p, err := dev.Compile(ops, kernels.Tensor{}, y.Slice(0, 1, 1), kernels.Options{Timed: true})
		must(t, err)
		must(t, p.Start(nil))
		must(t, p.Wait(row))
		if trace := p.Trace(); len(trace) != 1 || trace[0].Op.Variant != v.Name || trace[0].Time <= 0 {
			t.Errorf("%s: trace is %v", v.Name, trace)
		}
		must(t, p.Close())
		if kernels.Decode(values, kernels.F32, row); values[n-1] != 2*n {
			t.Errorf("%s: the far row is %v, want all %d", v.Name, values, 2*n)
		}
	}
}
