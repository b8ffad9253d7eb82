// Package kernels says what a step computes, and leaves how to a [Device].
//
// A [Builder] records a step as a flat list of ops. A Device compiles the list
// once and replays it; whatever changes between steps is data in one input
// buffer. A simple op has a shape check, a cost and a float64 reference. A
// fused op is defined by the ops that it stands for, which are both its
// reference and its fallback.
//
// Builders, Devices and Programs are not safe for concurrent use.
package kernels

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
)

// An Op is one recorded operation. Its tensors and attributes are in the order
// of its Def.
type Op struct {
	Def     *Def
	Layer   int // -1 outside the layers
	Out, In []Tensor
	Attr    []float64
	Parts   []Op    // what a fused op stands for
	Variant string  // set by [Select]
	Rounds  DType   // set by Select, from the Variant
	Saves   float64 // likewise
	Setting Setting // set by Select, if a [Choice] gives the Variant other values than its first
	Within  *Def    // set by Select: the kind of op that was recorded, which this is or is a part of
	// Exact ranks last the CPU's variants that round to bfloat16, as for a model of a finer type.
	Exact bool
	// Lenient, for [Op.Reference], says that the outputs already hold a variant's choice, of experts or of keys.
	// Where the op leaves that choice or its order open, the reference then follows it.
	Lenient bool
	// Touched is how many experts the rows of an op with experts name, for its
	// cost. Until someone has counted them it is zero, and uniform routing is assumed.
	Touched int
	// Elsewhere is the share of their choices that are [NoExpert], counted or assumed likewise.
	Elsewhere float64
}

func (op Op) String() string {
	if op.Layer < 0 {
		return op.Def.Name
	}
	return fmt.Sprintf("layer %d %s", op.Layer, op.Def.Name)
}

// Operands yields the op's outputs, then its inputs, each with its description.
func (op Op) Operands() iter.Seq2[Operand, Tensor] {
	return func(yield func(Operand, Tensor) bool) {
		for i, o := range op.Def.Out {
			if !yield(o, op.Out[i]) {
				return
			}
		}
		for i, o := range op.Def.In {
			if !yield(o, op.In[i]) {
				return
			}
		}
	}
}

// Untaken says why a kernel file cannot run op: it uses an input or an attribute that it has
// gained by [Def.Extend], and that is not among those that the file takes. It is empty otherwise.
func (op Op) Untaken(takes []string) string {
	d, first := op.Def, op.Def.Revisions[0]
	var used []string
	for i := first.Tensors - len(d.Out); i < len(d.In); i++ {
		if op.In[i].Present() {
			used = append(used, d.In[i].Name)
		}
	}
	for i := first.Attrs; i < len(d.Attr); i++ {
		if op.Attr[i] != 0 {
			used = append(used, d.Attr[i])
		}
	}
	for _, name := range used {
		if !slices.Contains(takes, name) {
			return fmt.Sprintf("does not take %s, which is in use here; a file that does has the line `//: takes %[1]s`", name)
		}
	}
	return ""
}

// Simple yields the simple ops that op stands for, or op itself if it is one.
func (op Op) Simple() iter.Seq[Op] {
	return func(yield func(Op) bool) {
		if !op.Def.Fused() {
			yield(op)
		}
		for _, part := range op.Parts {
			for simple := range part.Simple() {
				if !yield(simple) {
					return
				}
			}
		}
	}
}

// Weight returns the op's first matrix, which is absent if it has none.
func (op Op) Weight() Tensor { return append(op.Weights(), Tensor{})[0] }

// Weights returns the op's matrices.
func (op Op) Weights() (all []Tensor) {
	for o, x := range op.Operands() {
		if o.Weight {
			all = append(all, x)
		}
	}
	return all
}

// Dims returns the size of each dimension that the op's operands name.
func (op Op) Dims() map[string]int {
	sizes, _ := op.bind() // checked when the op was recorded
	return sizes
}

// Shape names the sizes that set the op's work, as in "rows=1 n=576 k=1536".
// Those of the pools that it indexes are left out.
func (op Op) Shape() string {
	var words []string
	for o, x := range op.Operands() {
		for j, name := range o.Dims {
			word := fmt.Sprintf("%s=%d", name, x.Shape[j])
			if x.Present() && (o.Type != I32 || o.Role == RolePicks) && (j > 0 || !o.Indexed) && !strings.HasSuffix(name, "page_size") && !slices.Contains(words, word) {
				words = append(words, word)
			}
		}
	}
	return strings.Join(words, " ")
}

// Multiplies returns the type in which a selected op takes its products, and whose ceiling therefore bounds it.
func (op Op) Multiplies() DType {
	if slices.ContainsFunc(op.In, func(x Tensor) bool { return x.Type == I8 }) {
		return I8
	}
	return cmp.Or(op.Rounds, op.In[0].Type)
}

// dims holds the size of each named dimension of an op.
type dims map[string]int

// sizes returns the op's dimensions, and its attributes as whole numbers.
func (op Op) sizes() (dims, error) {
	sizes, err := op.bind()
	for i := 0; err == nil && i < len(op.Attr); i++ {
		sizes[op.Def.Attr[i]] = int(op.Attr[i])
	}
	return sizes, err
}

func (op *Op) check() error {
	sizes, err := op.sizes()
	if err == nil && op.Def.check != nil {
		err = op.Def.check(sizes)
	}
	if err == nil && op.Def.valid != nil {
		err = op.Def.valid(*op)
	}
	return err
}

// bind checks the op's tensors against its signature.
func (op Op) bind() (dims, error) {
	sizes := dims{}
	for o, x := range op.Operands() {
		switch {
		case !x.Present() && o.Optional:
			continue
		case x.Rank() != len(o.Dims):
			return nil, fmt.Errorf("%s is %v, but must have the dimensions %v", o.Name, x, o.Dims)
		case o.Type == 0 && (x.Type == I32 || x.Type.Quantized() && !o.Weight):
			return nil, fmt.Errorf("%s is %v, but must be floating-point", o.Name, x)
		case o.Type != 0 && x.Type != o.Type:
			return nil, fmt.Errorf("%s is %v, but must be %v", o.Name, x, o.Type)
		}
		for j, name := range o.Dims {
			if want, ok := sizes[name]; ok && x.Shape[j] != want {
				return nil, fmt.Errorf("%s is %v, but must be %v with %s = %d", o.Name, x, o.Dims, name, want)
			}
			sizes[name] = x.Shape[j]
		}
	}
	return sizes, nil
}
