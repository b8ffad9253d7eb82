// Package check says whether kernels, and the model that runs them, are right.
//
// What decides is what each op adds: it is compared with float64 on the inputs that
// it had, in a model's own steps and on made-up cases of many sizes. Logits are
// compared too, to find wrong weights or wiring. docs/reference/check.md has the limits.
package check

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"tacho/bench/internal/tensorfile"
	"tacho/engine"
	"tacho/engine/model"
	"tacho/engine/runner"
	"tacho/internal/option"
	"tacho/scheduler"
)

// A Sequence is some tokens, and what a model made of them or is to make.
type Sequence struct {
	Tokens            []int32 // the prompt, then the continuation
	PromptLen         int
	Prefilled, Drafts bool // as in an [engine.Request]
	Generate          int  // how many greedy tokens [Run] is to add to Tokens

	Positions []int             // in rising order
	Logits    [][]float32       // those that follow the token at each of the Positions
	Hidden    map[int][]float32 // by layer, its output at every position; if not nil, Run keeps all layers'
}

// AllPositions returns every position of s, those to be generated included.
func (s Sequence) AllPositions() []int {
	all := make([]int, len(s.Tokens)+s.Generate)
	for i := range all {
		all[i] = i
	}
	return all
}

func (s Sequence) request(cut int) engine.Request {
	forced := s.Tokens[s.PromptLen:]
	return engine.Request{
		Prompt: s.Tokens[:s.PromptLen], Forced: forced, Cut: cut, Prefilled: s.Prefilled, Drafts: s.Drafts,
		NewTokens: len(forced) + s.Generate + 1, // one more, for the logits that follow the last
		Probe:     &runner.Probe{Positions: s.Positions, KeepHidden: s.Hidden != nil},
	}
}

// Fit returns an error unless the sequences are of a model with these settings
// and lie within its context, and their logits within the limit of a reference
// file, so that it can be said before the model is loaded.
func Fit(seqs []Sequence, c model.Config, context int) error {
	rows := 0
	for i, s := range seqs {
		r := s.request(0)
		if err := r.Check(c, context); err != nil {
			return fmt.Errorf("sequence %d: %w", i, err)
		}
		// Until its positions are chosen, a sequence counts with those that yield tokens.
		if rows += cmp.Or(len(s.Positions), r.NewTokens); 4*rows*c.Vocab > tensorfile.MaxBytes {
			return fmt.Errorf("from sequence %d on the logits are past the limit of %d GiB; use fewer or shorter sequences", i, tensorfile.MaxBytes>>30)
		}
		if len(s.Logits) > 0 && len(s.Logits[0]) != c.Vocab {
			return fmt.Errorf("logits.%d has a vocabulary of %d, but the model has %d; use this model's reference", i, len(s.Logits[0]), c.Vocab)
		}
		for layer, h := range s.Hidden {
			if layer >= len(c.Layers) || len(h) != len(s.Tokens)*c.Width() {
				return fmt.Errorf("hidden.%d.%d has a width of %d, but the model has %d layers of width %d; use this model's reference",
					i, layer, len(h)/len(s.Tokens), len(c.Layers), c.Width())
			}
		}
	}
	return nil
}

// Run returns the sequences with e's logits and hidden states. They run as one batch: it prefills the first cut
// tokens of each prompt, then the rest, and decodes the continuation. The given tokens are fed whatever
// the model prefers, so that one near-tie does not spoil what follows.
func Run(ctx context.Context, e *engine.Engine, seqs []Sequence, cut int) ([]Sequence, error) {
	return run(ctx, e, seqs, cut, nil)
}

// run calls afterStep, if there is one, with the sequences as they run.
func run(ctx context.Context, e *engine.Engine, seqs []Sequence, cut int, afterStep func([]*scheduler.Seq) error) ([]Sequence, error) {
	defer e.Clear()
	var probes []*runner.Probe
	var running []*scheduler.Seq
	var lengths []int
	for i, s := range seqs {
		r := s.request(cut)
		seq, err := e.Add(r)
		if err != nil {
			return nil, fmt.Errorf("sequence %d: %w", i, err)
		}
		probes, running, lengths = append(probes, r.Probe), append(running, seq), append(lengths, seq.MaxLen)
	}
	if err := e.Holds(lengths...); err != nil {
		return nil, option.Errorf("the batch does not fit: %w; use fewer sequences, or raise {MaxTokens} or {MaxSeqs}", err)
	}
	for !e.Idle() {
		if err := cmp.Or(context.Cause(ctx), e.Step()); err != nil {
			return nil, err
		}
		if afterStep != nil {
			if err := afterStep(running); err != nil {
				return nil, err
			}
		}
	}

	done := make([]Sequence, len(seqs))
	for i, s := range seqs {
		done[i] = Sequence{Tokens: running[i].Tokens[:lengths[i]-1], PromptLen: s.PromptLen, Prefilled: s.Prefilled, Drafts: s.Drafts, Positions: s.Positions, Logits: probes[i].Logits}
		if s.Hidden != nil {
			done[i].Hidden = maps.Collect(slices.All(probes[i].Hidden))
		}
	}
	return done, nil
}
