package engine

import (
	"fmt"
	"slices"

	"tacho/scheduler"
)

// Prepare compiles, for an idle Engine, the step that prefills plain prompts or chunks of
// these lengths together. The last 128 such programs are kept.
func (e *Engine) Prepare(lengths ...int) error {
	if len(lengths) == 0 || slices.Min(lengths) < 1 || slices.Max(lengths) > e.Budget.Context {
		return fmt.Errorf("a step cannot have prompts of the lengths %v; give one or more, each from 1 to %d", lengths, e.Budget.Context)
	}
	if err := e.Holds(lengths...); err != nil {
		return err
	}
	work := make([]scheduler.Work, len(lengths))
	for i, n := range lengths {
		work[i] = scheduler.Work{Seq: &scheduler.Seq{PromptLen: n, Tag: &Request{}}, N: n}
	}
	_, err := e.programFor(e.shapeOf(work))
	return err
}
