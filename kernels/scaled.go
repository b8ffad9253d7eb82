package kernels

import (
	"encoding/binary"
	"math"
)

// scaledTypes describes the types whose rows are cut into blocks with a scale each.
var scaledTypes = [len(dtypes)]struct{ bits, block, scaleBytes, rowScaleBytes int }{
	FP8: {8, 128, 4, 0}, MXFP4: {4, 32, 1, 0}, NVFP4: {4, 16, 1, 4},
}

// ScaleBlock returns how many weights of a row share a scale in [FP8], [MXFP4]
// and [NVFP4], and zero for other types. A row's last block may be short.
func (t DType) ScaleBlock() int { return scaledTypes[t].block }

// Quantized reports whether t is a type of weight matrices alone, which have
// scales beside their elements. See [MatrixBytes].
func (t DType) Quantized() bool { return t == I8 || t.ScaleBlock() > 0 }

// A scaledRow is the memory of one row of a block-scaled matrix.
type scaledRow struct {
	t                       DType
	codes, scales, rowScale []byte
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }

// scaledParts returns a row's bytes in each part of a row-major matrix, where
// each part starts, and where the last ends.
func scaledParts(t DType, rows, cols int) (width, start [3]int, end int) {
	s := scaledTypes[t]
	width = [3]int{ceilDiv(cols*s.bits, 8), ceilDiv(cols, s.block) * s.scaleBytes, s.rowScaleBytes}
	for i, n := range width {
		if n > 0 {
			start[i] = ceilDiv(end, 16) * 16
			end = start[i] + rows*n
		}
	}
	return width, start, end
}

func scaledRowOf(memory []byte, w Tensor, row int) scaledRow {
	width, start, _ := scaledParts(w.Type, w.Shape[0], w.Shape[1])
	part := func(i int) []byte { return memory[start[i]+row*width[i]:][:width[i]] }
	return scaledRow{w.Type, part(0), part(1), part(2)}
}

func getFloat(b []byte) float32    { return math.Float32frombits(binary.LittleEndian.Uint32(b)) }
func putFloat(b []byte, v float32) { binary.LittleEndian.PutUint32(b, math.Float32bits(v)) }

// scale returns what the codes of a block are multiplied by.
func (r *scaledRow) scale(block int) float64 {
	switch r.t {
	case FP8:
		return float64(getFloat(r.scales[4*block:]))
	case MXFP4:
		return float64(e8m0(r.scales[block]))
	}
	return float64(e4m3Values[r.scales[block]]) * float64(getFloat(r.rowScale))
}

// dequantize fills dst with the row's weights from a column on, which float64 holds exactly.
func dequantize[F float32 | float64](dst []F, r scaledRow, col int) {
	for i, n := col, r.t.ScaleBlock(); i < col+len(dst); {
		scale := r.scale(i / n)
		for end := min(i+n-i%n, col+len(dst)); i < end; i++ {
			if r.t == FP8 {
				dst[i-col] = F(scale * float64(e4m3Values[r.codes[i]]))
			} else {
				dst[i-col] = F(scale * float64(e2m1Values[r.codes[i/2]>>(i%2*4)&15]))
			}
		}
	}
}

// copyFrom fills the row with the weights of src from a column on. Each of its blocks must lie in one of src's.
func (r *scaledRow) copyFrom(src scaledRow, col int) {
	s := scaledTypes[r.t]
	copy(r.codes, src.codes[col*s.bits/8:])
	copy(r.scales, src.scales[col/s.block*s.scaleBytes:])
	copy(r.rowScale, src.rowScale)
}

// largestOf returns the largest magnitude, or NaN if a value is not finite.
func largestOf(values []float32) float32 {
	var a, b, c, d uint32 // four at once, since each maximum waits for the last
	for ; len(values) >= 4; values = values[4:] {
		a, b = max(a, math.Float32bits(values[0])<<1), max(b, math.Float32bits(values[1])<<1)
		c, d = max(c, math.Float32bits(values[2])<<1), max(d, math.Float32bits(values[3])<<1)
	}
	for _, v := range values {
		a = max(a, math.Float32bits(v)<<1)
	}
	largest := max(a, b, c, d) >> 1
	if largest >= infinityBits {
		return float32(math.NaN())
	}
	return math.Float32frombits(largest)
}

// quantize rounds values into the row. A block with a value that is not finite gets a NaN for its scale.
func (r *scaledRow) quantize(values []float32) {
	if r.t == NVFP4 {
		putFloat(r.rowScale, largestOf(values)/(e2m1.largest*e4m3.largest))
	}
	for block, from, n := 0, 0, r.t.ScaleBlock(); from < len(values); block, from = block+1, from+n {
		part := values[from:min(from+n, len(values))]
		r.setScale(block, largestOf(part))
		var inverse float32
		if scale := float32(r.scale(block)); scale >= 0x1p-127 {
			inverse = 1 / scale
		}
		if r.t == FP8 {
			roundToE4M3(r.codes[from:], part, inverse)
		} else {
			roundToE2M1(r.codes[from/2:], part, inverse)
		}
	}
}

// setScale chooses the scale of a block from its largest magnitude, as each format's makers do.
func (r *scaledRow) setScale(block int, largest float32) {
	switch exponent := math.Float32bits(largest) >> 23 & 0xff; {
	case r.t == FP8:
		putFloat(r.scales[4*block:], largest/e4m3.largest)
	case r.t == NVFP4 && largest == 0:
		r.scales[block] = 0
	case r.t == NVFP4:
		r.scales[block] = e4m3.encode(largest / e2m1.largest / max(getFloat(r.rowScale), 0x1p-126))
	case exponent == 0xff:
		r.scales[block] = 0xff
	default: // the largest lands between 4 and 8, and saturates at 6
		r.scales[block] = byte(max(exponent, 2) - 2)
	}
}

func roundToE4M3(codes []byte, values []float32, factor float32) {
	table, codes := e4m3Table(), codes[:len(values)]
	for i, v := range values {
		codes[i] = table.nearest(v * factor)
	}
}

func roundToE2M1(codes []byte, values []float32, factor float32) {
	table, i := e2m1Table(), 0
	for ; i < len(values)-1; i += 2 {
		codes[i/2] = table.nearest(values[i]*factor) | table.nearest(values[i+1]*factor)<<4
	}
	if i < len(values) {
		codes[i/2] = table.nearest(values[i] * factor)
	}
}
