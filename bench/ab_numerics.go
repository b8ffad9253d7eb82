package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"tacho/bench/check"
	"tacho/bench/internal/snapshot"
	"tacho/bench/op"
	"tacho/engine"
	"tacho/internal/progress"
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
			progress.Show(ctx, "case %v: the logits of %s", c, sideNames[i])
			logits[i], err = check.Run(ctx, e, seqs, 0)
			if progress.Clear(ctx); err != nil {
				return fmt.Errorf("%s, case %v: %w", sideNames[i], c, err)
			}
		}
		report := check.Compare(logits[1], logits[0], 0, check.NewTolerance(t, yardstick, "--tolerance").For(sides[0].Config))
		if report.Failure() != "" {
			return explain(ctx, sides, seqs, fmt.Sprintf("in case %v B's logits are not A's: %s", c, report.Failure()), out)
		}
		for i, e := range sides {
			if fault, err := checkAtDepth(e, c); err != nil {
				return err
			} else if fault != "" {
				fmt.Fprintf(out, "FAIL: in case %v %s's %s\n", c, sideNames[i], fault)
				return ErrNumerics
			}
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

// checkAtDepth checks attention against float64 at the depth of a case with
// synthetic KV, which its short sequences do not reach. No other op sees the depth.
func checkAtDepth(e *engine.Engine, c batch) (fault string, err error) {
	if !c.synthetic {
		return "", nil
	}
	var extents []kernels.Extent
	for _, n := range c.fullLengths() {
		extents = append(extents, kernels.Extent{Past: n - 2, New: 1})
	}
	_, ops, err := engine.Outline(e.Backend(), e.Config, e.Budget.Options, extents)
	seen := map[string]bool{}
	for _, op := range ops {
		if kind := fmt.Sprint(op.Attr); err == nil && fault == "" && op.Def.Name == "attn_decode" && !seen[kind] {
			seen[kind] = true
			fault, err = checkMadeUp(e.Backend(), op, extents)
		}
	}
	return fault, err
}

func checkMadeUp(dev kernels.Device, op kernels.Op, batch []kernels.Extent) (fault string, err error) {
	copies, err := snapshot.MakeUp(op, batch).Place(dev, 1)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, copies.Free()) }()
	placed := copies.Ops[0]
	placed.Variant, placed.Rounds = op.Variant, op.Rounds
	v, err := copies.Check([]kernels.Op{placed})
	if v.Fault == "" {
		return "", err
	}
	return fmt.Sprintf("%s (variant %s) differs from float64: %s", op.Def.Name, op.Variant, v.Fault), err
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
