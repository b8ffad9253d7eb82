package kernels

import (
	"encoding/binary"
	"slices"

	"gonum.org/v1/gonum/floats"

	"tacho/kernels/internal/parallel"
)

// A Memory holds the operands of a reference.
type Memory interface {
	// From returns the host's bytes from an address on.
	From(addr uint64) []byte
	// Row returns a row of a weight matrix. If that is nil, all that depends on the row is NaN.
	Row(w Tensor, i int) []float64
}

// DecodeRow returns a row of the row-major matrix w, which lies at the start of memory.
func DecodeRow(memory []byte, w Tensor, i int) []float64 { return view{Tensor: w, mem: memory}.row(i) }

// Reference computes op in float64 on up to threads goroutines, rounding only as it
// stores each simple op's output. If op Rounds to [E4M3], so do the inputs of its matmuls.
func (op Op) Reference(m Memory, threads int) {
	for part := range op.Simple() {
		var views []view
		for o, x := range part.Operands() {
			switch {
			case o.Weight:
				views = append(views, view{Tensor: x, weights: m})
			case x.Present():
				views = append(views, view{Tensor: x, mem: m.From(x.Addr)})
			default:
				views = append(views, view{})
			}
		}
		part.Def.reference(call{part.Def, views[:len(part.Out)], views[len(part.Out):], part.Attr, threads, op.Rounds, op.Lenient})
	}
}

// A call is an op as its reference sees it.
type call struct {
	def     *Def
	out, in []view
	attr    []float64
	threads int
	rounds  DType
	lenient bool
}

// given returns the choice that a row of an output holds already, if the op is [Op.Lenient].
func (c call) given(out view, row int) map[int]bool {
	if !c.lenient {
		return nil
	}
	set := map[int]bool{}
	for _, v := range out.row(row) {
		set[int(v)] = true
	}
	return set
}

// setChoice stores a choice whose order is open, with a filler after it. It returns the order.
func (c call) setChoice(out view, choice []int, filler, row int) []int {
	values := out.row(row)
	held := make([]int, len(choice))
	for i := range held {
		held[i] = int(values[i])
	}
	if c.lenient && slices.Equal(slices.Sorted(slices.Values(held)), slices.Sorted(slices.Values(choice))) {
		choice = held
	}
	for i := range values {
		if values[i] = float64(filler); i < len(choice) {
			values[i] = float64(choice[i])
		}
	}
	out.setRow(values, row)
	return choice
}

// each runs f for 0 to n-1, in any order.
func (c call) each(n int, f func(i int)) {
	parallel.Ranges(c.threads, n, func(lo, hi int) {
		for i := lo; i < hi; i++ {
			f(i)
		}
	})
}

// A view is a tensor in host memory, read and written by rows: runs along its
// last dimension, which the other dimensions index.
type view struct {
	Tensor
	mem     []byte
	weights Memory // which has the rows instead, if it is a weight
}

func (v view) from(index ...int) []byte {
	offset := 0
	for dim, i := range index {
		offset += i * v.Stride[dim]
	}
	return v.mem[offset*v.Type.Size():]
}

func (v view) row(index ...int) []float64 {
	if v.weights != nil {
		return v.weights.Row(v.Tensor, index[0])
	}
	row := make([]float64, v.Shape[len(index)])
	if v.Type.ScaleBlock() > 0 {
		dequantize(row, scaledRowOf(v.mem, v.Tensor, index[0]), 0)
		return row
	}
	Decode(row, v.Type, v.from(index...))
	if v.Type == I8 {
		var scale [1]float64
		Decode(scale[:], F32, v.mem[v.Len()+index[0]*F32.Size():])
		floats.Scale(scale[0], row)
	}
	return row
}

func (v view) setRow(row []float64, index ...int) { Encode(v.from(index...), v.Type, row) }

// at returns element i of an I32 vector.
func (v view) at(i int) int { return int(int32(binary.LittleEndian.Uint32(v.from(i)))) }
