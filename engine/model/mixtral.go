package model

import "tacho/engine/checkpoint"

// newMixtral returns Mistral with experts in every layer.
func newMixtral(c checkpoint.Config, w binder) *llama {
	return newLlama(c, w, func(layer string) *mixture { return w.mixture(c, layer+"block_sparse_moe", "w1", "w3", "w2") })
}
