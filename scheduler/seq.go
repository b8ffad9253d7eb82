package scheduler

import "tacho/kvcache"

// A Seq is one sequence. Its owner fills in the first group of fields and adds
// it to a Scheduler; from then on it only reads them.
type Seq struct {
	Tokens []int32 // the prompt, to which the Scheduler appends
	MaxLen int     // it ends with this many tokens,
	Stop   []int32 // or with one of these
	Forced []int32 // its first new tokens, whatever is sampled
	Cut    int     // if positive, a static batch prefills this many tokens of the prompt before the rest
	Fresh  int     // this many tokens at the end of the prompt are computed even if they are cached
	Salt   string  // it shares cached pages only with sequences that have the same
	Tag    any     // for the owner
	// Drafts lets a decode step take several of its Forced tokens; see [Limits.Drafts].
	Drafts bool
	// Prefilled skips the prompt, whose pages are taken to hold its keys and
	// values. Decode starts from the first Forced token, which must not end it.
	Prefilled bool
	// SendsKV has it Held at its end, so that its keys and values can be sent elsewhere.
	SendsKV bool
	// ReceivesKV has it Held from its admission, until the keys and values of its prompt
	// have been put in its pages. Decode starts from the first Forced token, which must not end it.
	ReceivesKV bool

	PromptLen   int
	Computed    int // tokens whose keys and values are cached
	Pages       kvcache.Table
	Slot        int32 // of its own state, if the model has any and it runs; else zero
	Done        bool
	Cached      int // tokens of the prompt that the prefix cache had when it first started
	Preemptions int
	// Held says that its pages are with its owner. Until [Scheduler.Release] no
	// step writes them and nothing frees them, even if it is cancelled.
	Held bool

	planned int // Computed, once the steps that were handed out have run
}

func (seq *Seq) skipsPrompt() bool { return seq.Prefilled || seq.ReceivesKV }

// Token returns the one at a position that has been planned, unless the running step is to sample it.
func (seq *Seq) Token(position int) (token int32, known bool) {
	if position < len(seq.Tokens) {
		return seq.Tokens[position], true
	}
	if made := position - seq.PromptLen; made < len(seq.Forced) {
		return seq.Forced[made], true
	}
	return 0, false
}

// ready returns how many tokens the next step may reach. It counts one that the
// running step is about to sample, unless that is the last, which is never computed.
func (seq *Seq) ready() int { return min(max(len(seq.Tokens), seq.planned+1), seq.MaxLen-1) }

// drafted returns how many tokens are known ahead of their steps, and cannot end it.
func (seq *Seq) drafted() int {
	if !seq.Drafts || len(seq.Stop) > 0 {
		return 0
	}
	return min(seq.PromptLen+len(seq.Forced), seq.MaxLen-1)
}

// stale returns how many leading tokens need not be computed afresh.
func (seq *Seq) stale() int {
	if len(seq.Tokens) > seq.PromptLen {
		return seq.MaxLen
	}
	return seq.PromptLen - seq.Fresh
}

// Work is one sequence's share of a step: compute N of Seq's tokens, from Start on.
type Work struct {
	Seq      *Seq
	Start, N int
}

// Decodes reports whether w is one token past the prompt.
func (w Work) Decodes() bool { return w.N == 1 && w.Start >= w.Seq.PromptLen }
