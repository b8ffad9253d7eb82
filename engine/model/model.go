// Package model holds the architectures, one to a file. Each reads its config, binds its weights
// by name, declares its state and records a step as ops. No device, variant or phase appears in them.
package model

import "tacho/kernels"

// A Model records steps.
type Model interface {
	// State lists what each layer keeps between steps.
	State() [][]Buffer
	// Forward records one step over the tensors of that state, and returns float32
	// logits, [len(in.LogitRows), vocab]. It taps each layer's output.
	Forward(b *kernels.Builder, in kernels.Step, state [][]kernels.Tensor) kernels.Tensor
}

// A Loader puts what a model needs on a device. It keeps its errors to itself.
type Loader interface {
	// Weight returns the checkpoint's tensors, with their rows stacked.
	Weight(parts ...Tensor) kernels.Weight
	// Constant returns a float32 vector.
	Constant(values []float32) kernels.Tensor
}

// New returns one rank's share of the model that c describes, which must pass [Shard.Check]. It asks load
// for parts of tensors. Its steps hold collectives, and give every rank the whole logits and taps.
func New(c Config, s Shard, load Loader) Model {
	return architectures[c.Architecture].build(c, binder{Loader: load, layout: s.layout(c)})
}

// An Outline is a Model whose weights have shapes but no memory.
type Outline struct {
	Model
	Shard   Shard
	Tensors []Tensor // that it needs of a checkpoint, each as far as its parts reach
	Bytes   int64    // of its weights

	typeOf func(parts []Tensor) kernels.DType
	places map[string]int // in Tensors
}

// NewOutline is like [New]. typeOf gives the type of the weight that stacks some parts.
func NewOutline(c Config, s Shard, typeOf func(parts []Tensor) kernels.DType) *Outline {
	o := &Outline{Shard: s, typeOf: typeOf, places: map[string]int{}}
	o.Model = New(c, s, o)
	return o
}

// Weight implements [Loader].
func (o *Outline) Weight(parts ...Tensor) kernels.Weight {
	var src kernels.WeightSource
	for _, t := range parts {
		if o.need(t); t.Flipped {
			t.Rows, t.Cols = t.Cols, t.Rows
		}
		src = append(src, kernels.Block{Rows: t.Rows, Cols: t.Cols})
	}
	x := kernels.NewTensor(0, o.typeOf(parts), src.Shape()...)
	o.Bytes += int64(kernels.MatrixBytes(x.Type, x.Shape[0], max(x.Shape[1], 1)))
	return kernels.Weight{Data: x}
}

func (o *Outline) need(part Tensor) {
	part.Flipped = false
	at, known := o.places[part.Name]
	if !known {
		o.places[part.Name], o.Tensors = len(o.Tensors), append(o.Tensors, part)
		return
	}
	t := &o.Tensors[at]
	first := min(t.Row, part.Row)
	t.Row, t.Rows = first, max(t.Row+t.Rows, part.Row+part.Rows)-first
}

// Constant implements [Loader].
func (o *Outline) Constant(values []float32) kernels.Tensor {
	return kernels.NewTensor(0, kernels.F32, len(values))
}
