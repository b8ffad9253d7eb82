package cpu_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/floats"

	"tacho/kernels"
	"tacho/kernels/optest"
)

// layer records the products of a layer.
func layer(t *testing.T, dtype kernels.DType, rows int) []kernels.Op {
	b := kernels.NewBuilder(1<<20, kernels.F32)
	cache, l := b.TempOf(dtype, 1, 1, 1, 32), kernels.Linear{Weight: kernels.Weight{Data: b.TempOf(dtype, 96, 8)}}
	b.NormQKVRope(b.Temp(rows, 1, 32), kernels.KV{K: cache, V: cache}, b.Temp(rows, 8), kernels.Norm{Weight: b.Temp(8)}, l, kernels.Rotation{}, b.TempOf(kernels.I32, rows))
	b.NormMatMulAct(b.Temp(rows, 48), b.Temp(rows, 8), kernels.Norm{Weight: b.Temp(8)}, l, kernels.SiLU)
	b.MatMulAdd(b.Temp(rows, 96), b.Temp(rows, 8), l)
	ops, err := b.Ops()
	must(t, err)
	return ops
}

func TestOnlyManyRowsOfBFloat16AreRoundedByDefault(t *testing.T) {
	dev := open(t, 1)
	variants := slices.DeleteFunc(dev.Variants(layer(t, kernels.BF16, 1)[2]), func(v kernels.Variant) bool { return v.Unsupported != "" })
	canRound := slices.ContainsFunc(variants, func(v kernels.Variant) bool { return v.Name == variants[0].Name+"int16" })
	for _, dtype := range []kernels.DType{kernels.BF16, kernels.F16, kernels.F32} {
		for _, rows := range []int{1, 3, 32} {
			selected, err := kernels.Select(dev, layer(t, dtype, rows), nil)
			must(t, err)
			for _, op := range selected {
				want := canRound && dtype == kernels.BF16 && rows == 32 && strings.Contains(op.Def.Name, "matmul")
				if op.Variant == kernels.Plain || (op.Rounds != 0) != want {
					t.Errorf("%s of %d rows of %v gets %s, which rounds to %v", op.Def.Name, rows, dtype, op.Variant, op.Rounds)
				}
			}
		}
	}
}

func TestOneRowOfScaledWeightsGetsTheVariantOfMany(t *testing.T) {
	dev := open(t, 1)
	for _, dtype := range []kernels.DType{kernels.FP8, kernels.MXFP4, kernels.NVFP4} {
		b := kernels.NewBuilder(1<<20, kernels.F32)
		for _, rows := range []int{1, 32} {
			b.MatMul(b.Temp(rows, 16), b.Temp(rows, 32), kernels.Linear{Weight: kernels.Weight{Data: kernels.NewTensor(64, dtype, 16, 32)}})
		}
		ops, err := b.Ops()
		must(t, err)
		ops, err = kernels.Select(dev, ops, nil)
		must(t, err)
		if ops[0].Variant != ops[1].Variant {
			t.Errorf("one row of %v gets %s, and many get %s", dtype, ops[0].Variant, ops[1].Variant)
		}
	}
}

