package runner

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"tacho/kernels"
	"tacho/scheduler"
)

// input is the buffer that tells a program about its step. The page tables
// come last, so that only those in use are copied.
type input struct {
	kernels.Step
	kernels.Sampling
	penalties kernels.Penalties
	targets   kernels.Tensor // of the rows of logits that score a prompt
	sinks     sinkSlots
	whole     kernels.Tensor
}

func (r *Runner) newInput(b *kernels.Builder, s shape) (in input) {
	w, pool, experts := r.o.Windows, r.o.Pool, r.o.Config.Experts
	tableEntries := min(s.seqs*pool.PagesFor(r.o.Context), max(pool.Pages(), s.entries)+s.seqs)
	ints := func(n int) kernels.Tensor { return b.TempOf(kernels.I32, n) }
	floats := func(n int) kernels.Tensor { return b.TempOf(kernels.F32, n) }
	n := s.sampled()
	in.Sampling = kernels.Sampling{Temperature: floats(n), TopK: ints(n), TopP: floats(n), MinP: floats(n), Draw: floats(n)}
	in.Step = kernels.Step{
		Decode: s.decode, Verify: s.verify, Decoding: s.decoding, Tokens: ints(s.rows), Positions: ints(s.rows), Slots: ints(s.rows), LogitRows: ints(s.logits),
		RowStarts: ints(s.seqs + 1), Lengths: ints(s.seqs), PageStarts: ints(s.seqs), PageSize: pool.PageSize(), Longest: max(s.longest, 1),
	}
	in.DecodeWindows, in.PrefillWindows = w.byLayer()
	for _, l := range r.o.Config.Layers {
		if l.Compress > 0 && !slices.ContainsFunc(in.Groups, func(g kernels.TokenGroup) bool { return g.Every == l.Compress }) {
			in.Groups = append(in.Groups, kernels.TokenGroup{Every: l.Compress, Slots: ints(s.rows), Positions: ints(s.rows)})
		}
	}
	if r.o.Limits.Slots > 0 {
		in.StateSlots = ints(s.seqs)
	}
	if experts != nil && experts.Routing != kernels.ModelRouting {
		in.Draws = ints(s.rows)
	}
	if s.decoding > 0 {
		in.LaterStarts = ints(s.seqs - s.decoding + 1)
	}
	if n := s.penalties; n > 0 {
		in.penalties = kernels.Penalties{Starts: ints(s.seqs + 1), IDs: ints(n), Factor: floats(n), Shift: floats(n)}
	}
	if s.scoring && s.logits > s.seqs {
		in.targets = ints(s.logits - s.seqs)
	}
	in.sinks = w.newSinkSlots(b, s)
	in.Pages = ints(tableEntries)
	in.whole = kernels.NewTensor(in.Temperature.Addr, kernels.I32, int(in.Pages.Addr-in.Temperature.Addr)/4+tableEntries)
	return in
}

// A packer writes the elements of an input's tensors into its contents.
type packer struct {
	*input
	contents []byte
}

func (p packer) offset(x *kernels.Tensor, i int) int { return int(x.Addr-p.whole.Addr) + 4*i }

func (p packer) set(x *kernels.Tensor, i, v int) {
	binary.LittleEndian.PutUint32(p.contents[p.offset(x, i):], uint32(v))
}

func (p packer) setFloat(x *kernels.Tensor, i int, v float64) {
	p.set(x, i, int(math.Float32bits(float32(v))))
}

// padding fills a decode step up to its bucket: one token, in page 0 and slot 0.
var padding = scheduler.Work{Seq: &scheduler.Seq{Tokens: []int32{0}, Pages: []int32{0}, Tag: &Request{}}, N: 1}

func padded(work []scheduler.Work, i int) scheduler.Work {
	if i < len(work) {
		return work[i]
	}
	return padding
}

