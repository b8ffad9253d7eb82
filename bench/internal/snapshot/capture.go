package snapshot

import (
	"bytes"
	"math/rand/v2"
	"slices"

	"tacho/kernels"
)

// A Result is what one run of a Snapshot's op left behind.
type Result struct {
	Ops     []kernels.Op // that ran: the op with its variant, or its parts
	Outputs [][]byte
	Stray   string // what else it changed, if anything
}

// Capture returns an op that is about to run on dev. Its weight stays there. Of a
// cache or a state it keeps the pages or slots up to the last that the op names.
func Capture(dev kernels.Device, op kernels.Op) (s *Snapshot, err error) {
	s = outline(dev, op)
	// The indices come after the caches, whose size depends on them.
	for i, x := range slices.Backward(slices.Concat(op.Out, op.In)) {
		o := &s.operands[i]
		if !o.Present() || o.fresh() || o.def.Weight {
			continue
		}
		for _, c := range s.caches() {
			if slices.Contains(c.parts(), o) {
				o.Shape[0] = slices.Max(append(s.pages(c), 0)) + 1
			}
		}
		if o.isState() {
			o.Shape[0] = slices.Max(s.Ints(kernels.RoleStateSlots)) + 1
		}
		if o.data, err = read(dev, x.Slice(0, 0, o.Shape[0])); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Result returns what op, of which s was captured, has written since.
func (s *Snapshot) Result(op kernels.Op) (Result, error) {
	r := Result{Ops: []kernels.Op{op}, Outputs: make([][]byte, len(op.Out))}
	for i, x := range slices.Concat(op.Out, op.In) {
		o := s.operands[i]
		if !o.Present() || o.def.Weight || !o.output && s.operands[o.region].output {
			continue
		}
		data, err := read(s.dev, x.Slice(0, 0, o.Shape[0]))
		switch {
		case err != nil:
			return r, err
		case o.output:
			r.Outputs[i] = data
		case !bytes.Equal(data, o.data):
			r.Stray = "its input " + o.def.Name
		}
	}
	return r, nil
}

// Nudge moves each activation that op has just written by up to that share of itself, at random.
func Nudge(dev kernels.Device, op kernels.Op, share float64, rng *rand.Rand) error {
	for i, x := range op.Out {
		if !x.Present() || !op.Def.Out[i].IsActivation() {
			continue
		}
		memory := make([]byte, span(x).Bytes())
		if err := dev.Read(memory, span(x)); err != nil {
			return err
		}
		for run := range runs(x, memory) {
			values := decode(x.Type, run)
			for j := range values {
				values[j] *= 1 + share*(2*rng.Float64()-1)
			}
			kernels.Encode(run, x.Type, values)
		}
		if err := dev.Write(span(x), memory); err != nil {
			return err
		}
	}
	return nil
}

func read(dev kernels.Device, x kernels.Tensor) ([]byte, error) {
	memory := make([]byte, span(x).Bytes())
	err := dev.Read(memory, span(x))
	return gather(x, memory), err
}