// Each of these changes normal inputs x and weights w, of k to a row, into ones that a shared scale serves badly.
var unevenProducts = map[string]func(x, w []float64, k int){
	"normal":                          func(_, _ []float64, _ int) {},
	"constant":                        func(x, w []float64, _ int) { copy(x, slices.Repeat([]float64{1.3}, len(x))); copy(w, x) },
	"zero":                            func(x, _ []float64, _ int) { clear(x) },
	"squares that underflow":          func(x, _ []float64, _ int) { floats.Scale(1e-23, x) },
	"squares that overflow":           func(_, w []float64, k int) { floats.Scale(0x1p70, w[:k]) },
	"a large input, all alone":        func(x, w []float64, k int) { scale(x, k, 1e6); scale(w, k, 0) },
	"inputs scaled by channel":        func(x, w []float64, _ int) { scale(x, 4, 0x1p12); scale(w, 4, 0x1p-12) },
	"weights scaled by channel":       func(x, w []float64, _ int) { scale(x, 64, 0x1p-12); scale(w, 64, 0x1p12) },
	"one large weight, unused":        func(x, w []float64, k int) { scale(x, k, 0); w[5*k] = 0x1p15 },
	"a large input among equal ones":  func(x, w []float64, _ int) { equalBut(x, 3.5, 30000); equalBut(w, 1, 0) },
	"a large weight among equal ones": func(x, w []float64, _ int) { equalBut(x, 1, 0); equalBut(w, 3.5, 30000) },
	"equal inputs that lose little":   func(x, w []float64, _ int) { equalBut(x, 3.125, 30000); equalBut(w, 1, 0) },
	"a large input, barely used":      func(x, w []float64, k int) { scale(x, k, 0x1p8); scale(w, k, 0x1p-8) },
}

func equalBut(values []float64, usual, odd float64) {
	for i := range values {
		if values[i] = usual; i%128 == 0 {
			values[i] = odd
		}
	}
}

func scale(values []float64, every int, by float64) {
	for i := 0; i < len(values); i += every {
		values[i] *= by
	}
}

// Rounding the inputs to bfloat16 gives a sum an error whose deviation is under 2^-9 of its terms' length.
// Equal inputs all round the same way, by up to 2^-8.
func TestNoVariantIsLessPreciseThanBFloat16(t *testing.T) {
	const rows, n, k = 64, 64, 4096
	dev, rng := open(t, 2), rand.New(rand.NewPCG(1, 2))
	normal := func(n int) (values []float64) {
		for range n {
			values = append(values, rng.NormFloat64())
		}
		return values
	}
	for name, change := range unevenProducts {
		inputs, weights := normal(rows*k), normal(n*k)
		change(inputs, weights, k)
		for variant, got := range products(t, dev, inputs, weights, k) {
			for i, sum := range got {
				terms := floats.MulTo(make([]float64, k), inputs[i/n*k:][:k], weights[i%n*k:][:k])
				if want := floats.Sum(terms); !(math.Abs(sum-want) <= 5*0x1p-9*floats.Norm(terms, 2)+0x1p-8*math.Abs(want)) {
					t.Fatalf("%s, variant %s: row %d by column %d is %g, want %g", name, variant, i/n, i%n, sum, want)
				}
			}
		}
	}
}

// products returns the result of each variant. It rounds the weights to bfloat16 in place.
func products(t *testing.T, dev kernels.Device, inputs, weights []float64, k int) map[string][]float64 {
	stored, data := make([]byte, 2*len(weights)), make([]byte, 4*len(inputs))
	kernels.Encode(stored, kernels.BF16, weights)
	kernels.Decode(weights, kernels.BF16, stored)
	w, err := dev.LoadWeight(kernels.BF16, kernels.WeightSource{{Rows: len(weights) / k, Cols: k, Type: kernels.BF16, Data: stored}})
	must(t, err)
	x, err := dev.Alloc(kernels.F32, len(inputs)/k, k)
	must(t, err)
	y, err := dev.Alloc(kernels.F32, len(inputs)/k, len(weights)/k)
	must(t, err)
	kernels.Encode(data, kernels.F32, inputs)
	must(t, dev.Write(x, data))

	b := kernels.NewBuilder(0, kernels.F32)
	b.MatMul(y, x, kernels.Linear{Weight: w})
	ops, err := b.Ops()
	must(t, err)
	results := map[string][]float64{}
	for _, v := range dev.Variants(ops[0]) {
		if ops[0].Variant = v.Name; v.Unsupported == "" {
			must(t, optest.Run(dev, ops, kernels.Options{Poison: true}))
			must(t, dev.Read(data[:y.Bytes()], y))
			results[v.Name] = make([]float64, y.Len())
			kernels.Decode(results[v.Name], kernels.F32, data)
		}
	}
	return results
}
