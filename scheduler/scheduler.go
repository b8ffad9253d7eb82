// Package scheduler decides which tokens of which sequences the next step computes.
//
// Its policy is the static batch: it admits as many waiting sequences as are
// sure to fit, prefills them all, and decodes them together until the last one
// ends. Only then does it admit more. It knows nothing of tensors.
//
// A Scheduler is not safe for concurrent use.
package scheduler

import (
	"errors"
	"fmt"
	"slices"

	"tacho/kvcache"
)

// A Seq is one sequence. Its owner fills in the first group of fields and adds
// it to a Scheduler; from then on it only reads them.
type Seq struct {
	Tokens []int32 // the prompt, to which the Scheduler appends
	MaxLen int     // it ends with this many tokens,
	Stop   []int32 // or with one of these
	Forced []int32 // its first new tokens, whatever is sampled
	Cut    int     // if positive, this many tokens of the prompt are prefilled before the rest
	Tag    any     // for the owner
	// Prefilled skips the prompt, whose pages are taken to hold its keys and
	// values. Decode starts from the first Forced token, which must not end it.
	Prefilled bool

	PromptLen int
	Computed  int // tokens whose keys and values are cached
	Pages     kvcache.Table
	Done      bool
}

// Work is one sequence's share of a step: compute Seq.Tokens[Start:Start+N].
type Work struct {
	Seq      *Seq
	Start, N int
}

// Limits bound what runs at once.
type Limits struct {
	Seqs        int // in a batch
	Tokens      int // in all its sequences, at their full length
	PrefillRows int // in one step; a longer prefill is cut into chunks
}

// A Scheduler holds the sequences that are not done.
type Scheduler struct {
	pool             *kvcache.Pool
	limits           Limits
	waiting, running []*Seq
	work             []Work
}

// New returns a Scheduler that takes its pages from pool.
func New(pool *kvcache.Pool, limits Limits) *Scheduler {
	return &Scheduler{pool: pool, limits: limits}
}

// A load is what a batch needs when all its sequences have their full length.
type load struct{ seqs, tokens, pages int }

func (s *Scheduler) with(l load, maxLen int) load {
	return load{l.seqs + 1, l.tokens + maxLen, l.pages + s.pool.PagesFor(maxLen-1)} // the last token is never computed
}

func (s *Scheduler) fits(l load) bool {
	return l.seqs <= s.limits.Seqs && l.tokens <= s.limits.Tokens && l.pages <= s.pool.Pages()
}

// Holds returns an error unless sequences of these full lengths can run as one batch.
func (s *Scheduler) Holds(lengths ...int) error {
	var l load
	for _, n := range lengths {
		l = s.with(l, n)
	}
	switch {
	case s.fits(l):
		return nil
	case l.tokens > s.limits.Tokens:
		return fmt.Errorf("it needs %d tokens of KV cache, and %d are available", l.tokens, s.limits.Tokens)
	case l.pages > s.pool.Pages():
		return fmt.Errorf("it needs %d pages of KV cache, and %d are available", l.pages, s.pool.Pages())
	}
	return fmt.Errorf("it has %d sequences, and %d may run at once", l.seqs, s.limits.Seqs)
}

// Add queues seq, unless it could not even run alone.
func (s *Scheduler) Add(seq *Seq) error {
	if len(seq.Tokens) == 0 || seq.MaxLen <= len(seq.Tokens) {
		return fmt.Errorf("a sequence needs a prompt and room for a new token, but has %d of at most %d tokens", len(seq.Tokens), seq.MaxLen)
	}
	if seq.Prefilled && (len(seq.Forced) == 0 || seq.MaxLen < len(seq.Tokens)+2) {
		return errors.New("a prefilled sequence needs its first new token, and room for a second")
	}
	if err := s.Holds(seq.MaxLen); err != nil {
		return fmt.Errorf("the sequence does not fit: %w", err)
	}
	// With room for all that is to come, steps allocate nothing.
	seq.PromptLen = len(seq.Tokens)
	seq.Tokens = append(make([]int32, 0, seq.MaxLen), seq.Tokens...)
	if seq.Prefilled {
		seq.Computed, seq.Tokens = seq.PromptLen, append(seq.Tokens, seq.Forced[0])
	}
	seq.Pages = slices.Grow(seq.Pages, s.pool.PagesFor(seq.MaxLen))
	s.waiting = append(s.waiting, seq)
	return nil
}

// Idle reports whether every sequence is done.
func (s *Scheduler) Idle() bool { return len(s.waiting)+len(s.running) == 0 }

// Next returns the next step, with the pages that it needs in place, or
// nothing if the Scheduler is idle. The slice is valid until the next call.
func (s *Scheduler) Next() []Work {
	if len(s.running) == 0 {
		s.admit()
	}
	s.work = s.work[:0]
	_ = s.advance(s.limits.PrefillRows, func(seq *Seq) int { return min(seq.Cut, seq.PromptLen) }) ||
		s.advance(s.limits.PrefillRows, func(seq *Seq) int { return seq.PromptLen }) ||
		s.advance(len(s.running), func(seq *Seq) int { return len(seq.Tokens) })
	return s.work
}

func (s *Scheduler) admit() {
	var l load
	for len(s.waiting) > 0 {
		if l = s.with(l, s.waiting[0].MaxLen); !s.fits(l) {
			return
		}
		s.running, s.waiting = append(s.running, s.waiting[0]), s.waiting[1:]
	}
}

// advance schedules up to rows tokens of the sequences that have computed
// fewer than their goal, and reports whether there were any.
func (s *Scheduler) advance(rows int, goal func(*Seq) int) bool {
	for _, seq := range s.running {
		if n := min(goal(seq)-seq.Computed, rows); n > 0 {
			if !s.pool.Grow(&seq.Pages, seq.Computed+n) {
				panic("scheduler: no pages are left for an admitted sequence")
			}
			s.work = append(s.work, Work{seq, seq.Computed, n})
			rows -= n
		}
	}
	return len(s.work) > 0
}

// Commit records that the step from [Scheduler.Next] ran, and sampled a token
// for each Work. Only a sequence with nothing left to compute takes its token.
func (s *Scheduler) Commit(sampled []int32) {
	for i, w := range s.work {
		seq, token := w.Seq, sampled[i]
		if seq.Computed += w.N; seq.Computed < len(seq.Tokens) {
			continue
		}
		if made := len(seq.Tokens) - seq.PromptLen; made < len(seq.Forced) {
			token = seq.Forced[made]
		}
		seq.Tokens = append(seq.Tokens, token)
		if len(seq.Tokens) == seq.MaxLen || slices.Contains(seq.Stop, token) {
			s.finish(seq)
		}
	}
	s.running = slices.DeleteFunc(s.running, func(seq *Seq) bool { return seq.Done })
}

// Clear ends every sequence where it is.
func (s *Scheduler) Clear() {
	for _, seq := range slices.Concat(s.running, s.waiting) {
		s.finish(seq)
	}
	s.running, s.waiting, s.work = nil, nil, nil
}

func (s *Scheduler) finish(seq *Seq) {
	seq.Done = true
	s.pool.Release(&seq.Pages)
}
