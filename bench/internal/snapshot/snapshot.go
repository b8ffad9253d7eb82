// Package snapshot holds one op with its operands on the host, so that it can
// run again on any device and be judged against its float64 reference.
//
// A Snapshot is captured from a running step, made up for an op that has only
// shapes, or read from a file. It keeps its operands' strides, and which of
// them share memory. It is not safe for concurrent use.
package snapshot

import (
	"iter"
	"slices"

	"tacho/kernels"
)

// A Snapshot is an op and what its operands held before it ran.
type Snapshot struct {
	Def     *kernels.Def
	Layer   int
	Variant string // that ran it, if one has
	Source  string // where it comes from, in words

	dev       kernels.Device // that holds the resident operands
	attr      []float64
	exact     bool      // as [kernels.Op] has it
	operands  []operand // outputs, then inputs
	elsewhere float64   // of a made-up op: the share of the experts that other ranks hold
}

// An operand is a view of a region of memory. Its Addr counts from the region's start.
type operand struct {
	kernels.Tensor
	def      kernels.Operand
	output   bool
	region   int            // the first of the operands that share the memory
	data     []byte         // without gaps; nil for a weight that is resident or made up
	resident kernels.Tensor // if present, the device has it there, and it needs no place of its own
}

// rowLen returns the elements that belong to one row of the op: of a cache, those of a slot.
func (o operand) rowLen() int {
	if o.def.Role.Cache() {
		return o.Shape[2] * o.Shape[3]
	}
	return o.Len() / o.Shape[0]
}

// headLen returns the elements of each of a row's heads or experts, or else of the row.
func (o operand) headLen() int { return min(o.Shape[o.Rank()-1], o.rowLen()) }

// row returns the part of o's data that belongs to a row of the op, which has those slots.
func (o operand) row(data []byte, row int, slots []int) []byte {
	if o.def.Role.Cache() || o.isState() {
		row = slots[row]
	}
	n := o.rowLen() * o.Type.Size()
	return data[row*n:][:n]
}

// fresh reports whether the op writes all of o, so that what it held does not matter.
func (o operand) fresh() bool { return o.output && !o.def.Indexed }

// outline returns op without data. Only activations share memory, and the parts of a latent cache. A weight that has an address is dev's.
func outline(dev kernels.Device, op kernels.Op) *Snapshot {
	s := &Snapshot{Def: op.Def, Layer: op.Layer, Variant: op.Variant, dev: dev, attr: op.Attr, exact: op.Exact}
	starts := map[int]uint64{}
	for def, x := range op.Operands() {
		o := operand{Tensor: x, def: def, output: len(s.operands) < len(op.Out), region: len(s.operands)}
		if def.Weight && x.Addr != 0 {
			o.resident = x
		}
		for _, other := range s.operands {
			switch isPart := def.Role == kernels.RoleKeyScales || def.Role == kernels.RoleRopeKeys; {
			case isPart && other.def.Role == kernels.RoleKeys:
				if o.region = len(s.operands); x.Addr >= other.Addr && x.Addr < other.Addr+uint64(other.Stride[0]*other.Type.Size()) {
					o.region = other.region
				}
			case def.IsActivation() && other.def.IsActivation() && x.Overlaps(other.Tensor):
				o.region = other.region
			}
		}
		if start, ok := starts[o.region]; !ok || x.Addr < start {
			starts[o.region] = x.Addr &^ 15 // so that what was not aligned stays so
		}
		s.operands = append(s.operands, o)
	}
	for i, o := range s.operands {
		s.operands[i].Addr -= starts[o.region]
	}
	return s
}

func shape(x kernels.Tensor) []int { return x.Shape[:x.Rank()] }

// dense returns x without gaps, at addr.
func dense(x kernels.Tensor, addr uint64) kernels.Tensor {
	return kernels.NewTensor(addr, x.Type, shape(x)...)
}

// span returns the vector from the first element of x to its last.
func span(x kernels.Tensor) kernels.Tensor {
	n := 1
	for i, size := range shape(x) {
		n += (size - 1) * x.Stride[i]
	}
	return kernels.NewTensor(x.Addr, x.Type, n)
}

// runs yields, in order, the parts of memory that hold elements of x, which starts where it does.
func runs(x kernels.Tensor, memory []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if span(x).Len() == x.Len() {
			yield(memory[:x.Bytes()])
			return
		}
		inner := kernels.Tensor{Type: x.Type}
		copy(inner.Shape[:], x.Shape[1:])
		copy(inner.Stride[:], x.Stride[1:])
		for i := range x.Shape[0] {
			for run := range runs(inner, memory[i*x.Stride[0]*x.Type.Size():]) {
				if !yield(run) {
					return
				}
			}
		}
	}
}

