package scheduler

// unseen returns the positions of seq that the token at a position does not
// attend to, nor does any later one. It may be an empty range.
func (s *Scheduler) unseen(seq *Seq, position int) (from, to int) {
	from = s.limits.Sinks
	return from, max(from, s.limits.WindowStart(seq, position))
}

// WindowStart returns the first position in the window of seq's token at a position.
func (l Limits) WindowStart(seq *Seq, position int) int {
	if l.Window > 0 && (l.Sinks == 0 || position >= seq.PromptLen) {
		return max(position+1-l.Window, 0)
	}
	return 0
}

// behind returns the part of seq's table that it has no more use for.
func (s *Scheduler) behind(seq *Seq) (from, to int) {
	from, to = s.unseen(seq, seq.Computed)
	return s.pool.PagesFor(from), min(to/s.pool.PageSize(), len(seq.Pages))
}

// trim frees the pages behind seq's window. Under prefix reuse they stay, since a page is known by those before it.
func (s *Scheduler) trim(seq *Seq) {
	if from, to := s.behind(seq); from < to && !s.limits.ReusePrefixes {
		s.pool.Free(seq.Pages[from:to])
	}
}

// reach returns how many tokens seq's table must grow to before it ends, or frees a page for each that it takes.
func (s *Scheduler) reach(seq *Seq) int {
	full := seq.MaxLen - 1 // the last token is never computed
	if s.limits.Window == 0 || s.limits.ReusePrefixes {
		return full
	}
	// The spare page and token are for a step that is planned before the one that runs has freed anything.
	from, to := s.behind(seq)
	pages := max(from, to) + s.pool.PagesFor(s.limits.Window+2*max(s.limits.Drafts-1, 0)) + 1
	return min(full, max(len(seq.Tokens)+max(2*s.limits.Drafts-1, 1), pages*s.pool.PageSize()))
}

// chunkable returns how many leading tokens of seq may be computed several at a time.
func (s *Scheduler) chunkable(seq *Seq) int {
	if s.limits.Sinks > 0 {
		return seq.PromptLen
	}
	return len(seq.Tokens)
}
