package kernels

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// QuantBlock is how many inputs share a scale when they are multiplied with an
// [I8] weight. A block, unlike a whole row, keeps a huge input from blunting most others.
const QuantBlock = 128

// quantize replaces values by integers within ±127, and returns the scale
// that restores them, which is NaN if one was not finite. It computes in
// float32, as devices do, so that they all round the same way.
func quantize[F float32 | float64](values []F) (scale float32) {
	var largest, inverse float32
	for _, v := range values {
		largest = max(largest, float32(math.Abs(float64(v)))+0*float32(v))
	}
	if largest > 1e-30 {
		inverse = 127 / largest
	}
	for i, v := range values {
		if values[i] = 0; inverse > 0 {
			values[i] = F(math.RoundToEven(float64(float32(float32(v) * inverse))))
		}
	}
	return largest / 127
}

// roundToFP8 rounds each block of inputs to [E4M3], at the power of two that
// brings its largest to between 128 and 256.
func roundToFP8(inputs []float64) {
	for block := range slices.Chunk(inputs, QuantBlock) {
		_, exponent := math.Frexp(floats.Norm(block, math.Inf(1)))
		for i, v := range block {
			block[i] = math.Ldexp(float64(e4m3Values[e4m3.encode(float32(math.Ldexp(v, 8-exponent)))]), exponent-8)
		}
	}
}

// MatrixBytes returns the size of a row-major matrix. One of type [I8] is
// followed by a float32 scale for each row. One of [FP8], [MXFP4] or [NVFP4] has
// up to three parts, each starting at a multiple of 16 bytes: the elements, with
// rows padded to whole bytes and the first of a byte's two in its low bits; the
// blocks' scales, row by row; and the rows' scales.
func MatrixBytes(t DType, rows, cols int) int {
	switch {
	case t == I8:
		return rows * (cols + F32.Size())
	case t.ScaleBlock() > 0:
		_, _, end := scaledParts(t, rows, cols)
		return end
	}
	return rows * cols * t.Size()
}

// EncodeRows stores whole rows of the row-major matrix w, from row first on, in
// its memory. If it quantises the values, it may overwrite them.
func EncodeRows(memory []byte, w Tensor, first int, values []float32) {
	cols := max(w.Shape[1], 1)
	if w.Type.ScaleBlock() > 0 {
		for row := range len(values) / cols {
			r := scaledRowOf(memory, w, first+row)
			r.quantize(values[row*cols:][:cols])
		}
		return
	}
	for row := 0; w.Type == I8 && row*cols < len(values); row++ {
		Encode(memory[w.Len()+(first+row)*F32.Size():], F32, []float32{quantize(values[row*cols:][:cols])})
	}
	Encode(memory[first*cols*w.Type.Size():], w.Type, values)
}
