package kernels

import (
	"fmt"
	"slices"
)

const tempAlign = 256

// A Builder records ops. Its methods take the destination first. The first
// error sticks, and [Builder.Ops] returns it.
type Builder struct {
	// Tapping makes [Builder.Tap] keep what it is given, in Taps.
	Tapping bool
	Taps    []Tensor
	Exact   bool // that of each [Op]

	ops        []Op
	layer      int
	activation DType
	workspace  uint64
	top, peak  int
	elsewhere  map[Tensor]float64 // of each result of [Builder.OwnExperts]
	checked    Memo[error]
	err        error
}

// NewBuilder returns a Builder whose temporaries have the given type and lie
// in the memory from workspace on. They last for one step, so programs that
// never run together can share that memory.
func NewBuilder(workspace uint64, activation DType) *Builder {
	return &Builder{layer: -1, activation: activation, workspace: workspace, elsewhere: map[Tensor]float64{}}
}

// Grow makes room for so many more ops.
func (b *Builder) Grow(ops int) { b.ops = slices.Grow(b.ops, ops) }

// Ops returns what was recorded.
func (b *Builder) Ops() ([]Op, error) { return b.ops, b.err }

// WorkspaceBytes returns how much of the workspace the ops need.
func (b *Builder) WorkspaceBytes() int { return b.peak }

// Layer labels the ops that follow; -1 is for those outside the layers.
func (b *Builder) Layer(i int) { b.layer = i }

// Temp returns a temporary of the activation type.
func (b *Builder) Temp(shape ...int) Tensor { return b.TempOf(b.activation, shape...) }

// TempOf returns a temporary of type t.
func (b *Builder) TempOf(t DType, shape ...int) Tensor {
	x := NewTensor(b.workspace+uint64(b.top), t, shape...)
	b.top += ceilDiv(x.Bytes(), tempAlign) * tempAlign
	b.peak = max(b.peak, b.top)
	return x
}

// Tap keeps a float32 copy of the matrix x if the Builder is tapping.
func (b *Builder) Tap(x Tensor) {
	if b.Tapping {
		kept := b.TempOf(F32, x.Shape[0], x.Shape[1])
		b.Copy(kept, x)
		b.Taps = append(b.Taps, kept)
	}
}

// truth returns a condition as an attribute.
func truth(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// Record appends an op whose tensors are given as in d: outputs, then inputs.
// The temporaries between a fused op's parts are free again afterwards.
func (b *Builder) Record(d *Def, tensors []Tensor, attr ...float64) {
	if b.err != nil {
		return
	}
	if len(tensors) != len(d.Out)+len(d.In) || len(attr) != len(d.Attr) {
		b.err = fmt.Errorf("record %s: it takes %d tensors and %d attributes, but has %d and %d",
			d.Name, len(d.Out)+len(d.In), len(d.Attr), len(tensors), len(attr))
		return
	}
	b.ops = append(b.ops, Op{Def: d, Layer: b.layer, Out: tensors[:len(d.Out)], In: tensors[len(d.Out):], Attr: attr, Exact: b.Exact})
	end, top := len(b.ops), b.top
	op := &b.ops[end-1]
	if err := b.checked.Of(op, op.check); err != nil {
		b.err = fmt.Errorf("record %v: %w", op, err)
		return
	}
	if d.Fused() {
		d.parts(b, *op)
		op = &b.ops[end-1] // the list may have moved
		op.Parts, b.ops, b.top = slices.Clone(b.ops[end:]), b.ops[:end], top
	}
	if len(b.elsewhere) > 0 {
		_, chosen := op.Experts()
		op.Elsewhere = b.elsewhere[chosen]
	}
}
