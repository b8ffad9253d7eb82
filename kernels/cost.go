package kernels

import "math"

// A Cost is the least work that an op needs: the multiplies and adds of its
// matrix products, and each byte of its operands moved once.
type Cost struct {
	FLOPs, Bytes int64
	Saved        int64 // of the FLOPs, those that the op's variant keeps off the multipliers
}

// Plus returns the sum of two costs.
func (c Cost) Plus(d Cost) Cost { return Cost{c.FLOPs + d.FLOPs, c.Bytes + d.Bytes, c.Saved + d.Saved} }

// An Extent is one sequence's share of a step: New tokens after Past cached ones.
type Extent struct{ Past, New int }

// work is what an op's operands alone do not tell of its cost.
type work struct {
	flops   int
	touched int // elements, in each indexed operand
}

// Cost returns the op's cost in a step over the given sequences.
func (op Op) Cost(batch []Extent) Cost {
	c := op.innerCost(batch)
	c.FLOPs -= int64(math.Round(op.Elsewhere * float64(c.FLOPs)))
	c.Saved = int64(op.Saves * float64(c.FLOPs))
	for o, x := range op.Operands() {
		if !o.Indexed {
			c.Bytes += int64(MatrixBytes(x.Type, op.rowsRead(o, x), x.Len()/max(x.Shape[0], 1)))
		}
	}
	return c
}

// innerCost leaves out the operands that are moved whole, which a fused op
// does not move between its parts.
func (op Op) innerCost(batch []Extent) (c Cost) {
	for _, part := range op.Parts {
		c = c.Plus(part.innerCost(batch))
	}
	if op.Def.cost == nil {
		return c
	}
	sizes := op.Dims()
	for i, name := range op.Def.Attr {
		sizes[name] = int(op.Attr[i])
	}
	w := op.Def.cost(sizes, batch)
	c.FLOPs += int64(w.flops)
	for o, x := range op.Operands() {
		if o.Indexed && o.Type != I32 { // a page table is too small to count
			c.Bytes += int64(w.touched * x.Type.Size())
		}
	}
	return c
}
