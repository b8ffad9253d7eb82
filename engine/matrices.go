package engine

import (
	"cmp"
	"fmt"
	"slices"

	"tacho/engine/model"
	"tacho/kernels"
)

// planWeights gives each weight its type, and counts their parameters, and their bytes in the largest shard.
func (b *Budget) planWeights(c model.Config) error {
	q := c.Quantization
	if b.MatrixType != b.DType && (!b.MatrixType.Quantized() || q.Type != 0 && b.MatrixType != q.Type) {
		return fmt.Errorf("%v weights cannot be quantised to %v", cmp.Or(q.Type, b.DType), b.MatrixType)
	}
	b.types = map[string]kernels.DType{}
	compact, widened := 0, 0
	whole := model.NewOutline(c, model.Shard{Ranks: 1, ExpertRanks: 1}, func(parts []model.Tensor) kernels.DType {
		t := b.typeOf(q, parts[0])
		if slices.ContainsFunc(parts[1:], func(p model.Tensor) bool { return b.typeOf(q, p) != t }) {
			t = b.DType
		}
		for _, p := range parts {
			b.types[p.Name] = t
		}
		return t
	})
	for _, p := range whole.Tensors {
		if !p.Buffer {
			b.Parameters += int64(p.Len())
		}
		if stored, _ := q.Covers(p); b.types[p.Name].Quantized() {
			compact++
		} else if stored != 0 && !p.Widened {
			widened++
		}
	}
	b.tensors = whole.Tensors
	for rank := range b.Ranks {
		share := whole
		if b.shard(rank).Ranks > 1 {
			share = model.NewOutline(c, b.shard(rank), func(parts []model.Tensor) kernels.DType { return b.types[parts[0].Name] })
		}
		b.outlines, b.WeightBytes = append(b.outlines, share), max(b.WeightBytes, share.Bytes)
	}
	if compact == 0 {
		b.MatrixType = b.DType
	}
	b.noteUnused(q, widened)
	return nil
}

// typeOf returns the type that a tensor would have as a weight by itself.
func (b Budget) typeOf(q model.Quantization, t model.Tensor) kernels.DType {
	switch stored, fits := q.Covers(t); {
	case t.IDs > 0:
		return kernels.I32
	case t.Float32:
		return kernels.F32
	case t.Widened:
	case fits:
		return stored
	case q.Type != 0:
	case t.Projection(), b.MatrixType == kernels.I8 && t.Cols > 0 && !t.Table && !t.Unquantized:
		return b.MatrixType
	}
	return b.DType
}

func (b *Budget) noteUnused(q model.Quantization, widened int) {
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
