package model

import "tacho/engine/checkpoint"

// newQwen3MoE returns Qwen3 with experts in some layers or all.
func newQwen3MoE(c checkpoint.Config, w binder) *llama {
	return newLlama(c, w, func(layer string) *mixture { return w.mixture(c, layer+"mlp", "gate_proj", "up_proj", "down_proj") })
}
