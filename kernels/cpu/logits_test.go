package cpu_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"tacho/kernels"
	"tacho/kernels/optest"
)

// BenchmarkLogits times the ops that no step of `tacho op bench` has, on one thread.
func BenchmarkLogits(b *testing.B) {
	const rows, vocab, entries = 16, 151936, 512
	dev, rng := open(b, 1), rand.New(rand.NewPCG(1, 2))
	tensor := func(t kernels.DType, value func(i int) float64, shape ...int) kernels.Tensor {
		x, err := dev.Alloc(t, shape...)
		must(b, err)
		values, data := make([]float64, x.Len()), make([]byte, x.Bytes())
		for i := range values {
			values[i] = value(i)
		}
		kernels.Encode(data, t, values)
		must(b, dev.Write(x, data))
		return x
	}
	one := func(int) float64 { return 1 }
	logits := tensor(kernels.F32, func(int) float64 { return 3 * rng.NormFloat64() }, rows, vocab)
	record := kernels.NewBuilder(0, kernels.F32)
	record.Penalize(tensor(kernels.F32, one, rows, vocab), logits, kernels.Penalties{
		Starts: tensor(kernels.I32, func(r int) float64 { return float64(r * entries) }, rows+1),
		IDs:    tensor(kernels.I32, func(i int) float64 { return float64(i * 293 % vocab) }, rows*entries),
		Factor: tensor(kernels.F32, one, rows*entries), Shift: tensor(kernels.F32, one, rows*entries),
	})
	for _, k := range []int{5, 128} {
		record.Score(tensor(kernels.F32, one, rows), tensor(kernels.I32, one, rows, k), tensor(kernels.F32, one, rows, k), logits, tensor(kernels.I32, one, rows))
	}
	ops, err := record.Ops()
	must(b, err)
	ops, err = kernels.Select(dev, ops, nil)
	must(b, err)
	for i, op := range ops {
		b.Run(fmt.Sprintf("op=%s/k=%d/variant=%s", op.Def.Name, op.Dims()["k"], op.Variant), func(b *testing.B) {
			for b.Loop() {
				must(b, optest.Run(dev, ops[i:i+1], kernels.Options{}))
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*rows), "µs/row")
		})
	}
}
