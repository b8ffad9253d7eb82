package kernels

import (
	"encoding/binary"

	"gonum.org/v1/gonum/floats"

	"tacho/kernels/internal/parallel"
)

// Reference computes op in float64 on up to threads goroutines, rounding only
// as it stores each simple op's output. memory returns the host's bytes from
// an address on. If op Rounds to [E4M3], so do the inputs of its matmuls.
func (op Op) Reference(memory func(addr uint64) []byte, threads int) {
	for _, part := range op.Parts {
		part.Rounds = op.Rounds
		part.Reference(memory, threads)
	}
	if op.Def.Fused() {
		return
	}
	views := func(tensors []Tensor) []view {
		all := make([]view, len(tensors))
		for i, x := range tensors {
			if x.Present() {
				all[i] = view{x, memory(x.Addr)}
			}
		}
		return all
	}
	op.Def.reference(call{views(op.Out), views(op.In), op.Attr, threads, op.Rounds})
}

// A call is an op as its reference sees it.
type call struct {
	out, in []view
	attr    []float64
	threads int
	rounds  DType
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
	mem []byte
}

func (v view) from(index ...int) []byte {
	offset := 0
	for dim, i := range index {
		offset += i * v.Stride[dim]
	}
	return v.mem[offset*v.Type.Size():]
}

func (v view) row(index ...int) []float64 {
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
