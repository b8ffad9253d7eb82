package cpu_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"

	"tacho/kernels"
	"tacho/kernels/optest"
)

// awkwardRows returns rows of very different sizes: random, constant, zero, or with one huge element.
func awkwardRows(seed uint64, rows, k int) (values []float64, data []byte) {
	rng := rand.New(rand.NewPCG(seed, 0))
	for r := range rows {
		size, huge := math.Pow(10, float64(rng.IntN(17)-8)), rng.IntN(k)
		for i := range k {
			values = append(values, size*[]float64{rng.NormFloat64(), 1.3, 0, rng.NormFloat64()}[r%4])
			if r%4 == 3 && i == huge {
				values[len(values)-1] = 3000 * size
			}
		}
	}
	data = make([]byte, 2*len(values))
	kernels.Encode(data, kernels.BF16, values)
	kernels.Decode(values, kernels.BF16, data)
	return values, data
}

// Adding inputs to weights loses the smaller, unless each row is scaled first.
func TestWinogradKeepsFloat32Precision(t *testing.T) {
	const rows, n, k = 48, 64, 1000
	dev := open(t, 2)
	inputs, _ := awkwardRows(1, rows, k)
	weights, stored := awkwardRows(2, n, k)
	w, err := dev.LoadWeight(kernels.BF16, kernels.WeightSource{{Rows: n, Cols: k, Type: kernels.BF16, Data: stored}})
	must(t, err)
	x, err := dev.Alloc(kernels.F32, rows, k)
	must(t, err)
	y, err := dev.Alloc(kernels.F32, rows, n)
	must(t, err)
	data := make([]byte, x.Bytes())
	kernels.Encode(data, kernels.F32, inputs)
	must(t, dev.Write(x, data))

	b := kernels.NewBuilder(0, kernels.F32)
	b.MatMul(y, x, kernels.Linear{Weight: w})
	b.MatMul(y.Slice(0, 0, 8), x.Slice(0, 0, 8), kernels.Linear{Weight: w})
	ops, err := b.Ops()
	must(t, err)
	if !slices.Contains(dev.Variants(ops[0]), kernels.Variant{Name: "winograd", Saves: float64(float32(1.0 / 3))}) {
		t.Skip("this processor does not run winograd")
	}
	ops, err = kernels.Select(dev, ops, nil)
	must(t, err)
	if cost := ops[0].Cost(nil); ops[0].Variant != "winograd" || cost.Saved != cost.FLOPs/3 || ops[1].Variant == "winograd" {
		t.Fatalf("%d rows get %s at %+v, and 8 get %s", rows, ops[0].Variant, cost, ops[1].Variant)
	}
	must(t, optest.Run(dev, ops[:1], kernels.Options{}))
	got := make([]float64, y.Len())
	must(t, dev.Read(data[:y.Bytes()], y))
	kernels.Decode(got, kernels.F32, data)
	for i, sum := range got {
		a, b := inputs[i/n*k:][:k], weights[i%n*k:][:k]
		// A plain float32 sum of k products may be off by k roundings of this.
		if want, lengths := floats.Dot(a, b), floats.Norm(a, 2)*floats.Norm(b, 2); !(math.Abs(sum-want) <= 64*0x1p-24*lengths) {
			t.Fatalf("row %d by column %d is %g, want %g, of lengths %g", i/n, i%n, sum, want, lengths)
		}
	}
}
