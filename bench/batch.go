package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"tacho/bench/check"
	"tacho/engine"
	"tacho/kernels"
)

const randomIDs = 10000 // prompts are drawn from the ids below this

// A batch is one case of a sweep.
type batch struct {
	inputLens []int
	outputLen int
	drafts    int  // tokens of each sequence in a decode step; zero for one
	synthetic bool // its prompts' keys and values are made up
}

func (b batch) size() int { return len(b.inputLens) }

func (b batch) inputTokens() (n int) {
	for _, length := range b.inputLens {
		n += length
	}
	return n
}

func (b batch) stepTokens() int { return max(b.drafts, 1) }

// newTokens counts one from the prefill, and those of outputLen-1 decode steps.
func (b batch) newTokens() int { return 1 + (b.outputLen-1)*b.stepTokens() }

// inputLen is the prompts' mean length.
func (b batch) inputLen() int { return (b.inputTokens() + b.size()/2) / b.size() }

func (b batch) String() string {
	return fmt.Sprintf("(%d, %d, %d)", b.size(), b.inputLen(), b.outputLen)
}

// name is the case as SGLang's trace files have it.
func (b batch) name() string {
	return fmt.Sprintf("batch%d_input%d_output%d", b.size(), b.inputLen(), b.outputLen)
}

func (s *Sweep) batches() (all []batch) {
	for _, size := range s.BatchSizes {
		var choices [][]int
		if s.Prompts != nil {
			lens := make([]int, size)
			for i := range lens {
				lens[i] = len(s.prompt(i))
			}
			choices = append(choices, lens)
		} else {
			for _, n := range s.InputLens {
				choices = append(choices, slices.Repeat([]int{n}, size))
			}
		}
		for _, lens := range choices {
			for _, outputLen := range s.OutputLens {
				all = append(all, batch{lens, outputLen, s.DraftTokens, s.SyntheticKV})
			}
		}
	}
	return all
}

// prompt returns prompt i, or the last if there are too few.
func (s *Sweep) prompt(i int) []int32 { return s.Prompts[min(i, len(s.Prompts)-1)] }

// requests returns the same prompts whenever it is given the same sizes, seed and turn.
// Another turn has other random prompts, or the given ones with their tokens rotated.
func (s *Sweep) requests(b batch, vocab, turn int) []engine.Request {
	rng := rand.New(rand.NewPCG(s.Setup.Seed, uint64(turn)))
	requests := make([]engine.Request, b.size())
	for i, n := range b.inputLens {
		if requests[i].NewTokens = b.newTokens(); b.synthetic {
			requests[i].Prefilled, requests[i].Forced = true, []int32{int32((i + turn) % vocab)}
		}
		for requests[i].Drafts = b.drafts > 1; requests[i].Drafts && len(requests[i].Forced) < b.newTokens()-1; {
			requests[i].Forced = append(requests[i].Forced, rng.Int32N(int32(min(randomIDs, vocab))))
		}
		if s.Prompts != nil {
			requests[i].Prompt = slices.Concat(s.prompt(i)[turn%n:], s.prompt(i)[:turn%n])
			continue
		}
		for range n {
			requests[i].Prompt = append(requests[i].Prompt, rng.Int32N(int32(min(randomIDs, vocab))))
		}
	}
	return requests
}

func (b batch) fullLengths() []int {
	lengths := slices.Clone(b.inputLens)
	for i := range lengths {
		lengths[i] += b.newTokens()
	}
	return lengths
}

// steps returns some that e takes for b, which have the shapes of them all.
func (b batch) steps(e *engine.Engine) (all []check.Batch) {
	if !b.synthetic {
		for _, chunk := range check.Chunks(b.inputLens, e.Budget.PrefillRows) {
			all = append(all, chunk.Batch)
		}
	}
	if b.outputLen > 1 {
		var last check.Batch
		for _, n := range b.fullLengths() {
			last = append(last, kernels.Extent{Past: n - 1 - b.stepTokens(), New: b.stepTokens()})
		}
		all = append(all, last)
	}
	return all
}

// prepare readies an engine that holds b for its passes.
func (b batch) prepare(e *engine.Engine) error {
	if !b.synthetic {
		return nil
	}
	return e.FillCache(b.fullLengths()...)
}
