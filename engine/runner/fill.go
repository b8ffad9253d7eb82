package runner

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"

	"tacho/engine/model"
	"tacho/kernels"
)

const fillBytes = 1 << 20

// notANumber is a NaN in every floating-point type, and -1 as an integer.
var notANumber = sync.OnceValue(func() []byte { return bytes.Repeat([]byte{0xff}, fillBytes) })

// MakeUpState gives random values to the first so many pages and slots.
func (r *Runner) MakeUpState(pages, slots int) error {
	rng, values := rand.New(rand.NewPCG(0, 0)), make([]float64, fillBytes)
	for i := range values {
		values[i] = rng.NormFloat64()
	}
	patterns := map[string][]byte{}
	return r.fillState(pages, slots, func(b model.Buffer, t kernels.DType) []byte {
		switch {
		case patterns[b.Name] != nil:
		case b.Packed(t):
			patterns[b.Name] = packedPages(*b.Packing, b.Rows(r.o.Pool.PageSize()), values)
		default:
			patterns[b.Name] = make([]byte, fillBytes)
			kernels.Encode(patterns[b.Name], t, values[:fillBytes/t.Size()])
		}
		return patterns[b.Name]
	})
}

// packedPages returns some pages that hold values, with scales of one.
func packedPages(p kernels.Packing, rows int, values []float64) []byte {
	memory := kernels.NewTensor(0, kernels.E4M3, fillBytes/p.PageBytes(rows)+1, p.PageBytes(rows))
	data, l := make([]byte, memory.Bytes()), p.View(memory, rows)
	for slot := range memory.Shape[0] * rows {
		for _, x := range []kernels.Tensor{l.Cache, l.Scales, l.Rope} {
			row := values[slot*p.Dim%(len(values)/2):][:x.Shape[3]]
			if x == l.Scales {
				row = slices.Repeat([]float64{1}, len(row))
			}
			kernels.Encode(data[int(x.Addr)+(slot/rows*x.Stride[0]+slot%rows*x.Stride[1])*x.Type.Size():], x.Type, row)
		}
	}
	return data
}

// PoisonState fills all pages and slots with NaN.
func (r *Runner) PoisonState() error {
	return r.fillState(r.o.Pool.Pages(), r.o.Limits.Slots, func(model.Buffer, kernels.DType) []byte { return notANumber() })
}

// fillState repeats a pattern over the padding's page and slot, and so many that follow them.
func (r *Runner) fillState(pages, slots int, pattern func(model.Buffer, kernels.DType) []byte) error {
	for _, rank := range r.ranks {
		for b, x := range rank.buffers() {
			n := pages
			if b.PerSequence {
				n = slots
			}
			if err := rank.fill(x.Slice(0, 0, n+1), pattern(b, x.Type)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *rank) fill(x kernels.Tensor, pattern []byte) error {
	x = x.Reshape(x.Len())
	for at, n := 0, len(pattern)/x.Type.Size(); at < x.Len(); at += n {
		piece := x.Slice(0, at, min(n, x.Len()-at))
		if err := r.dev.Write(piece, pattern[:piece.Bytes()]); err != nil {
			return err
		}
	}
	return nil
}

func (r *Runner) poisonWorkspace() error {
	if !r.o.Program.Poison {
		return nil
	}
	for _, rank := range r.ranks {
		if err := rank.fill(*rank.temps, notANumber()); err != nil {
			return err
		}
	}
	return nil
}
