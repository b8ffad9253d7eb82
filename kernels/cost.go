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
	touched int // slots, or else rows, of each indexed operand
	extra   int // the same, of an extra cache
	scores  int // those that are defined
}

// Cost returns the op's cost in a step over the given sequences.
func (op Op) Cost(batch []Extent) (c Cost) {
	for part := range op.Simple() {
		c.FLOPs += int64(part.work(batch).flops)
	}
	c.FLOPs -= int64(math.Round(op.Elsewhere * float64(c.FLOPs)))
	c.Saved = int64(op.Saves * float64(c.FLOPs))
	for _, bytes := range op.LeastBytes(batch) {
		c.Bytes += bytes
	}
	return c
}

func (op Op) work(batch []Extent) work {
	if op.Def.cost == nil {
		return work{}
	}
	sizes, _ := op.sizes() // checked when the op was recorded
	return op.Def.cost(sizes, batch)
}

// LeastBytes returns each operand's share of [Op.Cost], by name. A table of integers is too small to count.
func (op Op) LeastBytes(batch []Extent) map[string]int64 {
	var w work
	for part := range op.Simple() {
		own := part.work(batch)
		w.touched, w.extra, w.scores = w.touched+own.touched, w.extra+own.extra, w.scores+own.scores
	}
	least := map[string]int64{}
	for o, x := range op.Operands() {
		switch slot := x.Shape[2] * x.Shape[3] * x.Type.Size(); {
		case !x.Present():
		case o.Role == RoleScores:
			least[o.Name] = int64(w.scores * x.Type.Size())
		case !o.Indexed:
			least[o.Name] = int64(MatrixBytes(x.Type, op.rowsRead(o, x), x.Len()/x.Shape[0]))
		case o.Dims[0] == "extra_pages":
			least[o.Name] = int64(w.extra * slot)
		case o.Role.Cache():
			least[o.Name] = int64(w.touched * slot)
		case o.Type != I32:
			least[o.Name] = int64(w.touched * x.Bytes() / x.Shape[0])
		}
	}
	return least
}
