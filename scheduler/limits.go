package scheduler

import (
	"errors"
	"fmt"
	"slices"
)

// Limits bound what runs at once.
type Limits struct {
	Seqs        int // in a batch
	Slots       int // if positive, each running or Held sequence takes one of so many
	Tokens      int // in one sequence, and in all those of a static batch, at their full length or within their Window
	PrefillRows int // in one step; a longer prefill is cut into chunks
	FreshRows   int // if positive, at most so many of those are of [Seq.Fresh] tokens

	// Drafts, if above one, is how many tokens a decode step takes of a sequence that has [Seq.Drafts].
	Drafts int

	Policy        Policy
	ReusePrefixes bool // a sequence starts after the full pages that an earlier one computed

	// Window, if positive, is the most positions that a token attends to, its own
	// included. Unless prefixes are reused, the pages behind it are freed.
	Window int
	// Sinks are leading tokens that stay in view. With any, the Window leaves prompts alone, and
	// each later token has a step of its own, even after a preemption. They rule out ReusePrefixes.
	Sinks int
}

// Check returns an error if seq's settings contradict each other or the Limits. Whether it fits is
// for [Scheduler.Holds] to say. Both read only what never changes, so any goroutine may call them.
func (s *Scheduler) Check(seq *Seq) error {
	switch {
	case len(seq.Tokens) == 0 || seq.MaxLen <= len(seq.Tokens):
		return fmt.Errorf("a sequence needs a prompt and room for a new token, but has %d of at most %d tokens", len(seq.Tokens), seq.MaxLen)
	case seq.Fresh < 0 || seq.Fresh > len(seq.Tokens):
		return fmt.Errorf("%d of a prompt's %d tokens cannot be fresh", seq.Fresh, len(seq.Tokens))
	case (seq.Prefilled || seq.Cut > 0) && (s.limits.Policy != StaticBatch || s.limits.ReusePrefixes):
		return errors.New("a sequence can be cut or prefilled only in a static batch that reuses no prefixes")
	case seq.skipsPrompt() && (len(seq.Forced) == 0 || seq.MaxLen < len(seq.Tokens)+2 || slices.Contains(seq.Stop, seq.Forced[0])):
		return errors.New("a sequence that arrives or is prefilled needs its first new token, which must not end it, and room for a second")
	}
	return nil
}

// Holds returns an error unless sequences of these full lengths can run as one batch, with no help from the Window.
func (s *Scheduler) Holds(lengths ...int) error {
	var d demand
	for _, n := range lengths {
		d = s.with(d, n)
	}
	switch {
	case s.fits(d):
		return nil
	case d.tokens > s.limits.Tokens:
		return fmt.Errorf("it needs %d tokens of KV cache, and %d are available", d.tokens, s.limits.Tokens)
	case d.pages > s.pool.Pages():
		return fmt.Errorf("it needs %d pages of KV cache, and %d are available", d.pages, s.pool.Pages())
	}
	return fmt.Errorf("it has %d sequences, and %d may run at once", d.seqs, s.limits.Seqs)
}

// A demand is the most that a batch needs at once.
type demand struct{ seqs, tokens, pages int }

func (s *Scheduler) with(d demand, length int) demand {
	return demand{d.seqs + 1, d.tokens + length, d.pages + s.pool.PagesFor(length-1)} // the last token is never computed
}

func (s *Scheduler) fits(d demand) bool {
	return d.seqs <= s.limits.Seqs && d.tokens <= s.limits.Tokens && d.pages <= s.pool.Pages()
}
