package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"tacho/engine/model"
	"tacho/engine/runner"
	"tacho/scheduler"
)

// A Request asks for the continuation of a prompt.
type Request struct {
	Prompt    []int32
	NewTokens int     // at most
	Stop      []int32 // ids that end the sequence, as its last token
	MinTokens int     // no Stop id is sampled as one of the first so many
	Sampling  runner.Sampling
	Penalties runner.Penalties
	Scores    *runner.Scores
	Salt      string // only requests that have the same share pages of the prefix cache
	// Failed, if set, is told of [ErrNotFinite], or that the sequence's step cannot
	// be compiled or has no room. That ends the sequence, and is no error of [Engine.Step].
	Failed func(error)

	Forced []int32 // the first new tokens, whatever the model prefers
	Drafts bool    // those are drafts, of which a step takes [Options.DraftTokens]
	Cut    int     // if positive, this many tokens are prefilled first, and the rest on top of their KV
	Probe  *runner.Probe
	// Prefilled skips the prefill: decode starts from the first Forced token,
	// over what [Engine.FillCache] made up. It is for timing, as the text means nothing.
	Prefilled bool

	// SendsKV and ReceivesKV are those of a [scheduler.Seq]. Package transfer sets them, and moves the keys and values.
	SendsKV, ReceivesKV bool
}

// Check returns an error if a model with these settings, in a context of that
// length, cannot run r.
func (r *Request) Check(c model.Config, context int) error {
	switch {
	case len(r.Prompt) == 0:
		return errors.New("the prompt has no tokens; it needs at least one")
	case r.NewTokens < 1:
		return fmt.Errorf("%d new tokens were asked for; ask for at least one", r.NewTokens)
	case r.NewTokens-1 > context-len(r.Prompt): // the last token needs no position
		return fmt.Errorf("%d prompt tokens and their continuation take %d positions, but the context has %d; shorten them",
			len(r.Prompt), len(r.Prompt)+r.NewTokens-1, context)
	case r.MinTokens < 0 || r.MinTokens > r.NewTokens:
		return fmt.Errorf("at least %d new tokens were asked for, and at most %d; the least must lie between 0 and the most", r.MinTokens, r.NewTokens)
	case r.Scores != nil && (r.Probe != nil || len(r.Forced) > 0):
		return errors.New("a request that is probed or has forced tokens cannot be scored")
	}
	if err := r.forRunner().Check(); err != nil {
		return err
	}
	for _, ids := range [][]int32{r.Prompt, r.Forced, slices.Sorted(maps.Keys(r.Penalties.Bias))} {
		if i := slices.IndexFunc(ids, func(id int32) bool { return id < 0 || int(id) >= c.Vocab }); i >= 0 {
			return fmt.Errorf("the token id %d is outside the model's vocabulary of %d; use the model's own tokenizer", ids[i], c.Vocab)
		}
	}
	return nil
}

func (r *Request) sequence() *scheduler.Seq {
	return &scheduler.Seq{
		Tokens: r.Prompt, MaxLen: len(r.Prompt) + r.NewTokens, Stop: r.Stop, Forced: r.Forced, Drafts: r.Drafts, Salt: r.Salt,
		Cut: r.Cut, Fresh: r.Scores.Fresh(len(r.Prompt)), Prefilled: r.Prefilled, SendsKV: r.SendsKV, ReceivesKV: r.ReceivesKV,
	}
}

func (r *Request) forRunner() *runner.Request {
	return &runner.Request{Sampling: r.Sampling, Penalties: r.Penalties, MinTokens: r.MinTokens, Scores: r.Scores, Probe: r.Probe, Failed: r.Failed}
}
