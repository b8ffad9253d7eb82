package scheduler

import "slices"

// A Policy says when a waiting sequence may start. All take them in the order of arrival.
type Policy int

const (
	// StaticBatch admits as many as are sure to fit, prefills them all, and
	// decodes them together. It admits no more until the last has ended.
	StaticBatch Policy = iota
	// GuaranteedNoEvict admits one whenever it is sure to fit at its full
	// length. Its prefill, in chunks, shares steps with the others' decode.
	GuaranteedNoEvict
	// MaxUtilization is the same, but looks only a page ahead. When the pages
	// run out it preempts the latest arrivals, and computes them again later.
	MaxUtilization
)

func (p Policy) String() string {
	return [...]string{"static_batch", "guaranteed_no_evict", "max_utilization"}[p]
}

// A plan is a step in the making.
type plan struct {
	*Scheduler
	step        []Work
	rows, fresh int  // that prefill may still take
	ahead       bool // another step is running
}

func (s *Scheduler) plan(buffer []Work, ahead bool) []Work {
	p := plan{s, buffer, s.limits.PrefillRows, s.limits.FreshRows, ahead}
	if s.limits.Policy == StaticBatch {
		p.static()
	} else {
		p.continuous()
	}
	return p.step
}

func (p *plan) static() {
	if len(p.running) == 0 {
		p.gather()
	}
	if slices.ContainsFunc(p.running, held) {
		return
	}
	for _, seq := range p.running {
		p.prefill(seq, min(seq.Cut, seq.PromptLen))
	}
	if len(p.step) > 0 {
		return
	}
	for _, seq := range p.running {
		p.prefill(seq, seq.PromptLen)
	}
	if len(p.step) == 0 {
		p.decode()
	}
}

// gather admits a static batch.
func (p *plan) gather() {
	d := demand{pages: p.pool.Used()} // by sequences that are done, but Held
	for len(p.waiting) > 0 && p.hasSlot() {
		seq := p.waiting[0]
		if d = p.with(d, p.reach(seq)+1); !p.fits(d) {
			return
		}
		p.matchPrefix(seq)
		p.admit()
	}
}

func (p *plan) continuous() {
	sufficed := p.decode()
	for _, seq := range p.running {
		p.prefill(seq, min(p.chunkable(seq), len(seq.Pages)*p.pool.PageSize()))
	}
	if sufficed && len(p.waiting) > 0 {
		p.join()
	}
}

// join admits waiting sequences, each with pages for all its tokens so far, while the step has rows for them.
func (p *plan) join() {
	owed := 0
	for _, seq := range p.running {
		owed += p.owed(seq)
	}
	for len(p.waiting) > 0 && p.rows > 0 && len(p.running) < p.limits.Seqs && p.hasSlot() {
		seq := p.waiting[0]
		p.matchPrefix(seq)
		if owed+p.owed(seq) > p.pool.Pages()-p.pool.Used() || p.awaitsPrefix(seq) {
			p.pool.Release(&seq.Pages)
			return
		}
		p.admit()
		p.claim(seq, len(seq.Tokens))
		owed += p.owed(seq)
		p.prefill(seq, p.chunkable(seq))
	}
}

// owed returns how many more pages the policy keeps free for seq.
func (p *plan) owed(seq *Seq) int {
	tokens := p.reach(seq)
	if p.limits.Policy == MaxUtilization {
		tokens = min(tokens, len(seq.Tokens)+p.pool.PageSize())
	}
	return p.pool.PagesFor(tokens) - len(seq.Pages)
}

// admit starts the first waiting sequence, after the pages that it has matched.
func (p *plan) admit() {
	seq := p.waiting[0]
	p.running, p.waiting[0], p.waiting = append(p.running, seq), nil, p.waiting[1:]
	matched := len(seq.Pages) * p.pool.PageSize()
	if seq.Preemptions == 0 {
		seq.Cached = matched
	}
	seq.Computed = max(seq.Computed, matched)
	seq.planned = seq.Computed
	if p.limits.Slots > 0 {
		seq.Slot = p.slots.Take()
	}
	p.reserve(seq)
}

// claim grows seq's table by pages that its admission has promised it.
func (s *Scheduler) claim(seq *Seq, tokens int) {
	if !s.pool.Grow(&seq.Pages, tokens) {
		panic("scheduler: no pages are left for an admitted prompt")
	}
}

// prefill gives seq as many of its tokens before goal as the step has room for.
func (p *plan) prefill(seq *Seq, goal int) {
	if seq.Held {
		return
	}
	n := min(goal-seq.planned, p.rows)
	if stale := max(seq.stale()-seq.planned, 0); n > stale && p.limits.FreshRows > 0 {
		n = min(n, stale+p.fresh)
		p.fresh -= n - stale
	}
	if n <= 0 {
		return
	}
	p.claim(seq, seq.planned+n)
	p.rows -= n
	p.add(seq, n)
}

// decode gives a row, or its drafts, to each sequence that has no chunk left, and reports
// whether the pages sufficed. The oldest always gets one, so all end.
func (p *plan) decode() (sufficed bool) {
	sufficed = true
	for i := 0; i < len(p.running); i++ {
		seq := p.running[i]
		if seq.Held || seq.planned < max(seq.PromptLen, p.chunkable(seq)-1) || seq.planned >= seq.ready() {
			continue
		}
		if n := max(min(p.limits.Drafts, seq.drafted()-seq.planned), 1); p.pool.Grow(&seq.Pages, seq.planned+n) {
			p.add(seq, n)
			continue
		}
		// While the running step or a transfer may need the victim's pages, seq sits out.
		if sufficed = false; !p.ahead && !p.running[len(p.running)-1].Held {
			p.preempt()
			i--
		}
	}
	return sufficed
}

// preempt sends the latest arrival back to the head of the queue.
func (p *plan) preempt() {
	last := len(p.running) - 1
	seq := p.running[last]
	p.free(seq)
	seq.Computed, seq.planned = 0, 0
	seq.Preemptions++
	p.running, p.waiting = slices.Delete(p.running, last, last+1), slices.Insert(p.waiting, 0, seq)
}

func (p *plan) add(seq *Seq, n int) {
	p.step = append(p.step, Work{seq, seq.planned, n})
	seq.planned += n
}
