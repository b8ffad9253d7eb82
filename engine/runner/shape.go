package runner

import (
	"math/bits"
	"slices"

	"tacho/scheduler"
)

// A shape is all that a program fixes.
type shape struct {
	rows, seqs int
	logits     int // one row for each sequence, then those of drafts, or those that probes and scores ask for
	decoding   int // the leading sequences of one row, in a step that has others too
	entries    int // room for page tables, if shared pages make them longer than the pool
	penalties  int // room for them
	top        int // alternatives to each score
	longest    int // if the model has an indexer: at least the length of every sequence
	decode     bool
	verify     bool // it takes the same number of drafts of each sequence, and samples after each
	graph      bool // the decode step is in one of the buckets
	hidden     bool // each layer's output is kept
	scoring    bool
	timed      bool // even if the Options do not ask for it
}

func (r *Runner) shapeOf(work []scheduler.Work) shape {
	s := shape{seqs: len(work), logits: len(work)}
	entries := 0
	for i, w := range work {
		if s.rows += w.N; s.decoding == i && r.o.Windows.decodes(w) {
			s.decoding++
		}
		s.logits += len(extra(w))
		first, last := r.pagesInView(w)
		entries += last - first
		request := RequestOf(w)
		if request.tally != nil {
			s.penalties += max(len(marksOf(w)), 1) // its first mark may be the token that is being sampled
		}
		s.hidden = s.hidden || request.Probe != nil && request.Probe.KeepHidden
		if request.Scores != nil {
			s.scoring, s.top = true, max(s.top, min(request.Scores.Top, r.o.Config.Vocab))
		}
	}
	if s.decoding == s.seqs {
		s.decode, s.decoding = s.logits == s.seqs, 0
	}
	if s.verify = s.penalties == 0 && !s.scoring && r.verifies(work); s.verify {
		s.logits, s.graph = s.rows, r.pad(s).graph
	}
	if s.longest = r.longest(work, s.decode || s.verify); s.decode {
		s = r.pad(s)
	}
	if s.penalties > 0 {
		s.penalties = roomFor(s.penalties)
	}
	if r.o.Limits.ReusePrefixes && entries > r.o.Pool.Pages() {
		s.entries = roomFor(entries)
	}
	return s
}

// MaxDraftTokens is the most that a step takes of each sequence's.
const MaxDraftTokens = 64

func (r *Runner) verifies(work []scheduler.Work) bool {
	n := r.o.Limits.Drafts
	return n > 1 && !slices.ContainsFunc(work, func(w scheduler.Work) bool { return w.N != n || w.Start < max(w.Seq.PromptLen, 1) })
}

// sampled returns the number of leading rows of logits that a token is drawn from.
func (s shape) sampled() int {
	if s.verify {
		return s.rows
	}
	return s.seqs
}

// draftRow returns which row of logits follows a sequence's draft that is not its last.
func (s shape) draftRow(seq, draft int) int { return s.seqs + seq*(s.rows/s.seqs-1) + draft }

// longest rounds up to a power of two. In decode it counts the tokens yet to come, so that a batch stays in one program.
func (r *Runner) longest(work []scheduler.Work, decode bool) int {
	if r.o.Config.Indexer == nil {
		return 0
	}
	n := 256
	for _, w := range work {
		if n = max(n, w.Start+w.N); decode {
			n = max(n, w.Seq.MaxLen-1)
		}
	}
	return min(1<<bits.Len(uint(n-1)), max(n, r.o.Context))
}

// pad rounds a decode step up to its bucket, if it has one.
func (r *Runner) pad(s shape) shape {
	buckets := r.o.DecodeBatches
	if i, _ := slices.BinarySearch(buckets, s.seqs); i < len(buckets) {
		s.rows, s.seqs, s.logits = buckets[i], buckets[i], buckets[i]
		s.graph = r.dev.Info().Graphs && !r.o.Eager
	}
	return s
}

// lasts reports whether s is a bucket's graph with nothing in it that requests can vary.
func (s shape) lasts() bool { return s.graph && !s.scoring && s.penalties == 0 }

// roomFor rounds up to a power of four, so that a list can grow for long in one program.
func roomFor(n int) int { return max(1024, 1<<((bits.Len(uint(n-1))+1)&^1)) }
