package runner

import (
	"slices"

	"tacho/kernels"
	"tacho/scheduler"
)

// A Probe collects what a model computes for one sequence. It serves to look
// at faults, so logits that are not finite do not stop a probed sequence.
type Probe struct {
	Positions  []int // whose logits are kept, in rising order
	KeepHidden bool

	Logits [][]float32 // for each of the Positions reached so far
	Hidden [][]float32 // for each layer, its output at all positions so far
}

func (p *Probe) valid() bool {
	last := -1
	for _, position := range p.Positions {
		if position <= last {
			return false
		}
		last = position
	}
	return true
}

// before returns the positions in w, other than its last, whose logits are kept.
func (p *Probe) before(w scheduler.Work) []int {
	from, _ := slices.BinarySearch(p.Positions, w.Start)
	to, _ := slices.BinarySearch(p.Positions, w.Start+w.N-1)
	return p.Positions[from:to]
}

// fillProbes reads what probes want of the step that p just ran.
func (r *Runner) fillProbes(p *program, work []scheduler.Work) (err error) {
	read := func(x kernels.Tensor, row, n int) []float32 { return read[float32](r.dev, x.Slice(0, row, n), &err) }
	row, probed := 0, p.seqs
	for i, w := range work {
		row += w.N
		probe := RequestOf(w).Probe
		if probe == nil {
			probed += len(extra(w))
			continue
		}
		for _, position := range probe.before(w) {
			if p.verify {
				probed = p.draftRow(i, position-w.Start)
			}
			probe.Logits = append(probe.Logits, read(p.part.logits, probed, 1))
			probed++
		}
		if _, ok := slices.BinarySearch(probe.Positions, w.Start+w.N-1); ok {
			probe.Logits = append(probe.Logits, read(p.part.logits, i, 1))
		}
		if probe.KeepHidden {
			if probe.Hidden == nil {
				probe.Hidden = make([][]float32, len(p.part.hidden))
			}
			for layer, x := range p.part.hidden {
				probe.Hidden[layer] = append(probe.Hidden[layer], read(x, row-w.N, w.N)...)
			}
		}
	}
	return err
}

// read returns the elements of x, unless there has been an error.
func read[T float32 | float64](dev kernels.Device, x kernels.Tensor, err *error) []T {
	if !x.Present() {
		return nil
	}
	data, values := make([]byte, x.Bytes()), make([]T, x.Len())
	if *err == nil {
		*err = dev.Read(data, x)
	}
	kernels.Decode(values, x.Type, data)
	return values
}
