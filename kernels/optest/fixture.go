package optest

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"math/rand/v2"

	"tacho/kernels"
)

const (
	guardBytes     = 4096
	poison         = 0xff // a NaN in every floating-point type, and -1 as an integer
	workspaceBytes = 64 << 20
)

// A Fixture is the Builder that a case records its op on, and makes the op's
// operands. Each lies between guard bands. A case runs once for the device and
// once for the reference, and gets the same numbers both times.
type Fixture struct {
	*kernels.Builder
	DType kernels.DType // of weights and caches

	matrixType kernels.DType
	cacheType  kernels.DType
	dev        kernels.Device
	activation kernels.DType // of the device under test
	inputs     kernels.DType // if set, the values of input activations are of this type
	exact      bool          // narrower outputs than float32 are float64 instead
	rng        *rand.Rand
	workspace  kernels.Tensor
	buffers    []buffer
	weights    []kernels.Weight
	err        error
}

// A buffer is an operand with its guard bands, and what they hold before the op runs.
type buffer struct {
	whole, operand kernels.Tensor
	before         []byte
	output         bool
}

// floatType returns the type of the vectors and caches beside matrices of type t.
func floatType(t kernels.DType) kernels.DType {
	if t.Quantized() {
		return kernels.BF16
	}
	return t
}

func newFixture(dev kernels.Device, t, cache, activation, inputs kernels.DType, exact bool) *Fixture {
	f := &Fixture{DType: floatType(t), matrixType: t, cacheType: cmp.Or(cache, floatType(t)), dev: dev, activation: activation, inputs: inputs, exact: exact, rng: rand.New(rand.NewPCG(1, 2))}
	f.workspace, f.err = dev.Alloc(kernels.I32, workspaceBytes/4)
	f.Builder = kernels.NewBuilder(f.workspace.Addr, dev.Activation(f.DType))
	return f
}

func (f *Fixture) free() error {
	err := f.dev.Free(f.workspace)
	for _, b := range f.buffers {
		err = errors.Join(err, f.dev.Free(b.whole))
	}
	for _, w := range f.weights {
		err = errors.Join(err, f.dev.Free(w.Data))
	}
	return err
}

// tensor makes an operand that holds values, or NaN if there are none.
func (f *Fixture) tensor(t kernels.DType, output bool, values []float64, shape ...int) kernels.Tensor {
	if output && f.exact && t.Size() <= 2 {
		values, t = rounded(values, t), kernels.F64
	}
	size := kernels.NewTensor(0, t, shape...).Bytes() + 2*guardBytes
	whole, err := f.dev.Alloc(t, size/t.Size())
	f.err = errors.Join(f.err, err)
	b := buffer{whole, kernels.NewTensor(whole.Addr+guardBytes, t, shape...), bytes.Repeat([]byte{poison}, size), output}
	kernels.Encode(b.before[guardBytes:], t, values)
	f.buffers = append(f.buffers, b)
	return b.operand
}

func rounded(values []float64, t kernels.DType) []float64 {
	data := make([]byte, len(values)*t.Size())
	kernels.Encode(data, t, values)
	kernels.Decode(values, t, data)
	return values
}

func (f *Fixture) normal(mean, std float64, shape ...int) []float64 {
	values := make([]float64, kernels.NewTensor(0, 0, shape...).Len())
	for i := range values {
		values[i] = mean + std*f.rng.NormFloat64()
	}
	return values
}

// Normal returns an activation of mean 0.25 and variance 1.
func (f *Fixture) Normal(shape ...int) kernels.Tensor {
	return f.tensor(f.activation, false, rounded(f.normal(0.25, 1, shape...), cmp.Or(f.inputs, kernels.F64)), shape...)
}

// Output returns an activation full of NaN, which is compared with the reference's.
func (f *Fixture) Output(shape ...int) kernels.Tensor { return f.OutputOf(f.activation, shape...) }

