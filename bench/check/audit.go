package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"gonum.org/v1/gonum/floats"

	"tacho/engine"
	"tacho/kernels"
	"tacho/scheduler"
)

// An Audit keeps a time from a wrong kernel. It tests the files that an Engine runs at the shapes
// that are to be timed, and compares the logits of each timed pass with those of the built-in variants.
// A nil Audit is that of an Engine with no files, and does nothing. Errors are Faults unless the device fails.
type Audit struct {
	e, trusted *engine.Engine
	files      []string
	bound      Bound
	rng        *rand.Rand
	turns      int
}

// NewAudit returns an Audit that is to be closed.
func NewAudit(e *engine.Engine) (*Audit, error) {
	a, o := &Audit{e: e, bound: float32Bound, rng: rand.New(rand.NewPCG(0, 0))}, e.Budget.Options
	isFile := func(variant string) bool { return kernels.IsFile(e.Runner.Device(), variant) }
	for _, name := range slices.Concat(o.Preferred, slices.Sorted(maps.Values(o.Kernels))) {
		if isFile(name) && !slices.Contains(a.files, name) {
			a.files = append(a.files, name)
		}
	}
	if a.files == nil {
		return nil, nil
	}
	o.Preferred, o.Kernels, o.TimeOps = slices.DeleteFunc(slices.Clone(o.Preferred), isFile), maps.Clone(o.Kernels), false
	maps.DeleteFunc(o.Kernels, func(_, variant string) bool { return isFile(variant) })
	var err error
	a.trusted, err = e.Fork(o)
	return a, err
}

// Close frees the Audit's programs.
func (a *Audit) Close() error {
	if a == nil {
		return nil
	}
	return a.trusted.Close()
}

// Turn returns another number for each pass, from which its prompts are to be made, so that
// no result can be remembered. That of a nil Audit is always zero.
func (a *Audit) Turn() int {
	if a == nil {
		return 0
	}
	a.turns++
	return a.turns
}

// Test runs the files on made-up operands at the shapes of some steps.
func (a *Audit) Test(ctx context.Context, steps []Batch) error {
	if a == nil {
		return nil
	}
	_, err := testVariants(ctx, a.e, nil, "", func(variant string) bool { return slices.Contains(a.files, variant) }, steps, false)
	return err
}

// A Record is some of the logits of a pass, at a few of its steps.
type Record struct {
	e       *engine.Engine
	running []*scheduler.Seq
	seqs    []Sequence // one for each; those that are not kept have no Positions
	steps   []int      // after how many new tokens logits are kept
	kept    []int      // of which sequences
}

// Begin returns the Record for a pass of requests, which have just been added to e as those sequences.
func (a *Audit) Begin(e *engine.Engine, requests []engine.Request, running []*scheduler.Seq) *Record {
	if a == nil {
		return nil
	}
	const someSteps = 12
	each := max(e.Budget.DraftTokens, 1)
	steps := 1 + (requests[0].NewTokens-1)/each
	r := &Record{e: e, running: running, kept: []int{a.rng.IntN(len(requests)), len(requests) - 1},
		steps: append(a.rng.Perm(steps)[:min(someSteps, steps)], 0, steps-1)}
	for i := range r.steps {
		r.steps[i] *= each
	}
	for _, request := range requests {
		r.seqs = append(r.seqs, Sequence{PromptLen: len(request.Prompt), Prefilled: request.Prefilled})
	}
	return r
}

// Note keeps what it wants of the step that has just run. It reads the device, so it must not be timed.
func (r *Record) Note() error {
	if r == nil {
		return nil
	}
	for i, w := range r.e.Result.Work {
		at := slices.IndexFunc(r.kept, func(seq int) bool { return r.running[seq] == w.Seq })
		if at < 0 {
			continue
		}
		s, position := &r.seqs[r.kept[at]], w.Start+w.N-1
		if !slices.Contains(r.steps, position+1-s.PromptLen) {
			continue
		}
		token := r.e.Result.Tokens[i]
		logits, err := r.e.Result.Logits(i)
		if err != nil {
			return err
		}
		if best := floats.MaxIdx(widen(logits)); int(token) != best {
			return &Fault{Cause: WrongResult, Op: "sample", Summary: fmt.Sprintf("a timed step has sampled token %d, but the likeliest is %d", token, best)}
		}
		s.Positions, s.Logits = append(s.Positions, position), append(s.Logits, logits)
	}
	return nil
}

// Verify compares the Record of a pass that has ended with what the built-in variants make of the same tokens.
// Forks that take turns may share a cache, so those that ran beside it count for how far it may be off.
func (a *Audit) Verify(ctx context.Context, r *Record, beside ...*engine.Engine) error {
	if a == nil {
		return nil
	}
	var got []Sequence
	for i, s := range r.seqs {
		tokens := r.running[i].Tokens
		s.Tokens = tokens[:len(tokens)-1]
		if !s.Prefilled { // one prefill is quicker, and shares less with the pass
			s.PromptLen = len(s.Tokens)
		}
		if s.Positions != nil || s.Prefilled { // the made-up keys that a sequence gets depend on the others
			got = append(got, s)
		}
	}
	want, err := run(ctx, a.trusted, got, 0, nil)
	if err != nil {
		return err
	}
	comparison := Compare(got, want, 0)
	source := rerun{e: a.trusted, base: want, precision: r.e.Runner.RoundedInputs()}
	for _, e := range append(beside, a.trusted) {
		source.precision = kernels.Coarsest(source.precision, e.Runner.RoundedInputs())
	}
	err = comparison.judge(ctx, a.bound, source)
	a.bound = comparison.typical(a.bound)
	if f, ok := errors.AsType[*Fault](err); ok {
		f.Variant = strings.Join(a.files, ", ")
		f.Summary = fmt.Sprintf("with %s, a timed run did not compute what the built-in variants do: %s", f.Variant, strings.TrimPrefix(f.Summary, "in prefill "))
	}
	return err
}

// Explain returns a Fault for an error of a timed pass that only a kernel can have caused, and otherwise the error.
func (a *Audit) Explain(err error) error {
	if a == nil || !errors.Is(err, engine.ErrNotFinite) {
		return err
	}
	files := strings.Join(a.files, ", ")
	return &Fault{Cause: NotFinite, Variant: files, Summary: fmt.Sprintf("with %s, %v", files, err)}
}
