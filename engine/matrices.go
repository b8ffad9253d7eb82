package engine

import (
	"cmp"
	"fmt"
	"slices"

	"tacho/engine/checkpoint"
	"tacho/engine/model"
	"tacho/kernels"
)

// Quantization returns the name that SGLang gives to the MatrixType, or nothing if it is DType.
func (o Options) Quantization() string {
	return map[kernels.DType]string{kernels.I8: "w8a8_int8", kernels.FP8: "fp8", kernels.MXFP4: "mxfp4", kernels.NVFP4: "modelopt_fp4"}[o.MatrixType]
}

func (b Budget) typeOf(t checkpoint.Tensor) kernels.DType { return b.types[t.Name] }

// stacks is a [model.Loader] that only lists the parts of each weight.
type stacks [][]checkpoint.Tensor

func (s *stacks) Weight(parts ...checkpoint.Tensor) kernels.Weight {
	*s = append(*s, parts)
	return kernels.Weight{}
}

func (*stacks) Constant([]float32) kernels.Tensor { return kernels.Tensor{} }

// planWeights gives each weight its type, and counts their parameters, and their bytes in the largest shard.
func (b *Budget) planWeights(c checkpoint.Config) error {
	q := c.Quantization
	if b.MatrixType != b.DType && (!b.MatrixType.Quantized() || q.Type != 0 && b.MatrixType != q.Type) {
		return fmt.Errorf("%v weights cannot be quantised to %v", cmp.Or(q.Type, b.DType), b.MatrixType)
	}
	var all stacks
	model.New(c, &all)
	b.types = map[string]kernels.DType{}
	compact, widened := 0, 0
	for _, parts := range all {
		t, rows, cols := b.DType, 0, max(parts[0].Cols, 1)
		if !slices.ContainsFunc(parts, func(p checkpoint.Tensor) bool { return !b.quantizes(q, p) }) {
			t, compact = b.MatrixType, compact+1
		} else if parts[0].PlusOne {
			t = kernels.F32
		}
		for _, p := range parts {
			b.types[p.Name], rows = t, rows+p.Rows
			if stored, _ := q.Covers(p); stored && t != b.MatrixType {
				widened++
			}
		}
		b.Parameters += int64(rows * cols)
	}
	for rank := range b.Ranks {
		b.WeightBytes = max(b.WeightBytes, b.bytesOf(c, b.shard(rank)))
	}
	if compact == 0 {
		b.MatrixType = b.DType
	}
	b.noteUnused(q, widened)
	return nil
}

// bytesOf returns the size of a shard's weights, once they have their types.
func (b Budget) bytesOf(c checkpoint.Config, shard model.Shard) (bytes int64) {
	var all stacks
	model.NewShard(c, shard, &all)
	for _, parts := range all {
		rows := 0
		for _, p := range parts {
			rows += p.Rows
		}
		bytes += int64(kernels.MatrixBytes(b.typeOf(parts[0]), rows, max(parts[0].Cols, 1)))
	}
	return bytes
}

// quantizes reports whether a tensor can have the MatrixType.
func (b Budget) quantizes(q checkpoint.Quantization, t checkpoint.Tensor) bool {
	switch {
	case q.Type != 0:
		_, fits := q.Covers(t)
		return fits
	case b.MatrixType == kernels.I8:
		return t.Cols > 0 && !t.Table && !t.Router
	}
	return t.Projection()
}

func (b *Budget) noteUnused(q checkpoint.Quantization, widened int) {
	if widened > 0 {
		b.Caveats = append(b.Caveats, fmt.Sprintf("%d of the checkpoint's %v matrices are widened to %v, and run as that: "+
			"their blocks are not a multiple of %d inputs wide, or they are stacked with one that is not quantised",
			widened, q.Type, b.DType, q.Type.ScaleBlock()))
	}
	if q.Activations {
		b.Caveats = append(b.Caveats, "the checkpoint's activation scheme and scales are not used: only its weights are quantised")
	}
	if q.KV {
		b.Caveats = append(b.Caveats, fmt.Sprintf("the checkpoint's KV cache scheme and scales are not used: the cache is %v, without scales", b.KVDType))
	}
}
