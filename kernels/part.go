package kernels

import "cmp"

// Part returns so many of b's rows and columns, from the given ones on. It
// copies nothing, and a random block keeps its numbers. A vector has no columns.
func (b Block) Part(row, rows, col, cols int) Block {
	b.wholeRows, b.wholeCols = b.whole()
	b.row, b.Rows, b.col, b.Cols = b.row+row, rows, b.col+col, cols
	return b
}

func (b Block) whole() (rows, cols int) {
	return cmp.Or(b.wholeRows, b.Rows), cmp.Or(b.wholeCols, b.Cols, 1)
}

// Place returns the index of b's first element in the row-major tensor that it
// is a part of, and how many elements apart its rows are.
func (b Block) Place() (start, pitch int) {
	_, pitch = b.whole()
	return b.row*pitch + b.col, pitch
}

// KeepsScales reports whether b can be quantised to t with the scales that its whole tensor would get.
func (b Block) KeepsScales(t DType) bool {
	return t.ScaleBlock() == 0 || b.splitsNone(t, t.ScaleBlock())
}

// splitsNone reports whether b starts on a byte as type t, and tiles of its
// tensor that are so wide split none of the blocks that t would give it.
func (b Block) splitsNone(t DType, tile int) bool {
	block := t.ScaleBlock()
	aligned, inOne := b.col%block == 0 && tile%block == 0, b.col%tile+b.Cols <= tile
	return (aligned || inOne) && b.col*scaledTypes[t].bits%8 == 0
}

// sharingScales widens b to all the columns on which its scales depend when it is quantised to t.
func (b Block) sharingScales(t DType) Block {
	_, cols := b.whole()
	switch block := t.ScaleBlock(); {
	case !t.Quantized() || !b.KeepsScales(t):
	case t == I8 || t == NVFP4: // which have a scale for each row
		b.col, b.Cols = 0, cols
	default:
		first := b.col / block * block
		b.col, b.Cols = first, min(ceilDiv(b.col+b.Cols, block)*block, cols)-first
	}
	return b
}

// encodePart is [EncodeRows] for a quantised w, with rows of values that are
// wider than its own. It quantises them whole, and keeps the columns from col on.
func encodePart(memory []byte, w Tensor, first int, values []float32, width, col int) {
	wide := NewTensor(0, w.Type, len(values)/width, width)
	encoded := make([]byte, MatrixBytes(w.Type, wide.Shape[0], width))
	EncodeRows(encoded, wide, 0, values)
	for row, cols := 0, w.Shape[1]; row < wide.Shape[0]; row++ {
		if w.Type == I8 {
			copy(memory[(first+row)*cols:][:cols], encoded[row*width+col:])
			putFloat(memory[w.Len()+4*(first+row):], getFloat(encoded[wide.Len()+4*row:]))
			continue
		}
		dst := scaledRowOf(memory, w, first+row)
		dst.copyFrom(scaledRowOf(encoded, wide, row), col)
	}
}
