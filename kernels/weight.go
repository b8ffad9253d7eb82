package kernels

import (
	"encoding/binary"
	"math"
	"slices"
	"sync"
)

// A Weight is a vector or matrix that a Device has loaded. A vector is an
// ordinary tensor. Only ops can read a matrix, whose layout is the Device's.
type Weight struct{ Data Tensor }

// A WeightSource is the blocks of a weight, whose rows are stacked: the query,
// key and value projections, say.
type WeightSource []Block

// A Block is one tensor of a checkpoint, a random one in its place, or a [Block.Part] of either.
type Block struct {
	Rows, Cols int // Cols is zero for a vector

	Data       []byte // nil for a random block
	Type       DType
	Transposed bool // Data is [Cols, Rows]

	Seed      uint64
	Mean, Std float32

	// Scales is set if Type is [FP8], [MXFP4] or [NVFP4]. Data then holds the
	// elements alone, as the first part of a row-major matrix does.
	Scales *Scales

	// Of a part: where it starts, and the shape of the tensor that the fields above describe.
	row, col, wholeRows, wholeCols int
}

// Scales are those of a quantised [Block]: a row-major grid, with one for each tile of weights.
type Scales struct {
	Data       []byte
	Type       DType   // of Data for FP8; the FP4 types have their own, of one byte
	Rows, Cols int     // of a tile; for the FP4 types, 1 and their ScaleBlock
	Global     float32 // NVFP4's scale of every row
}

// Fits reports whether a matrix of b's Type holds b exactly, which takes tiles that split none of its blocks.
func (b Block) Fits() bool {
	return b.Scales == nil || b.splitsNone(b.Type, b.Scales.Cols)
}

// Shape returns the weight's dimensions.
func (s WeightSource) Shape() []int {
	rows := 0
	for _, b := range s {
		rows += b.Rows
	}
	if s[0].Cols == 0 {
		return []int{rows}
	}
	return []int{rows, s[0].Cols}
}

// Read fills dst with whole rows, from row first on. It is safe for concurrent use.
func (s WeightSource) Read(dst []float32, first int) {
	for _, b := range s {
		cols := max(b.Cols, 1)
		if n := min(len(dst), (b.Rows-first)*cols); n > 0 {
			b.read(dst[:n], first, cols)
			dst = dst[n:]
		}
		first = max(first-b.Rows, 0)
	}
}

// Store puts n rows, from row first on, in the memory of the row-major matrix w,
// from its row at on. A quantised block that has w's type, and [Block.Fits] it,
// is copied bit for bit; any other goes through [EncodeRows]. A part that [Block.KeepsScales]
// gets the bits that the whole would. It is safe for concurrent use.
func (s WeightSource) Store(memory []byte, w Tensor, at, first, n int) {
	const together = 16 // rows, so that a transposed block is read by whole cache lines
	buffer := rowBuffers.Get().(*[]float32)
	defer rowBuffers.Put(buffer)
	for _, b := range s {
		for step := 1; n > 0 && first < b.Rows; at, first, n = at+step, first+step, n-step {
			if b.Scales != nil && b.Type == w.Type && b.Fits() {
				b.copyRow(scaledRowOf(memory, w, at), first)
				continue
			}
			step = min(together, n, b.Rows-first)
			wide := b.sharingScales(w.Type)
			cols := max(wide.Cols, 1)
			*buffer = slices.Grow((*buffer)[:0], step*cols)[:step*cols]
			if wide.read(*buffer, first, cols); wide.Cols == b.Cols {
				EncodeRows(memory, w, at, *buffer)
			} else {
				encodePart(memory, w, at, *buffer, cols, b.col-wide.col)
			}
		}
		if first -= b.Rows; n == 0 {
			return
		}
	}
}

var rowBuffers = sync.Pool{New: func() any { return new([]float32) }}

// stored returns a row of a quantised block where it lies, with the scales of its tiles. It has all the tensor's columns.
func (b Block) stored(row int) scaledRow {
	s, r := b.Scales, scaledRow{t: b.Type}
	_, cols := b.whole()
	codes, scales := ceilDiv(cols*scaledTypes[b.Type].bits, 8), ceilDiv(cols, s.Cols)*max(s.Type.Size(), 1)
	row += b.row
	r.codes, r.scales = b.Data[row*codes:][:codes], s.Data[row/s.Rows*scales:][:scales]
	if b.Type == NVFP4 {
		r.rowScale = binary.LittleEndian.AppendUint32(nil, math.Float32bits(s.Global))
	}
	return r
}

// tileScale returns the scale of an FP8 block's row at a column.
func (b Block) tileScale(r scaledRow, col int) float32 {
	var scale [1]float32
	Decode(scale[:], b.Scales.Type, r.scales[col/b.Scales.Cols*b.Scales.Type.Size():])
	return scale[0]
}

func (b Block) copyRow(dst scaledRow, row int) {
	src := b.stored(row)
	if b.Type != FP8 {
		dst.copyFrom(src, b.col)
		return
	}
	copy(dst.codes, src.codes[b.col:])
	for i := range len(dst.scales) / 4 {
		putFloat(dst.scales[4*i:], b.tileScale(src, b.col+i*FP8.ScaleBlock()))
	}
}

func (b Block) readScaled(dst []float32, row int) {
	src := b.stored(row)
	if b.Type != FP8 {
		dequantize(dst, src, b.col)
		return
	}
	for i, tile := 0, b.Scales.Cols; i < len(dst); {
		scale := b.tileScale(src, b.col+i)
		for end := min(i+tile-(b.col+i)%tile, len(dst)); i < end; i++ {
			dst[i] = scale * e4m3Values[src.codes[b.col+i]]
		}
	}
}

func (b Block) read(dst []float32, first, cols int) {
	start, pitch := b.Place()
	start += first * pitch
	switch {
	case len(dst) > cols && pitch > cols && !b.Transposed:
		for row := range len(dst) / cols {
			b.read(dst[row*cols:][:cols], first+row, cols)
		}
	case b.Scales != nil:
		for row := range len(dst) / cols {
			b.readScaled(dst[row*cols:][:cols], first+row)
		}
	case b.Data == nil:
		for i := range dst {
			// The product is exact in float64, so fusing it with the sum changes no bit.
			dst[i] = float32(float64(b.Mean) + float64(b.Std)*float64(bell(b.Seed, uint64(start+i))))
		}
	case b.Transposed:
		column := make([]float32, len(dst)/cols)
		rows, _ := b.whole()
		for c := range cols {
			Decode(column, b.Type, b.Data[((b.col+c)*rows+b.row+first)*b.Type.Size():])
			for r, v := range column {
				dst[r*cols+c] = v
			}
		}
	default:
		Decode(dst, b.Type, b.Data[start*b.Type.Size():])
	}
}

// bell returns element i of a sequence of mean 0 and variance 1: the sum of
// the four 16-bit parts of SplitMix64's output i. It takes no state, so any
// Device can fill any part of a weight and get the same numbers.
func bell(seed, i uint64) float32 {
	z := seed + (i+1)*0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	z ^= z >> 31
	sum := int32(z&0xffff + z>>16&0xffff + z>>32&0xffff + z>>48)
	const sqrt3 = 1.7320508075688772
	return float32(sum-2*math.MaxUint16) * (sqrt3 / (1 << 16))
}
