package kernels

import (
	"fmt"
	"slices"
)

// A Tensor is a view of device memory; it owns nothing. Its last dimension is
// contiguous. The zero Tensor stands for an optional operand that is absent.
type Tensor struct {
	Addr          uint64
	Type          DType
	Shape, Stride [4]int // in elements; dimensions past the rank are zero
}

// NewTensor returns a row-major view of the memory at addr.
func NewTensor(addr uint64, t DType, shape ...int) Tensor {
	x := Tensor{Addr: addr, Type: t}
	stride := 1
	for i, n := range slices.Backward(shape) {
		x.Shape[i], x.Stride[i] = n, stride
		stride *= n
	}
	return x
}

// Present reports whether x is not the zero Tensor.
func (x Tensor) Present() bool { return x.Type != 0 }

// Rank returns the number of dimensions.
func (x Tensor) Rank() int {
	if i := slices.Index(x.Shape[:], 0); i >= 0 {
		return i
	}
	return len(x.Shape)
}

// Len returns the number of elements.
func (x Tensor) Len() int {
	n := x.Shape[0]
	for _, d := range x.Shape[1:] {
		n *= max(d, 1)
	}
	return n
}

// Bytes returns the size of the elements, without any gaps between them.
func (x Tensor) Bytes() int { return x.Len() * x.Type.Size() }

// Span returns the bytes from the start of x to the end of its last element, or of its scales.
func (x Tensor) Span() int {
	if x.Type.Quantized() {
		return MatrixBytes(x.Type, x.Shape[0], x.Shape[1])
	}
	last := 0
	for i := range x.Rank() {
		last += (x.Shape[i] - 1) * x.Stride[i]
	}
	return (last + 1) * x.Type.Size()
}

// Dense reports whether x has no gaps.
func (x Tensor) Dense() bool { return x.Type.Quantized() || x.Span() == x.Bytes() }

// Overlaps reports whether the spans of two tensors meet.
func (x Tensor) Overlaps(y Tensor) bool {
	return x.Present() && y.Present() && x.Addr < y.Addr+uint64(y.Span()) && y.Addr < x.Addr+uint64(x.Span())
}

// Coincides reports whether two tensors are the same elements, if perhaps in other shapes.
func (x Tensor) Coincides(y Tensor) bool {
	return x.Present() && x.Addr == y.Addr && x.Type == y.Type && x.Len() == y.Len() && x.Span() == y.Span()
}

// Slice returns the n indices from start of dimension dim.
func (x Tensor) Slice(dim, start, n int) Tensor {
	if start < 0 || n < 1 || start+n > x.Shape[dim] {
		panic(fmt.Sprintf("kernels: %d indices from %d of dimension %d are not in %v", n, start, dim, x))
	}
	x.Addr += uint64(start * x.Stride[dim] * x.Type.Size())
	x.Shape[dim] = n
	return x
}

// Reshape returns the elements of a contiguous tensor in another shape.
func (x Tensor) Reshape(shape ...int) Tensor {
	y := NewTensor(x.Addr, x.Type, shape...)
	if x != NewTensor(x.Addr, x.Type, x.Shape[:x.Rank()]...) || y.Len() != x.Len() {
		panic(fmt.Sprintf("kernels: %v cannot be viewed as %v", x, shape))
	}
	return y
}

// Start returns the first elements of a contiguous tensor, in some shape.
func (x Tensor) Start(shape ...int) Tensor {
	return x.Reshape(x.Len()).Slice(0, 0, NewTensor(0, x.Type, shape...).Len()).Reshape(shape...)
}

// Heads returns a matrix with each of its rows cut into heads of a size.
func (x Tensor) Heads(dim int) Tensor {
	x.Shape, x.Stride = [4]int{x.Shape[0], x.Shape[1] / dim, dim}, [4]int{x.Stride[0], dim, 1}
	return x
}

// Flat returns x as a matrix with one row for each index of its first dimension.
func (x Tensor) Flat() Tensor { return x.Reshape(x.Shape[0], x.Len()/x.Shape[0]) }

func (x Tensor) String() string { return fmt.Sprint(x.Type, x.Shape[:x.Rank()]) }
