package engine

import (
	"bytes"
	"math/rand/v2"

	"tacho/kernels"
)

const fillBytes = 1 << 20

// notANumber is a NaN in every floating-point type, and -1 as an integer.
func notANumber() []byte { return bytes.Repeat([]byte{0xff}, fillBytes) }

// FillCache clears the Engine, and makes up keys and values for a batch of
// these full lengths, for requests that are [Request.Prefilled]. They stay
// in place for later batches of no more tokens.
func (e *Engine) FillCache(lengths ...int) error {
	if err := e.Holds(lengths...); err != nil {
		return err
	}
	e.Clear()
	pages := 0
	for _, n := range lengths {
		pages += e.pool.PagesFor(n - 1)
	}
	t, rng := e.Budget.KVDType, rand.New(rand.NewPCG(0, 0))
	values, pattern := make([]float64, fillBytes/t.Size()), make([]byte, fillBytes)
	for i := range values {
		values[i] = rng.NormFloat64()
	}
	kernels.Encode(pattern, t, values)
	return e.fillPages(pages, pattern)
}

// fillPages repeats a pattern over the padding page and those that follow it.
func (e *Engine) fillPages(pages int, pattern []byte) error {
	for _, r := range e.ranks {
		for _, kv := range r.kv {
			for _, cache := range []kernels.Tensor{kv.K, kv.V} {
				if err := r.fill(cache.Slice(0, 0, pages+1), pattern); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (r *rank) fill(x kernels.Tensor, pattern []byte) error {
	x = x.Reshape(x.Len())
	for at, n := 0, len(pattern)/x.Type.Size(); at < x.Len(); at += n {
		piece := x.Slice(0, at, min(n, x.Len()-at))
		if err := r.dev.Write(piece, pattern[:piece.Bytes()]); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) poisonWorkspace() error {
	for _, r := range e.ranks {
		if err := r.fill(*r.temps, notANumber()); err != nil {
			return err
		}
	}
	return nil
}

// poisonCache prepares an idle Engine for a batch under [Options.Poison].
func (e *Engine) poisonCache() error {
	e.pool.Shuffle(rand.New(rand.NewPCG(0, 0)))
	return e.fillPages(e.Budget.Pages, notANumber())
}
