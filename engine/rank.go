package engine

import (
	"slices"

	"tacho/engine/checkpoint"
	"tacho/engine/model"
	"tacho/kernels"
)

// A rank is one device's share of an Engine. An Engine on a single device has one, with the whole model.
type rank struct {
	dev    kernels.Device
	shard  model.Shard
	model  model.Model
	kv     []kernels.KV
	output kernels.Tensor   // the sampled tokens, which outlast their step
	temps  *kernels.Tensor  // its memory of the workspace
	owned  []kernels.Tensor // what a fork allocated
}

// outlineRank returns a rank whose tensors have no memory, and what the whole model needs of a checkpoint.
func (e *Engine) outlineRank(dev kernels.Device, shard model.Shard) (*rank, []checkpoint.Tensor) {
	b, c := e.Budget, e.Config
	m, needed := model.OutlineShard(c, shard, b.typeOf)
	cache := kernels.NewTensor(0, b.KVDType, b.Pages+1, b.PageSize, len(shard.KVHeads(c)), c.HeadDim)
	return &rank{
		dev: dev, shard: shard, model: m, temps: new(kernels.Tensor),
		kv:     slices.Repeat([]kernels.KV{{K: cache, V: cache}}, len(c.Layers)),
		output: kernels.NewTensor(0, kernels.I32, slices.Max(append([]int{min(b.MaxSeqs, b.Pages)}, b.DecodeBatches...))),
	}, needed
}
