package snapshot

import "tacho/kernels"

// judgeParts is [Snapshot.Judge] for an op with several matrices, whose outputs hold all that passes between its
// parts. Each part is judged on the inputs that it had, so float64 can take a subset of each matrix.
func (s *Snapshot) judgeParts(r Result, other *Result, work float64, seed uint64) (all Verdict, err error) {
	op, err := s.record(kernels.NewBuilder(0, s.activation()), func(i int, o operand) kernels.Tensor {
		o.Addr = uint64(i) << blockShift
		return o.Tensor
	})
	if err != nil {
		return Verdict{}, err
	}
	for _, part := range op.Parts {
		var theirs *Result
		if other != nil {
			theirs = new(other.of(part))
		}
		v, err := s.part(part, r).Judge(r.of(part), theirs, work, seed)
		if err != nil || v.Cause != "" {
			return v, err
		}
		all.Error, all.Judged, all.NotFinite = max(all.Error, v.Error), all.Judged+v.Judged, all.NotFinite || v.NotFinite
	}
	return all, nil
}

// part returns a part of the op as a run found it. The part's addresses give the numbers of the op's operands.
func (s *Snapshot) part(part kernels.Op, r Result) *Snapshot {
	p := &Snapshot{Def: part.Def, Layer: s.Layer, dev: s.dev, attr: part.Attr, exact: s.exact}
	for def, x := range part.Operands() {
		i, output := x.Addr>>blockShift, len(p.operands) < len(part.Out)
		o := s.operands[i]
		if output {
			def.Name = o.def.Name // which a fault is to name
		} else if o.output {
			o.data = r.Outputs[i]
		}
		o.def, o.output, o.region = def, output, len(p.operands)
		p.operands = append(p.operands, o)
	}
	return p
}

// of returns the outputs of such a part.
func (r Result) of(part kernels.Op) Result {
	own := Result{Ops: r.Ops}
	for _, y := range part.Out {
		own.Outputs = append(own.Outputs, r.Outputs[y.Addr>>blockShift])
	}
	return own
}
