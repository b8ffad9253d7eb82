// Package model holds the architectures, one to a file. Each binds its weights
// by name and records a step as ops. No device, variant or phase appears in them.
package model

import (
	"tacho/engine/checkpoint"
	"tacho/kernels"
)

// A Model records steps.
type Model interface {
	// Forward records one step over each layer's cache, and returns float32
	// logits, [len(in.LogitRows), vocab]. It taps each layer's output.
	Forward(b *kernels.Builder, in kernels.Step, kv []kernels.KV) kernels.Tensor
}

// A Loader puts what a model needs on a device. It keeps its errors to itself.
type Loader interface {
	// Weight returns the checkpoint's tensors, with their rows stacked.
	Weight(parts ...checkpoint.Tensor) kernels.Weight
	// Constant returns a float32 vector.
	Constant(values []float32) kernels.Tensor
}

// New returns the model that c describes.
func New(c checkpoint.Config, load Loader) Model { return NewShard(c, Shard{}, load) }

// NewShard returns one rank's share of the model, which must pass [Shard.Check]. It asks load
// for parts of tensors. Its steps hold collectives, and give every rank the whole logits and taps.
func NewShard(c checkpoint.Config, s Shard, load Loader) Model {
	switch w := (binder{Loader: load, layout: s.layout(c)}); c.Architecture {
	case "gpt2":
		return newGPT2(c, w)
	case "gemma3_text":
		return newGemma3(c, w)
	case "mixtral":
		return newMixtral(c, w)
	case "qwen3_moe":
		return newQwen3MoE(c, w)
	default:
		return newLlama(c, w, nil)
	}
}

// Outline returns the model with weights of type t that have shapes but no
// memory, and the tensors that it needs of a checkpoint.
func Outline(c checkpoint.Config, t kernels.DType) (Model, []checkpoint.Tensor) {
	return OutlineAs(c, func(checkpoint.Tensor) kernels.DType { return t })
}

// OutlineAs is like [Outline], with a type for each weight.
func OutlineAs(c checkpoint.Config, typeOf func(checkpoint.Tensor) kernels.DType) (Model, []checkpoint.Tensor) {
	o := &outliner{typeOf: typeOf}
	m := New(c, o)
	return m, o.needed
}

// OutlineShard is [OutlineAs] for one rank's share. The tensors are still those
// of the whole model, so that every rank checks a checkpoint alike.
func OutlineShard(c checkpoint.Config, s Shard, typeOf func(checkpoint.Tensor) kernels.DType) (Model, []checkpoint.Tensor) {
	m, needed := OutlineAs(c, typeOf)
	if s.Ranks > 1 {
		m = NewShard(c, s, &outliner{typeOf: typeOf})
	}
	return m, needed
}

type outliner struct {
	typeOf func(checkpoint.Tensor) kernels.DType
	needed []checkpoint.Tensor
}

func (o *outliner) Weight(parts ...checkpoint.Tensor) kernels.Weight {
	o.needed = append(o.needed, parts...)
	var src kernels.WeightSource
	for _, t := range parts {
		src = append(src, kernels.Block{Rows: t.Rows, Cols: t.Cols})
	}
	return kernels.Weight{Data: kernels.NewTensor(0, o.typeOf(parts[0]), src.Shape()...)}
}

func (o *outliner) Constant(values []float32) kernels.Tensor {
	return kernels.NewTensor(0, kernels.F32, len(values))
}