func gather(x kernels.Tensor, memory []byte) []byte {
	return slices.Concat(slices.Collect(runs(x, memory))...)
}

func scatter(x kernels.Tensor, memory, data []byte) {
	for run := range runs(x, memory) {
		data = data[copy(run, data):]
	}
}

func decode(t kernels.DType, data []byte) []float64 {
	values := make([]float64, len(data)/max(t.Size(), 1))
	kernels.Decode(values, t, data)
	return values
}

func encode(t kernels.DType, values []float64) []byte {
	data := make([]byte, len(values)*t.Size())
	kernels.Encode(data, t, values)
	return data
}

// named returns the operand of that name, which is absent if the op has none.
func (s *Snapshot) named(name string) *operand {
	return s.find(func(o operand) bool { return o.def.Name == name })
}

// operand returns the last of that role, so an input rather than an output, which is absent if the op has none.
func (s *Snapshot) operand(role kernels.Role) *operand {
	return s.find(func(o operand) bool { return o.def.Role == role })
}

func (s *Snapshot) find(such func(operand) bool) *operand {
	for i, o := range slices.Backward(s.operands) {
		if such(o) {
			return &s.operands[i]
		}
	}
	return &operand{}
}

// weight returns the op's matrix, which is absent if it has none.
func (s *Snapshot) weight() *operand {
	return s.find(func(o operand) bool { return o.def.Weight })
}

// twin returns an earlier input that is the very memory of operand i, as a layer's input may be its residual too, or nil.
func (s *Snapshot) twin(i int) *operand {
	for j := len(s.Def.Out); j < i; j++ {
		if o := &s.operands[j]; o.region == s.operands[i].region && o.Tensor == s.operands[i].Tensor {
			return o
		}
	}
	return nil
}

// outputs yields those that are present, with their numbers.
func (s *Snapshot) outputs() iter.Seq2[int, operand] {
	return func(yield func(int, operand) bool) {
		for i, o := range s.operands[:len(s.Def.Out)] {
			if o.Present() && !yield(i, o) {
				return
			}
		}
	}
}

func (s *Snapshot) rows() int {
	return s.operands[slices.IndexFunc(s.operands, func(o operand) bool { return o.def.Dims[0] == "rows" })].Shape[0]
}

// Ints returns the values of the integer operand of that role, or none if the op has none.
func (s *Snapshot) Ints(role kernels.Role) []int { return ints(s.operand(role).data) }

func ints(data []byte) (values []int) {
	for _, v := range decode(kernels.I32, data) {
		values = append(values, int(v))
	}
	return values
}

// record records the op on b, over the tensor that place returns for each operand.
func (s *Snapshot) record(b *kernels.Builder, place func(i int, o operand) kernels.Tensor) (kernels.Op, error) {
	tensors := make([]kernels.Tensor, len(s.operands))
	for i, o := range s.operands {
		if o.Present() {
			tensors[i] = place(i, o)
		}
	}
	b.Exact = s.exact
	b.Layer(s.Layer)
	b.Record(s.Def, tensors, s.attr...)
	ops, err := b.Ops()
	if err != nil {
		return kernels.Op{}, err
	}
	return ops[len(ops)-1], nil
}

// activation returns the type of the temporaries between a fused op's parts, which is that of its first input.
func (s *Snapshot) activation() kernels.DType { return s.operands[len(s.Def.Out)].Type }

// Op returns the op with shapes but no memory.
func (s *Snapshot) Op() (kernels.Op, error) {
	return s.record(kernels.NewBuilder(0, s.activation()), func(_ int, o operand) kernels.Tensor { return o.Tensor })
}

// Batch returns the sequences of an op whose cost depends on them. To sparse attention each row is one, just long enough for its picks.
func (s *Snapshot) Batch() (batch []kernels.Extent) {
	starts, lengths, positions := s.Ints(kernels.RoleRowStarts), s.Ints(kernels.RoleLengths), s.Ints(kernels.RolePositions)
	for i := range max(len(starts)-1, 0) {
		if n := starts[i+1] - starts[i]; lengths != nil {
			batch = append(batch, kernels.Extent{Past: lengths[i] - n, New: n})
		} else {
			batch = append(batch, kernels.Extent{Past: positions[starts[i]], New: n})
		}
	}
	for i, c := range s.caches() {
		for row, count := range ints(c.counts.data) {
			if i == 0 {
				batch = append(batch, kernels.Extent{New: 1})
			}
			batch[row].Past = max(batch[row].Past, count*max(i*int(s.attribute("extra_every")), 1)-1)
		}
	}
	return batch
}
