package kernels

import (
	"cmp"
	"fmt"
	"slices"
)

// Fuse returns recorded ops with a [Fusion] in place of each run that one of the preferred files declares and
// fits. The fused ops that such a run cuts through give way to their parts. For a file that has a run in ops
// and does not fit it, reasons gets why.
func Fuse(dev Device, ops []Op, preferred []string, reasons map[string]string) []Op {
	if len(preferred) == 0 {
		return ops
	}
	files := Files(dev)
	for _, variant := range preferred {
		at := slices.IndexFunc(files, func(f File) bool { return f.Variant == variant })
		if at < 0 {
			continue
		}
		for _, name := range files[at].Ops {
			if d := DefOf(name); d.Run != nil {
				f := fuser{dev: dev, def: d, variant: variant, reasons: reasons}
				ops = f.fuse(ops)
			}
		}
	}
	return ops
}

type fuser struct {
	dev     Device
	def     *Def
	variant string
	reasons map[string]string

	unsupported Memo[string]
	leaves      []Op // the simple ops and the earlier fusions; nil Defs mark those that a fusion has absorbed
}

func leavesOf(ops []Op) (leaves []Op) {
	for _, op := range ops {
		if op.Def.Fused() && op.Def.Run == nil {
			leaves = append(leaves, leavesOf(op.Parts)...)
		} else {
			leaves = append(leaves, op)
		}
	}
	return leaves
}

func (f *fuser) fuse(ops []Op) []Op {
	f.leaves = leavesOf(ops)
	n := len(f.def.Run)
	for i := 0; i+n <= len(f.leaves); i++ {
		if !f.isRun(f.leaves[i:][:n]) {
			continue
		}
		op, why := f.join(f.leaves[i:])
		if why == "" {
			why = f.unsupported.Of(&op, func() string {
				why := "does not exist"
				for _, v := range f.dev.Variants(op) {
					if v.Name == f.variant {
						why = v.Unsupported
					}
				}
				return why
			})
		}
		if why != "" {
			f.reasons[f.variant] = fmt.Sprintf("for %s at %s it %s", f.def.Name, op.Shape(), why)
			continue
		}
		clear(f.leaves[i:][:n])
		f.leaves[i] = op
	}
	return f.regroup(ops)
}

// isRun reports whether each op takes all that the one before it gives.
func (f *fuser) isRun(ops []Op) bool {
	for i, op := range ops {
		if op.Def != f.def.Run[i] || i > 0 && (!op.In[op.Def.fed].Coincides(ops[i-1].Out[0]) || !ops[i-1].Out[0].Dense()) {
			return false
		}
	}
	return true
}

// join returns the fusion of the run that ops start with, and why no one kernel could stand for it.
func (f *fuser) join(ops []Op) (op Op, why string) {
	run := slices.Clone(ops[:len(f.def.Run)])
	op = Op{Def: f.def, Layer: run[0].Layer, Exact: run[0].Exact, Parts: run, Out: slices.Clone(run[len(run)-1].Out)}
	op.In, op.Attr = make([]Tensor, len(f.def.In)), make([]float64, len(f.def.Attr))
	var taken, spread []int // inputs; the second are read across their rows or columns, by a product or by attention
	for i, part := range run {
		l := f.def.links[i]
		for j, own := range l.operands[len(part.Out):] {
			if at := slices.IndexFunc(f.def.In, func(o Operand) bool { return o.Name == own.Name }); at >= 0 {
				op.In[at], taken = part.In[j], append(taken, at)
			}
		}
		for j, name := range l.attr {
			op.Attr[slices.Index(f.def.Attr, name)] = part.Attr[j]
		}
		if slices.ContainsFunc(part.Def.In, func(o Operand) bool { return o.Weight || o.Indexed }) {
			spread = taken
		}
		if i < len(run)-1 {
			op.Out = append(op.Out, Tensor{})
			if isReadAgain(part.Out[0], ops[i+1:]) {
				op.Out[len(op.Out)-1] = part.Out[0]
			}
		}
		op.Elsewhere = cmp.Or(op.Elsewhere, part.Elsewhere)
	}
	for i, y := range op.Out {
		for j, x := range op.In {
			if out, in := f.def.Out[i], f.def.In[j]; out.IsActivation() && in.IsActivation() && y.Overlaps(x) && (slices.Contains(spread, j) || !y.Coincides(x)) {
				why = fmt.Sprintf("would write %s over %s, since the model has them in the same memory; let the run end one op later", out.Name, in.Name)
			}
		}
	}
	return op, why
}

// isReadAgain reports whether any of the later ops but the first reads x before its memory has another use.
func isReadAgain(x Tensor, later []Op) bool {
	touches := func(operands []Operand, tensors []Tensor) bool {
		for i, o := range operands {
			if o.Dims[0] == "rows" && o.Type != I32 && tensors[i].Overlaps(x) {
				return true
			}
		}
		return false
	}
	for i, op := range later {
		if i > 0 && touches(op.Def.In, op.In) {
			return true
		}
		if touches(op.Def.Out, op.Out) {
			break
		}
	}
	return false
}

// regroup takes the leaves of ops off the list. It keeps whole each op whose leaves are as they were.
func (f *fuser) regroup(ops []Op) (regrouped []Op) {
	for _, op := range ops {
		own := leavesOf([]Op{op})
		switch now := f.leaves[:len(own)]; {
		case slices.EqualFunc(own, now, func(a, b Op) bool { return a.Def == b.Def }):
			regrouped, f.leaves = append(regrouped, op), f.leaves[len(own):]
		case op.Def.Fused():
			regrouped = append(regrouped, f.regroup(op.Parts)...)
		case now[0].Def != nil:
			regrouped, f.leaves = append(regrouped, now[0]), f.leaves[1:]
		default:
			f.leaves = f.leaves[1:]
		}
	}
	return regrouped
}
