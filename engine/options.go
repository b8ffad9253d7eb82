package engine

import (
	"tacho/kernels"
	"tacho/scheduler"
)

// Options configure an Engine. A zero field takes its default.
type Options struct {
	DType   kernels.DType // of weights; by default bfloat16 if the checkpoint is, else float16
	KVDType kernels.DType // by default DType
	// MatrixType is that of the weights that are multiplied: by default that of a
	// quantised checkpoint, else DType. A quantised type converts another checkpoint as
	// it is loaded; only [kernels.I8] converts the head too.
	MatrixType kernels.DType

	// ExpertRanks is how many of a group's ranks the experts are spread over. By
	// default it is one, and each rank has a slice of every expert.
	ExpertRanks int
	// OneOf, if above one, cuts the model for so many ranks and runs only the first one's share, on a device alone
	// and without collectives. That shows what a rank's kernels take; the logits are not the model's.
	OneOf int

	Context     int     // the longest sequence; by default the model's
	PageSize    int     // tokens in a page of the KV cache; by default 16
	MemFraction float64 // share of the device's available memory for weights and KV; by default 0.88
	MaxTokens   int     // in the KV cache; by default all that the memory holds
	MaxSeqs     int     // in a batch; by default 256
	PrefillRows int     // in one step; by default the device's choice

	// DraftTokens, if above one, is how many tokens of each sequence a decode step of a static batch takes, as one
	// that verifies drafts does. They are a [Request]'s Drafts, and all are accepted. Such a step is not padded.
	DraftTokens int

	// KeepFiles leaves the checkpoint open until the Engine is closed, for a device that reads weights as it goes.
	KeepFiles bool

	Policy        scheduler.Policy
	ReusePrefixes bool // keep full pages for later prompts that start alike, if the model's state allows it
	// LookAhead prepares each step while the device runs the one before, and queues it then if the
	// device can; else it starts it before [Engine.Step] returns. An arrival then waits for one step
	// more, and no fork may run meanwhile. Steps that are timed do not look ahead.
	LookAhead bool

	// Windows, repeated over the layers, are how many positions a token attends to, its own
	// included; where the model has a window too, the smaller counts. With Sinks they leave
	// prompts alone, and the first so many tokens take the place of the oldest in a new token's window.
	Windows []int
	Sinks   int

	// DecodeBatches are batch sizes, in rising order, that decode steps are padded
	// up to. Such steps run as graphs on a device that has them; others run eagerly.
	DecodeBatches []int
	Kernels       map[string]string // forced variants, for [kernels.Select]
	Preferred     []string          // variants to use wherever they fit, likewise
	Exact         bool              // make each op [kernels.Op.Exact], also in bfloat16
	TimeOps       bool              // time each op, for [runner.Result.Trace]

	Eager     bool // pad decode steps, but run none as a graph
	NoOverlap bool // no kernel starts before the last has ended
	Threads   int  // if positive, at most so many of the device's threads work, on all its ranks together
	// Poison shuffles the pages, and fills with NaN all memory that a step must
	// not read. It is slow, and wants a small MaxTokens.
	Poison bool
	// Observers stand around each op of the steps that are not graphs, on the first
	// so many of [kernels.Members]. They are called concurrently.
	Observers []kernels.Observer
}

// Quantization returns the name that SGLang gives to the MatrixType, or nothing if it is DType.
func (o Options) Quantization() string {
	return map[kernels.DType]string{kernels.I8: "w8a8_int8", kernels.FP8: "fp8", kernels.MXFP4: "mxfp4", kernels.NVFP4: "modelopt_fp4"}[o.MatrixType]
}
