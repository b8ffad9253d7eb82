package runner

import (
	"iter"
	"slices"

	"tacho/engine/model"
	"tacho/kernels"
)

// A rank is one device's share of a Runner. A Runner on a single device has one, with the whole model.
type rank struct {
	dev    kernels.Device
	shard  model.Shard
	model  model.Model
	state  [][]kernels.Tensor // as the model declares it
	output kernels.Tensor     // the sampled tokens, which outlast their step
	temps  *kernels.Tensor    // its memory of the workspace
	owned  []kernels.Tensor   // what a fork allocated
}

func (r *Runner) outlineRank(dev kernels.Device, m *model.Outline) *rank {
	o := r.o
	mostSeqs := slices.Max(append([]int{min(o.Limits.Seqs, o.Pool.Pages())}, o.DecodeBatches...))
	outline := &rank{dev: dev, shard: m.Shard, model: m, temps: new(kernels.Tensor), output: kernels.NewTensor(0, kernels.I32, mostSeqs*max(o.Limits.Drafts, 1))}
	for _, buffers := range m.State() {
		var layer []kernels.Tensor
		for _, b := range buffers { // page 0 and slot 0 are the padding's
			layer = append(layer, b.Tensor(o.KVDType, o.Pool.Pages()+1, o.Pool.PageSize(), o.Limits.Slots+1))
		}
		outline.state = append(outline.state, layer)
	}
	return outline
}

// buffers yields the rank's state, layer by layer.
func (r *rank) buffers() iter.Seq2[model.Buffer, *kernels.Tensor] {
	return func(yield func(model.Buffer, *kernels.Tensor) bool) {
		for i, layer := range r.model.State() {
			for j, b := range layer {
				if !yield(b, &r.state[i][j]) {
					return
				}
			}
		}
	}
}

// State yields the buffers of each rank in this process, in the order of [kernels.Members]. Only the
// rows of a sequence that is Held may be touched, as [kernels.HostMemory] and [kernels.CopyStreamer] allow.
func (r *Runner) State(member int) iter.Seq2[model.Buffer, *kernels.Tensor] {
	return r.ranks[member].buffers()
}
