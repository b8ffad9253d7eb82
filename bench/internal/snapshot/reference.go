package snapshot

import (
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"

	"tacho/kernels"
)

const blockShift = 40 // an address in a reference is the number of a block of memory, then an offset

// A reference works out a subset of an op in float64. It is an op of its own, with just those rows.
type reference struct {
	op       kernels.Op
	operands []operand // of that op
	columns  []bool
	blocks   [][]byte          // one for each operand, then one for the temporaries
	weights  map[int][]float64 // the rows that it takes
	asking   bool              // it only notes which those are
	choice   []byte            // what the variant has in those rows of the first output, if the op [kernels.Def.Chooses]
}

func (s *Snapshot) newReference(sub subset, rounds kernels.DType, got Result) (r *reference, err error) {
	r = &reference{operands: s.only(sub.rows), columns: sub.columns, weights: map[int][]float64{}, asking: true}
	r.blocks = make([][]byte, len(r.operands)+1)
	b := kernels.NewBuilder(uint64(len(r.operands))<<blockShift, kernels.F64)
	r.op, err = s.record(b, func(i int, _ operand) kernels.Tensor {
		o := r.operands[i]
		x := dense(o.Tensor, uint64(i)<<blockShift)
		if r.blocks[i] = o.data; o.def.Type == 0 && (o.output || !o.def.Weight && !o.def.Indexed) {
			x.Type = kernels.F64
		}
		if o.output || x.Type != o.Type {
			r.blocks[i] = make([]byte, x.Bytes())
		}
		return x
	})
	if err != nil {
		return nil, err
	}
	r.op.Rounds, r.blocks[len(r.operands)] = rounds, make([]byte, b.WorkspaceBytes())
	if r.op.Lenient = s.Def.Chooses(); r.op.Lenient {
		for _, row := range sub.rows {
			r.choice = append(r.choice, s.operands[0].row(got.Outputs[0], row, nil)...)
		}
	}
	if w := s.weight(); w.Present() {
		r.run(0, nil)
		wanted := slices.Sorted(maps.Keys(r.weights))
		data, err := s.weightRows(*w, wanted)
		if err != nil {
			return nil, err
		}
		for i, row := range slices.Collect(slices.Chunk(decode(w.held(), data), w.Shape[1])) {
			r.weights[wanted[i]] = row
		}
	}
	r.asking = false
	return r, nil
}

// only returns the operands of an op that has only some of the rows. Each writes to a slot of
// its own number, and if some are left out, each attends as a sequence of its own. With a state, they are whole sequences.
func (s *Snapshot) only(rows []int) []operand {
	operands, slots := slices.Clone(s.operands), s.slots()
	numbers := func(n int) []float64 { return each(n, func(i int) float64 { return float64(i) }) }
	indices := map[kernels.Role][]float64{kernels.RoleSlots: numbers(len(rows))}
	var state []byte
	if starts := s.Ints(kernels.RoleRowStarts); s.hasState() {
		indices, state = s.onlySequences(rows)
	} else if starts != nil && len(rows) < s.rows() {
		lengths, pageStarts := s.Ints(kernels.RoleLengths), s.Ints(kernels.RolePageStarts)
		for _, row := range rows {
			next, _ := slices.BinarySearch(starts, row+1)
			indices[kernels.RoleLengths] = append(indices[kernels.RoleLengths], float64(lengths[next-1]-(starts[next]-1-row)))
			indices[kernels.RolePageStarts] = append(indices[kernels.RolePageStarts], float64(pageStarts[next-1]))
		}
		indices[kernels.RoleRowStarts] = numbers(len(rows) + 1)
	}
	for i := range operands {
		switch o, values := &operands[i], indices[operands[i].def.Role]; {
		case !o.Present():
		case values != nil:
			o.Shape[0], o.data = len(values), encode(o.Type, values)
		case o.isState():
			o.Shape[0], o.data = len(indices[kernels.RoleStateSlots]), state
		case o.output && o.def.Role.Cache():
			o.Shape[0], o.Shape[1] = len(rows), 1
		case o.output:
			o.Shape[0] = len(rows)
		case o.def.Dims[0] == "rows":
			var data []byte
			for _, row := range rows {
				data = append(data, o.row(o.data, row, slots)...)
			}
			o.Shape[0], o.data = len(rows), data
		}
	}
	return operands
}

// From implements [kernels.Memory].
func (r *reference) From(addr uint64) []byte {
	return r.blocks[addr>>blockShift][addr&(1<<blockShift-1):]
}

// Row implements [kernels.Memory].
func (r *reference) Row(_ kernels.Tensor, i int) []float64 {
	if r.asking && (r.columns == nil || r.columns[i%len(r.columns)]) {
		r.weights[i] = nil
	}
	return r.weights[i]
}

// run returns the outputs, which are NaN in the columns that are left out. With a positive noise it moves each
// value that a kernel might round up or down by that share: inputs, and what passes between the parts of a fused op.
func (r *reference) run(noise float64, rng *rand.Rand) (outputs [][]float64) {
	store := func(memory []byte, values []float64, rowLen int) {
		for row := 0; noise > 0 && row < len(values); row += rowLen {
			common := 1 + noise*(rng.Float64()-0.5) // as when a norm's factor is rounded
			for j := range values[row:][:rowLen] {
				values[row+j] *= common + math.Copysign(noise, rng.Float64()-0.5)
			}
		}
		kernels.Encode(memory, kernels.F64, values)
	}
	for i, o := range r.operands {
		if o.Present() && !o.output && o.def.Type == 0 && !o.def.Weight && !o.def.Indexed {
			store(r.blocks[i], decode(o.Type, o.data), o.headLen())
		} else if o.isState() {
			kernels.Encode(r.blocks[i], kernels.F64, decode(o.Type, o.data))
		}
	}
	copy(r.blocks[0], r.choice)
	threads := runtime.GOMAXPROCS(0)
	if r.asking {
		threads = 1
	}
	for part := range r.op.Simple() {
		part.Rounds, part.Lenient = r.op.Rounds, r.op.Lenient
		part.Reference(r, threads)
		if y := part.Out[0]; noise > 0 && int(y.Addr>>blockShift) == len(r.operands) {
			memory := r.From(y.Addr)[:span(y).Bytes()]
			store(memory, decode(kernels.F64, memory), y.Shape[y.Rank()-1])
		}
	}
	for i, y := range r.op.Out {
		outputs = append(outputs, decode(y.Type, r.blocks[i]))
	}
	return outputs
}
