package kernels

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
)

// A Def is a kind of op.
type Def struct {
	Name    string
	Out, In []Operand
	Attr    []string
	Most    []float64 // the largest value of each attribute that is a whole number; zero for the others
	Args    string    // the name of its struct in C; by default it follows from Name
	// Revisions are the lengths that its lists have had: at first, and after each [Def.Extend].
	Revisions []Revision
	Run       []*Def // the ops that a [Fusion] is made of

	check     func(dims) error          // what the signature does not say of the dimensions and attributes
	valid     func(Op) error            // nor of which operands go together
	cost      func(dims, []Extent) work // nil for an op that only moves its operands
	reference func(call)                // nil for a fused op
	parts     func(*Builder, Op)        // nil for a simple op
	fed       int                       // the input that takes the result of the op before it in a Fusion
	links     []link                    // one for each of Run
}

// checkAll returns the check that makes each of some.
func checkAll(checks ...func(dims) error) func(dims) error {
	return func(d dims) (err error) {
		for _, check := range checks {
			err = cmp.Or(err, check(d))
		}
		return err
	}
}

// A Revision is how many tensors, outputs included, and attributes an op had at some time.
type Revision struct{ Tensors, Attrs int }

// Operands returns the outputs, then the inputs.
func (d *Def) Operands() []Operand { return slices.Concat(d.Out, d.In) }

// Fused reports whether ops of this kind stand for a list of parts.
func (d *Def) Fused() bool { return d.parts != nil }

// Chooses reports whether ops of this kind leave open the order of their first output, and close calls in it. See [Op.Lenient].
func (d *Def) Chooses() bool { return d == selectKeys || d == routeGrouped }

// An Operand describes one tensor of a Def.
type Operand struct {
	Name     string
	Role     Role
	Type     DType    // zero for any floating-point type
	Dims     []string // dimensions of one name have one size throughout the op
	Optional bool
	Indexed  bool // only the rows that another operand names are touched
	Weight   bool // a matrix from [Device.LoadWeight], in the Device's own layout
}

// IsActivation reports whether o has a row of floats, of the model's choice of type, for each token.
func (o Operand) IsActivation() bool { return o.Type == 0 && o.Dims[0] == "rows" }

var defs = map[string]*Def{}

// Defs returns every kind of op that one Device can run, by name.
func Defs() []*Def {
	return slices.SortedFunc(maps.Values(defs), func(a, b *Def) int { return strings.Compare(a.Name, b.Name) })
}

// DefOf returns the one of that name, which may be a [Fusion], or nil.
func DefOf(name string) *Def {
	if strings.Contains(name, "+") {
		d, _ := Fusion(name)
		return d
	}
	return defs[name]
}

// define declares an op, and lists it in [Defs].
func define(signature string, d Def) *Def {
	def := declare(signature, d)
	defs[def.Name] = def
	return def
}

// declare gives d a signature of the form
//
//	name(inputs; attributes) outputs + later inputs; later attributes + …
//
// An operand is written name:role[dims]. It needs no role if it is named after its own, or
// has none. A leading ? marks it optional, a * indexed, and an @ as a weight. An attribute is
// any number, unless it is written name:flag, name:count or name:activation.
func declare(signature string, d Def) *Def {
	revisions := strings.Split(signature, " + ")
	name, rest, _ := strings.Cut(revisions[0], "(")
	args, out, _ := strings.Cut(rest, ")")
	d.Name, d.Out = name, operands(out)
	if d.Args == "" {
		for word := range strings.SplitSeq(name+"_args", "_") {
			d.Args += strings.ToUpper(word[:1]) + word[1:]
		}
	}
	def := d.Extend(args)
	for _, later := range revisions[1:] {
		def = def.Extend(later)
	}
	return def
}

// Extend returns d with more inputs and attributes, written as in its signature. That is the only
// way in which a released op changes. The inputs must be optional, and the attributes change nothing
// at zero, so that older kernel files and saved ops stay right wherever they are not in use.
func (d *Def) Extend(args string) *Def {
	in, attributes, _ := strings.Cut(args, ";")
	later := *d
	later.In, later.Attr, later.Most = slices.Concat(d.In, operands(in)), slices.Clip(d.Attr), slices.Clip(d.Most)
	for attribute := range strings.FieldsSeq(attributes) {
		name, kind, _ := strings.Cut(attribute, ":")
		most := map[string]float64{"flag": 1, "count": math.MaxInt32, "activation": float64(ReLU)}[kind]
		later.Attr, later.Most = append(later.Attr, name), append(later.Most, most)
	}
	later.Revisions = append(slices.Clip(d.Revisions), Revision{len(later.Out) + len(later.In), len(later.Attr)})
	return &later
}

var operandSyntax = regexp.MustCompile(`([?*@]*)(\w+):?(\w*)\[([\w,]+)\]`)

func operands(list string) (all []Operand) {
	for _, m := range operandSyntax.FindAllStringSubmatch(list, -1) {
		o := Operand{
			Name: m[2], Dims: strings.Split(m[4], ","),
			Optional: strings.Contains(m[1], "?"), Indexed: strings.Contains(m[1], "*"), Weight: strings.Contains(m[1], "@"),
		}
		role := Role(cmp.Or(m[3], o.Name))
		if t, known := role.dtype(); known {
			o.Role, o.Type = role, t
		} else if m[3] != "" {
			panic("kernels: " + m[0] + " has an unknown role")
		}
		all = append(all, o)
	}
	return all
}