// pack returns the contents of p's input for a step, but for its tokens.
func (r *Runner) pack(p *program, work []scheduler.Work) []byte {
	in := packer{&p.input, r.staging[:p.input.whole.Bytes()]}
	row, entry, extras := 0, 0, 0
	for i := range p.seqs {
		w := padded(work, i)
		end := w.Start + w.N
		first, last := r.pagesInView(w)
		in.setRowStart(i, row)
		in.set(&in.Lengths, i, end-first*r.o.Pool.PageSize())
		in.set(&in.PageStarts, i, entry)
		in.set(&in.LogitRows, i, row+w.N-1)
		if in.StateSlots.Present() {
			in.set(&in.StateSlots, i, int(w.Seq.Slot))
		}
		var wanted []int
		if p.verify {
			for draft := range w.N - 1 {
				in.set(&in.LogitRows, p.draftRow(i, draft), row+draft)
				r.setSampling(in, p.draftRow(i, draft), w, w.Start+draft+1)
			}
		} else {
			wanted = extra(w)
		}
		for _, position := range wanted {
			in.set(&in.LogitRows, p.seqs+extras, row+position-w.Start)
			if p.scoring {
				in.set(&in.targets, extras, int(w.Seq.Tokens[position+1])) // a probe's too, though nobody reads its score
			}
			extras++
		}
		for position := w.Start; position < end; position++ {
			in.set(&in.Positions, row, position)
			in.set(&in.Slots, row, r.o.Pool.Slot(w.Seq.Pages, position))
			in.setGroups(row, w.Seq.Pages, position)
			row++
		}
		for _, page := range w.Seq.Pages[first:last] {
			in.set(&in.Pages, entry, int(page))
			entry++
		}
		r.setSampling(in, i, w, end)
	}
	r.packSinks(in, work)
	if in.setRowStart(p.seqs, row); p.penalties > 0 {
		in.setPenalties(work, p.seqs)
	}
	return in.contents[:in.offset(&in.Pages, entry)]
}

// setSampling says how a row of logits gives w's token at a position.
func (r *Runner) setSampling(in packer, row int, w scheduler.Work, position int) {
	s := RequestOf(w).Sampling
	in.setFloat(&in.Temperature, row, s.Temperature)
	in.set(&in.TopK, row, min(s.TopK, r.o.Config.Vocab))
	in.setFloat(&in.TopP, row, s.topP())
	in.setFloat(&in.MinP, row, s.MinP)
	in.setFloat(&in.Draw, row, draw(s.Seed, position))
}

func (p packer) setRowStart(seq, row int) {
	if p.set(&p.RowStarts, seq, row); p.Decoding > 0 && seq >= p.Decoding {
		p.set(&p.LaterStarts, seq-p.Decoding, row-p.Decoding)
	}
}

func (p packer) setGroups(row int, pages []int32, position int) {
	for i := range p.Groups {
		g, slot, start := &p.Groups[i], 0, 0
		if (position+1)%g.Every == 0 {
			slot, start = kernels.CompressedSlot(int(pages[position/p.PageSize]), position%p.PageSize, p.PageSize, g.Every), position+1-g.Every
		}
		p.set(&g.Slots, row, slot)
		p.set(&g.Positions, row, start)
	}
}

func (p packer) setPenalties(work []scheduler.Work, seqs int) {
	to, entry := &p.penalties, 0
	for i := range seqs {
		w := padded(work, i)
		p.set(&to.Starts, i, entry)
		for _, m := range marksOf(w) {
			factor, shift := m.penalty(w)
			p.set(&to.IDs, entry, int(m.token))
			p.setFloat(&to.Factor, entry, factor)
			p.setFloat(&to.Shift, entry, shift)
			entry++
		}
	}
	p.set(&to.Starts, seqs, entry)
}

// packTokens completes a step's input. It returns the feeds that are to supply what the running step has yet to sample.
func (r *Runner) packTokens(s Step) []kernels.Feed {
	in, row, from := packer{&s.program.input, s.in}, 0, 0
	r.feeds = r.feeds[:0]
	for i := range s.program.seqs {
		w := padded(s.work, i)
		for position := w.Start; position < w.Start+w.N; position, row = position+1, row+1 {
			token, known := w.Seq.Token(position)
			if in.set(&in.Tokens, row, int(token)); in.Draws.Present() {
				in.set(&in.Draws, row, routingDraw(w.Seq, position))
			}
			if known {
				continue
			}
			for r.running.work[from].Seq != w.Seq { // the two steps have nearly the same order
				from = (from + 1) % len(r.running.work)
			}
			if r.feeds = append(r.feeds, in.feed(&in.Tokens, row, from)); in.Draws.Present() {
				r.feeds = append(r.feeds, in.feed(&in.Draws, row, from))
			}
		}
	}
	return r.feeds
}

func (p packer) feed(x *kernels.Tensor, i, from int) kernels.Feed {
	return kernels.Feed{To: int32(p.offset(x, i) / 4), From: int32(from)}
}

// draw returns the uniform number that picks a sequence's token at a position.
// It depends on nothing else, so neither batching nor chunking changes it.
func draw(seed uint64, position int) float64 {
	var source rand.PCG
	source.Seed(uint64(position), seed)
	return float64(source.Uint64()>>40) / (1 << 24)
}
