package check

import (
	"errors"
	"fmt"
	"slices"

	"tacho/internal/option"
)

// drafts checks the step that verifies them, if the Engine has one: two such steps after
// each prompt are judged op by op, and their logits are compared with those of single steps.
// They then take the place of the first run, for another hunt.
func (c *modelCheck) drafts() error {
	o, n := c.e.Budget.Options, c.e.Budget.DraftTokens
	if n < 2 {
		return nil
	}
	var seqs []Sequence
	for _, s := range c.Sequences {
		length := min(s.PromptLen, o.Context-2*n)
		if length < 1 {
			return option.Errorf("two steps of {DraftTokens} %d do not fit after a prompt in the context of %d", n, o.Context)
		}
		s = Sequence{Tokens: s.Tokens[:length], PromptLen: length, Generate: 2 * n}
		s.Positions = s.AllPositions()[length:]
		seqs = append(seqs, s)
	}
	want, err := run(c.ctx, c.e, seqs, 0, nil)
	if err != nil {
		return err
	}
	drafted := slices.Clone(want)
	for i := range drafted {
		drafted[i].Drafts = true
	}
	c.Cut = 0
	c.judged, err = runJudged(c.ctx, c.e, o, drafted, 0, 0, c.SaveOp)
	if c.Ops.addSteps(c.judged.tallies); err != nil {
		return err
	}
	if c.got, err = run(c.ctx, c.e, drafted, 0, nil); err != nil {
		return err
	}
	types := TypesOf(c.e)
	err = Compare(c.got, want, 0).judge(c.ctx, boundOf(c.Tolerance, types.coarsest()), rerun{e: c.e, base: want, precision: types.Activations})
	if f, ok := errors.AsType[*Fault](err); ok {
		f.Summary = fmt.Sprintf("a step of %d drafts does not give the logits of single steps: %s", n, f.Summary)
	}
	if err != nil {
		return err
	}
	figures := Figures(c.got, want, 0, "")
	figures.Name = "verify"
	c.Logits = append(c.Logits, figures)
	fmt.Fprintf(c.Out, "\nlogits of steps that verify %d drafts, against single steps\n", n)
	printStages(c.Out, []Stage{figures})
	return c.hunt()
}
