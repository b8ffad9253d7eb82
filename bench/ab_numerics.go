package bench

import (
	"context"
	"fmt"
	"io"
	"slices"

	"tacho/bench/check"
	"tacho/bench/op"
	"tacho/engine"
	"tacho/kernels"
)

var sideNames = [2]string{"A", "B"}

// checkNumerics checks each variant that a side names against float64, and then B's logits against A's.
func (s *Sweep) checkNumerics(ctx context.Context, sides pair, yardstick float64, out io.Writer) error {
	cases, err := op.CheckVariants(sides[0].Backend(), sides[0].Budget.MatrixType, func(op, variant string) bool {
		return slices.ContainsFunc(sides[:], func(e *engine.Engine) bool {
			return slices.Contains(e.Budget.Preferred, variant) || variant == e.Budget.Kernels[op] || variant == e.Budget.Kernels[kernels.AllOps]
		})
	})
	if err != nil {
		fmt.Fprintf(out, "FAIL: %v\n", err)
		return ErrNumerics
	}

	t := check.Narrowest(sides[0].Budget, sides[1].Budget)
	worst := 0.0
	for _, c := range s.batches() {
		seqs := s.sequences(c, sides[0].Config.Vocab)
		var logits [2][]check.Sequence
		for i, e := range sides {
			if logits[i], err = check.Run(ctx, e, seqs, 0); err != nil {
				return fmt.Errorf("%s, case %v: %w", sideNames[i], c, err)
			}
		}
		report := check.Compare(logits[1], logits[0], 0, check.NewTolerance(t, yardstick, "--tolerance"))
		if report.Failure() != "" {
			return explain(ctx, sides, seqs, fmt.Sprintf("in case %v B's logits are not A's: %s", c, report.Failure()), out)
		}
		worst = max(worst, report.MedianRowError())
	}
	fmt.Fprintf(out, "PASS: %d op cases match float64, and B's logits match A's with a median row error of %.1e\n", cases, worst)
	return nil
}

// sequences returns steps of the shapes that a case has: its prefill, and a few
// of decode. A case with synthetic KV has no prefill to spare, and gets a short one.
func (s *Sweep) sequences(c batch, vocab int) (seqs []check.Sequence) {
	const decodeSteps, shortPrompt = 2, 64
	for _, r := range s.requests(c, vocab) {
		if c.synthetic {
			r.Prompt = r.Prompt[:min(len(r.Prompt), shortPrompt)]
		}
		seq := check.Sequence{Tokens: slices.Clone(r.Prompt), PromptLen: len(r.Prompt)}
		for i := range min(decodeSteps, c.outputLen-1) {
			seq.Tokens = append(seq.Tokens, r.Prompt[i%len(r.Prompt)])
		}
		seq.Positions = seq.AllPositions()[seq.PromptLen-1:]
		seqs = append(seqs, seq)
	}
	return seqs
}

// explain looks for the first bad op in B, and failing that in A.
func explain(ctx context.Context, sides pair, seqs []check.Sequence, failure string, out io.Writer) error {
	for i, e := range slices.Backward(sides[:]) {
		fmt.Fprintf(out, "%s, op by op:\n", sideNames[i])
		if found, err := check.Locate(ctx, e, seqs, 0, "", out); err != nil {
			return err
		} else if found {
			break
		}
	}
	fmt.Fprintf(out, "FAIL: %s\n", failure)
	return ErrNumerics
}