// OutputOf returns an output of type t.
func (f *Fixture) OutputOf(t kernels.DType, shape ...int) kernels.Tensor {
	return f.tensor(t, true, nil, shape...)
}

// Residual returns an output that starts with random values.
func (f *Fixture) Residual(shape ...int) kernels.Tensor {
	return f.tensor(f.activation, true, f.normal(0, 1, shape...), shape...)
}

// Floats returns a float32 input.
func (f *Fixture) Floats(values []float64, shape ...int) kernels.Tensor {
	return f.tensor(kernels.F32, false, values, shape...)
}

// Ints returns an int32 vector.
func (f *Fixture) Ints(values ...int) kernels.Tensor {
	wide := make([]float64, len(values))
	for i, v := range values {
		wide[i] = float64(v)
	}
	return f.tensor(kernels.I32, false, wide, len(values))
}

// Vector returns a norm's weight or a bias.
func (f *Fixture) Vector(n int) kernels.Tensor {
	return f.tensor(f.DType, false, f.normal(1, 0.3, n), n)
}

// Matrix returns a weight, loaded by the device.
func (f *Fixture) Matrix(n, k int) kernels.Weight {
	w, err := f.dev.LoadWeight(f.matrixType, kernels.WeightSource{{Rows: n, Cols: k, Seed: f.rng.Uint64(), Std: float32(1 / math.Sqrt(float64(k)))}})
	if f.err = errors.Join(f.err, err); err == nil {
		f.weights = append(f.weights, w)
	}
	return w
}

// ShuffledPages returns a step over the given sequences, and a cache that
// holds all their tokens in pages of random order. Every other slot is NaN.
func (f *Fixture) ShuffledPages(batch []kernels.Extent, pageSize, kvHeads, dim int) (kernels.KV, kernels.Step) {
	step, slots, pages := f.pageTables(batch, pageSize)
	cache := func() kernels.Tensor {
		values := make([]float64, pages*pageSize*kvHeads*dim)
		for i := range values {
			values[i] = math.NaN()
		}
		for _, slot := range slots {
			copy(values[slot*kvHeads*dim:], f.normal(0, 1, kvHeads, dim))
		}
		return f.tensor(f.cacheType, false, values, pages, pageSize, kvHeads, dim)
	}
	return kernels.KV{K: cache(), V: cache()}, step
}

// EmptyPages is like [Fixture.ShuffledPages], but the cache is an output.
func (f *Fixture) EmptyPages(batch []kernels.Extent, pageSize, kvHeads, dim int) (kernels.KV, kernels.Step) {
	step, _, pages := f.pageTables(batch, pageSize)
	cache := func() kernels.Tensor { return f.OutputOf(f.cacheType, pages, pageSize, kvHeads, dim) }
	return kernels.KV{K: cache(), V: cache()}, step
}

// pageTables returns a step, the slots of all its sequences' tokens, and the size of a pool for them.
func (f *Fixture) pageTables(batch []kernels.Extent, pageSize int) (step kernels.Step, used []int, pages int) {
	pages = 2 // some stay free
	for _, e := range batch {
		pages += (e.Past + e.New + pageSize - 1) / pageSize
	}
	table := f.rng.Perm(pages)
	var slots, lengths, pageStarts []int
	rowStarts, next := []int{0}, 0
	for _, e := range batch {
		for pos := range e.Past + e.New {
			used = append(used, table[next+pos/pageSize]*pageSize+pos%pageSize)
		}
		slots = append(slots, used[len(used)-e.New:]...)
		rowStarts, lengths, pageStarts = append(rowStarts, len(slots)), append(lengths, e.Past+e.New), append(pageStarts, next)
		next += (e.Past + e.New + pageSize - 1) / pageSize
	}
	return kernels.Step{
		PageSize: pageSize, Slots: f.Ints(slots...), RowStarts: f.Ints(rowStarts...), Lengths: f.Ints(lengths...),
		PageStarts: f.Ints(pageStarts...), Pages: f.Ints(table[:next]...),
	}, used, pages
}
