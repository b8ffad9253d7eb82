package engine

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize"

	"tacho/engine/model"
	"tacho/engine/runner"
	"tacho/internal/option"
	"tacho/kernels"
	"tacho/scheduler"
)

// A Budget is how a model would use a device's memory. Every rank of a group has the same, which is that of the largest shard.
type Budget struct {
	Options // with every default filled in; MaxTokens is zero if the weights do not fit

	Ranks            int   // on all hosts; one for a device alone
	Parameters       int64 // of the whole model; tied weights count once
	WeightBytes      int64
	KVBytesPerToken  int64
	BytesPerSequence int64 // of the state that has a slot
	Slots            int   // zero if there is none such
	Pages            int
	Caveats          []string // where the run departs from what a quantised checkpoint asks for

	types     map[string]kernels.DType // of each tensor
	pageBytes int64
	windows   runner.Windows
	tensors   []model.Tensor   // that the whole model needs of a checkpoint
	outlines  []*model.Outline // of each rank
}

// Plan works out the Budget for a model from its settings alone.
func Plan(c model.Config, dev kernels.Info, o Options) (Budget, error) {
	if min(o.Context, o.PageSize, o.MaxTokens, o.MaxSeqs, o.PrefillRows) < 0 || !(o.MemFraction >= 0 && o.MemFraction <= 1) {
		return Budget{}, fmt.Errorf("the engine's sizes must not be negative, and its memory fraction is at most 1: %+v", o)
	}
	if o.Context > c.Context && c.Rope == nil {
		return Budget{}, option.Errorf("{Context} is %d, but the model has learned only %d positions; lower it", o.Context, c.Context)
	}
	if o.OneOf > 1 && dev.Ranks > 1 {
		return Budget{}, option.Errorf("{OneOf} runs one rank alone, but the device is a group of %d", dev.Ranks)
	}
	if o.DraftTokens > runner.MaxDraftTokens || o.DraftTokens > 1 && (o.Policy != scheduler.StaticBatch || o.Sinks > 0) {
		return Budget{}, option.Errorf("{DraftTokens} is at most %d, and needs a static batch with no {Sinks}", runner.MaxDraftTokens)
	}
	if o.DType == 0 && (c.DType == kernels.BF16 || c.Overflows && c.DType != kernels.F16) {
		o.DType = kernels.BF16
	}
	o.DType = cmp.Or(o.DType, kernels.F16)
	o.KVDType = cmp.Or(o.KVDType, o.DType)
	o.MatrixType = cmp.Or(o.MatrixType, c.Quantization.Type, o.DType)
	o.Context = cmp.Or(o.Context, c.Context)
	o.PageSize = cmp.Or(o.PageSize, 16)
	o.MemFraction = cmp.Or(o.MemFraction, 0.88)
	o.MaxSeqs = cmp.Or(o.MaxSeqs, 256)
	o.PrefillRows = cmp.Or(o.PrefillRows, dev.PrefillRows)
	o.ExpertRanks = cmp.Or(o.ExpertRanks, 1)

	windows, err := runner.PlanWindows(c, o.Windows, o.Sinks, o.Context)
	if err != nil {
		return Budget{}, err
	}
	b := Budget{Options: o, Ranks: max(dev.Ranks, 1), windows: windows}
	if err := b.shard(0).Check(c); err != nil {
		return Budget{}, err
	}
	if err := b.planWeights(c); err != nil {
		return Budget{}, err
	}

	state := b.outlines[0].State()
	if err := windows.CheckSinks(state, o.KVDType); err != nil {
		return Budget{}, err
	}
	if windows.Sinks > 0 && o.ReusePrefixes {
		return Budget{}, option.Errorf("with {Sinks} a token's keys and values depend on where its prompt ended, so no prefix can be reused; drop it, or the reuse")
	}
	b.planState(slices.Concat(state...), b.share(dev)-b.WeightBytes)
	return b, nil
}

// planState shares out the memory that the weights leave: up to half to the slots of sequences, and the rest to pages.
func (b *Budget) planState(buffers []model.Buffer, room int64) {
	for _, buffer := range buffers {
		if bytes := int64(buffer.Tensor(b.KVDType, 1, b.PageSize, 1).Bytes()); buffer.PerSequence {
			b.BytesPerSequence += bytes
		} else {
			b.pageBytes += bytes
		}
	}
	b.KVBytesPerToken = b.pageBytes / int64(b.PageSize)
	if b.BytesPerSequence > 0 {
		b.Slots = int(min(max(room/2/b.BytesPerSequence-1, 1), int64(b.MaxSeqs)))
		b.MaxSeqs = b.Slots
		if b.ReusePrefixes {
			b.ReusePrefixes, b.Caveats = false, append(b.Caveats, "no prefix is reused, since the model has a state that is kept only at each sequence's end")
		}
	}

	pages := (room - b.stateBytes(0)) / max(b.pageBytes, 1)
	b.Pages = max(int(min(pages, math.MaxInt32/int64(b.PageSize)))-1, 0) // slots are int32, and page 0 is for padding
	b.MaxTokens = min(cmp.Or(b.MaxTokens, math.MaxInt), b.Pages*b.PageSize)
	spare := min(1, b.MaxTokens%b.PageSize)
	if b.Policy == scheduler.StaticBatch {
		// Each sequence may leave most of its last page empty, and that does not count against MaxTokens.
		spare = min(b.MaxSeqs, b.MaxTokens)
	}
	b.Pages = min(b.Pages, b.MaxTokens/b.PageSize+spare)
}

// stateBytes returns the size of so many pages, and of all slots.
func (b Budget) stateBytes(pages int) int64 {
	return int64(pages)*b.pageBytes + int64(b.Slots+1)*b.BytesPerSequence
}

func (b Budget) shard(rank int) model.Shard {
	return model.Shard{Rank: rank, Ranks: max(b.Ranks, b.OneOf), ExpertRanks: b.ExpertRanks, MatrixType: b.MatrixType, Alone: b.OneOf > 1}
}

func (b Budget) share(dev kernels.Info) int64 { return int64(b.MemFraction * float64(dev.Memory)) }

func (b Budget) tooLarge(dev kernels.Info) error {
	each := ""
	if b.Ranks > 1 {
		each = fmt.Sprintf("on each of %d ranks, ", b.Ranks)
	}
	return option.Errorf("the model does not fit in memory: %sits %v weights take %s and a KV page of %d tokens %s, "+
		"but {MemFraction} %g of the %s available on %s is %s; raise that, or use a smaller model, {DType} or {PageSize}",
		each, b.MatrixType, size(b.WeightBytes), b.PageSize, size(b.pageBytes),
		b.MemFraction, size(dev.Memory), dev.Name, size(b.share(dev)))
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
