package bench

import (
	"context"
	"fmt"
	"slices"

	"tacho/bench/check"
	"tacho/internal/progress"
)

// checkNumerics tests each variant that a side names against float64, and then B's logits against A's.
func (s *Sweep) checkNumerics(ctx context.Context, sides pair, tolerance float64, v *check.Verdict) (err error) {
	for _, e := range sides {
		var steps []check.Batch
		for _, c := range s.batches() {
			steps = append(steps, c.steps(e)...)
		}
		if v.Ops, err = check.Named(ctx, e, steps, v.Ops); err != nil {
			return err
		}
	}
	defer progress.Clear(ctx)
	worst := 0.0
	for _, c := range s.batches() {
		progress.Show(ctx, "case %v: the logits of both sides", c)
		figures, err := check.Agree(ctx, sides[0], sides[1], s.sequences(c, sides[0].Config.Vocab), tolerance)
		if err != nil {
			return err
		}
		figures.Name = "case " + c.String()
		v.Logits, worst = append(v.Logits, figures), max(worst, figures.MedianError)
	}
	v.Summary = fmt.Sprintf("B's logits match A's with a median row error of %.1e", worst)
	if part := sides[0].Part(); part != "" {
		v.Summary += ", in " + part
	}
	if _, madeUp := v.Ops.Totals(); madeUp > 0 {
		v.Summary = fmt.Sprintf("%d made-up cases match float64, and %s", madeUp, v.Summary)
	}
	return nil
}

// sequences returns steps of the shapes that a case has: its prefill, and a few of decode. A case
// with synthetic KV has no prefill to spare, and gets a short one. Of a large batch only some keep their logits.
func (s *Sweep) sequences(c batch, vocab int) (seqs []check.Sequence) {
	const decodeSteps, shortPrompt, kept = 2, 64, 4
	for i, r := range s.requests(c, vocab, 0) {
		if c.synthetic {
			r.Prompt = r.Prompt[:min(len(r.Prompt), shortPrompt)]
		}
		seq := check.Sequence{Tokens: slices.Clone(r.Prompt), PromptLen: len(r.Prompt), Drafts: r.Drafts}
		for i := range min(decodeSteps, c.outputLen-1) * c.stepTokens() {
			seq.Tokens = append(seq.Tokens, r.Prompt[i%len(r.Prompt)])
		}
		if (c.size()-1-i)%((c.size()+kept-1)/kept) == 0 {
			seq.Positions = seq.AllPositions()[seq.PromptLen-1:]
		}
		seqs = append(seqs, seq)
	}
	return seqs
}
