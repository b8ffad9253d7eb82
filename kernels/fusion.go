package kernels

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

// maxRun is how many ops a fusion may have.
const maxRun = 8

var fusions sync.Map // of each name, its *Def

// Fusion returns the fused op for a run of simple ones, which is named as in "add+norm". Each op takes the
// result of the one before. The operands, attributes and dimensions are those of all the ops; a name that an
// earlier op has taken gets its own op's as a prefix, as in norm_n. A result that passes to the next op is an
// optional output, such as add_y, which is present only if something else reads it too.
func Fusion(name string) (*Def, error) {
	if d, ok := fusions.Load(name); ok {
		return d.(*Def), nil
	}
	d := &Def{Name: name}
	words, weights := strings.Split(name, "+"), 0
	for i, word := range words {
		part := defs[word]
		switch {
		case part == nil:
			return nil, fmt.Errorf("there is no op %q", word)
		case part.Fused():
			return nil, fmt.Errorf("%s is itself fused, so %s must name its parts instead", word, name)
		case i > 0 && !part.In[part.fed].IsActivation():
			return nil, fmt.Errorf("%s takes no activations, so it can only start a run", word)
		case i < len(words)-1 && (len(part.Out) > 1 || !part.Out[0].IsActivation()):
			return nil, fmt.Errorf("%s gives no activations, so it can only end a run", word)
		}
		if slices.ContainsFunc(part.In, func(o Operand) bool { return o.Weight }) {
			weights++
		}
		d.Run = append(d.Run, part)
	}
	if weights > 1 || len(words) < 2 || len(words) > maxRun {
		return nil, fmt.Errorf("%s must have 2 to %d ops, of which at most one has a weight matrix", name, maxRun)
	}
	d.wire()
	known, _ := fusions.LoadOrStore(name, d)
	return known.(*Def), nil
}

// A link is one op of a fusion, under the fusion's names.
type link struct {
	operands []Operand // outputs, then inputs; the one that is fed has no name
	attr     []string
}

// wire gives a fusion its signature and its parts.
func (d *Def) wire() {
	taken := map[string]bool{}
	for _, o := range d.Run[len(d.Run)-1].Out {
		taken[o.Name] = true
	}
	var passed []Operand
	for i, part := range d.Run {
		claim := func(name string) string {
			for taken[name] {
				name = part.Name + "_" + name
			}
			taken[name] = true
			return name
		}
		l, dims := link{operands: part.Operands()}, map[string]string{"rows": "rows"}
		if fed := part.In[part.fed]; i > 0 && len(fed.Dims) == len(passed[i-1].Dims) {
			for j, name := range fed.Dims {
				dims[name] = passed[i-1].Dims[j]
			}
		}
		for j := range l.operands {
			o := &l.operands[j]
			o.Dims = slices.Clone(o.Dims)
			for k, name := range o.Dims {
				if dims[name] == "" {
					dims[name] = claim(name)
				}
				o.Dims[k] = dims[name]
			}
			switch {
			case i > 0 && j == len(part.Out)+part.fed:
				o.Name = ""
			case j >= len(part.Out):
				o.Name = claim(o.Name)
			case i == len(d.Run)-1:
				d.Out = append(d.Out, *o)
			default:
				o.Name, o.Optional = claim(part.Name+"_"+o.Name), true
				passed = append(passed, *o)
			}
		}
		for _, name := range part.Attr {
			l.attr = append(l.attr, claim(name))
		}
		d.links = append(d.links, l)
	}
	d.Out, d.parts = append(d.Out, passed...), recordRun
	for more := true; more; {
		more = d.addRevision(len(d.Revisions))
	}
}

// addRevision gives a fusion the inputs and attributes that its ops have had since their revision of that number, and reports whether there is one.
func (d *Def) addRevision(number int) (exists bool) {
	for i, part := range d.Run {
		if number >= len(part.Revisions) {
			continue
		}
		from, to, l := Revision{Tensors: len(part.Out)}, part.Revisions[number], d.links[i]
		if exists = true; number > 0 {
			from = part.Revisions[number-1]
		}
		d.In = append(d.In, slices.DeleteFunc(slices.Clone(l.operands[from.Tensors:to.Tensors]), func(o Operand) bool { return o.Name == "" })...)
		d.Attr, d.Most = append(d.Attr, l.attr[from.Attrs:to.Attrs]...), append(d.Most, part.Most[from.Attrs:to.Attrs]...)
	}
	if exists {
		d.Revisions = append(d.Revisions, Revision{len(d.Out) + len(d.In), len(d.Attr)})
	}
	return exists
}

func recordRun(b *Builder, op Op) {
	sizes, named := op.Dims(), map[string]Tensor{}
	for o, x := range op.Operands() {
		named[o.Name] = x
	}
	shapeOf := func(o Operand) (shape []int) {
		for _, name := range o.Dims {
			shape = append(shape, sizes[name])
		}
		return shape
	}
	var last Tensor
	for i, l := range op.Def.links {
		part, tensors := op.Def.Run[i], make([]Tensor, len(l.operands))
		for j, o := range slices.Backward(l.operands) { // the output comes last, since what is fed may set its size
			switch tensors[j] = named[o.Name]; {
			case o.Name == "":
				shape := shapeOf(o)
				if at := slices.Index(shape, 0); at >= 0 {
					shape[at] = 1
					shape[at] = last.Len() / max(NewTensor(0, 0, shape...).Len(), 1)
					sizes[o.Dims[at]] = shape[at]
				}
				if tensors[j] = NewTensor(last.Addr, last.Type, shape...); tensors[j].Len() != last.Len() || !last.Dense() {
					b.err = fmt.Errorf("record %v: %s cannot take %v as %v", op, part.Name, last, shape)
				}
			case j == 0 && !tensors[j].Present():
				tensors[j] = b.Temp(shapeOf(o)...)
			}
		}
		var attr []float64
		for _, name := range l.attr {
			attr = append(attr, op.Attr[slices.Index(op.Def.Attr, name)])
		}
		b.Record(part, tensors, attr...)
		last = tensors[0]
	}
}
