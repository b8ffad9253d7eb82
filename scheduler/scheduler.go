// Package scheduler decides which tokens of which sequences the next step computes.
//
// Call [Scheduler.Next], run the step, and [Scheduler.Commit] what it sampled.
// A [Policy] says which sequences run together. It knows nothing of tensors.
//
// A Scheduler is not safe for concurrent use.
package scheduler

import (
	"fmt"
	"slices"

	"tacho/kvcache"
)

// A Scheduler holds the sequences that are not done.
type Scheduler struct {
	pool             *kvcache.Pool
	slots            kvcache.Slots
	limits           Limits
	waiting, running []*Seq // both in the order of arrival
	work, ahead      []Work // the step that was handed out, and the one after it
}

// New returns a Scheduler that takes its pages from pool.
func New(pool *kvcache.Pool, limits Limits) *Scheduler {
	return &Scheduler{pool: pool, limits: limits}
}

// Add queues seq, unless it could not even run alone.
func (s *Scheduler) Add(seq *Seq) error {
	if err := s.Check(seq); err != nil {
		return err
	}
	if err := s.Holds(seq.MaxLen); err != nil {
		return fmt.Errorf("the sequence does not fit: %w", err)
	}
	seq.PromptLen, seq.Tokens = len(seq.Tokens), slices.Clone(seq.Tokens)
	if seq.skipsPrompt() {
		seq.Tokens = append(seq.Tokens, seq.Forced[0])
	}
	if seq.Prefilled {
		seq.Computed = seq.PromptLen
	}
	if s.limits.Policy == StaticBatch { // with room for all that is to come, steps allocate nothing
		seq.Tokens = slices.Grow(seq.Tokens, seq.MaxLen-len(seq.Tokens))
		seq.Pages = slices.Grow(seq.Pages, s.pool.PagesFor(seq.MaxLen))
	}
	s.waiting = append(s.waiting, seq)
	return nil
}

// Idle reports whether every sequence is done.
func (s *Scheduler) Idle() bool { return len(s.waiting)+len(s.running) == 0 }

// A Load is what a Scheduler holds at one moment.
type Load struct {
	Running, Waiting int
	UsedTokens       int // that the sequences' pages have room for
	CachedTokens     int // in free pages that the prefix cache holds
}

// Load returns the present Load.
func (s *Scheduler) Load() Load {
	return Load{len(s.running), len(s.waiting), s.pool.Used() * s.pool.PageSize(), s.pool.Cached() * s.pool.PageSize()}
}

// Next returns the next step, with the pages that it needs in place, or nothing
// if the Scheduler is idle or waits for [Scheduler.Release]. Decode comes first
// in it. The slice outlasts its commit and one more call of Next.
func (s *Scheduler) Next() []Work {
	s.work = slices.DeleteFunc(s.work, func(w Work) bool { return w.Seq.Done })
	if len(s.work) == 0 {
		s.work = s.plan(s.work, false)
	}
	return s.work
}

// Ahead plans, while the step from [Scheduler.Next] runs, the one after it. A
// Work's last token may be the one that is being sampled. After the commit Next
// returns the same, less the sequences that have ended; if it is already running,
// it is committed whole, with no call of Next. It preempts none, and may return nothing.
func (s *Scheduler) Ahead() []Work {
	if len(s.ahead) == 0 {
		s.ahead = s.plan(s.ahead, true)
	}
	return s.ahead
}

// Commit records that the step from [Scheduler.Next] ran, and sampled a token
// for each Work. Only a sequence with nothing left to compute takes its token.
func (s *Scheduler) Commit(sampled []int32) {
	for i, w := range s.work {
		if !w.Seq.Done {
			s.advance(w.Seq, w.N, sampled[i])
		}
	}
	s.running = slices.DeleteFunc(s.running, func(seq *Seq) bool { return seq.Done })
	s.work, s.ahead = s.ahead, s.work[:0]
}

func (s *Scheduler) advance(seq *Seq, computed int, token int32) {
	for seq.Computed += computed; len(seq.Tokens) < seq.Computed; { // its drafts
		seq.Tokens = append(seq.Tokens, seq.Forced[len(seq.Tokens)-seq.PromptLen])
	}
	if s.limits.ReusePrefixes {
		s.pool.Insert(seq.Pages, seq.Salt, seq.Tokens[:seq.Computed])
	}
	if s.trim(seq); seq.Computed < len(seq.Tokens) {
		return
	}
	if forced, ok := seq.Token(len(seq.Tokens)); ok {
		token = forced
	}
	seq.Tokens = append(seq.Tokens, token)
	if len(seq.Tokens) == seq.MaxLen || slices.Contains(seq.Stop, token) {
		seq.Held = seq.SendsKV
		s.finish(seq)
	}
}

// Cancel ends seq where it is, even during a step. That step may still write
// its pages, but whoever gets them next runs after it.
func (s *Scheduler) Cancel(seq *Seq) {
	if seq.Done {
		return
	}
	s.finish(seq)
	is := func(other *Seq) bool { return other == seq }
	s.running, s.waiting = slices.DeleteFunc(s.running, is), slices.DeleteFunc(s.waiting, is)
}

// Clear ends every sequence where it is.
func (s *Scheduler) Clear() {
	for _, seq := range slices.Concat(s.running, s.waiting) {
		s.finish(seq)
	}
	s.running, s.waiting, s.work, s.ahead = nil, nil, nil, nil
}

func (s *Scheduler) finish(seq *Seq) {
	seq.Done = true
	if !seq.Held {
		s.free(seq)
	}
}

// free takes back all of seq's state.
func (s *Scheduler) free(seq *Seq) {
	s.pool.Release(&seq.Pages)
	s.slots.Release(&seq.Slot)
}

func (s *Scheduler) hasSlot() bool { return s.limits.Slots == 0 || s.slots.Used() < s.limits.Slots }
