package op

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"tacho/internal/option"
	"tacho/kernels"
)

// An Axis is a name that sets an op's shape, with the values to sweep. It is one of the op's dimensions or attributes,
// an optional operand with 0 or 1, "ctx" for the keys that each sequence has already, or "experts".
type Axis struct {
	Name   string
	Values []float64
}

// Types are those of a model whose ops have no model.
type Types struct{ Weights, Matrices, KV kernels.DType }

const (
	maxShapes   = 4096
	maxElements = 1 << 40 // of an operand
)

// AddShapes adds each of the Ops at each combination of the axes' values, in each of the types.
func (w *Workbench) AddShapes(axes []Axis, types ...Types) error {
	points := []map[string]float64{{}}
	for _, axis := range axes {
		if !slices.ContainsFunc(w.Ops, func(op string) bool { return slices.Contains(axesOf(kernels.DefOf(op)), axis.Name) }) {
			return option.Errorf("%s in {Shape} means nothing for %s, which takes %s", axis.Name, w.Ops[0], strings.Join(axesOf(kernels.DefOf(w.Ops[0])), ", "))
		}
		if len(points)*len(axis.Values)*len(types) > maxShapes {
			return option.Errorf("{Shape} has more combinations than the limit of %d", maxShapes)
		}
		var longer []map[string]float64
		for _, point := range points {
			for _, v := range axis.Values {
				longer = append(longer, maps.Clone(point))
				longer[len(longer)-1][axis.Name] = v
			}
		}
		points = longer
	}
	for _, t := range types {
		for _, name := range w.Ops {
			for _, point := range points {
				s, err := w.shaped(kernels.DefOf(name), point, t)
				if err == nil {
					s.runs, err = w.choice(s.Op, w.files()...)
				}
				if err != nil {
					return fmt.Errorf("%s at %s: %w", name, strings.Join(describe(point), " "), err)
				}
				w.add(s)
			}
		}
	}
	first := map[string]int{} // so that the subjects of one title follow each other
	for i, s := range slices.Backward(w.subjects) {
		first[s.title], s.calls = i, 1
	}
	slices.SortStableFunc(w.subjects, func(a, b *subject) int { return first[a.title] - first[b.title] })
	return nil
}

func describe(point map[string]float64) (words []string) {
	for _, name := range slices.Sorted(maps.Keys(point)) {
		words = append(words, name+"="+strconv.FormatFloat(point[name], 'f', -1, 64))
	}
	return words
}

func axesOf(d *kernels.Def) (names []string) {
	for _, o := range d.Operands() {
		if names = append(names, o.Dims...); o.Optional {
			names = append(names, o.Name)
		}
	}
	if d.Has(kernels.RoleRowStarts) || d.Has(kernels.RolePicks) {
		names = append(names, "ctx")
	}
	if slices.Contains(names, "stacked") {
		names = append(names, "experts")
	}
	return slices.Compact(slices.Sorted(slices.Values(append(names, d.Attr...))))
}

// shaped returns an op with the given sizes. Attention has one sequence if it can, and otherwise one for each row.
func (w *Workbench) shaped(d *kernels.Def, given map[string]float64, t Types) (*subject, error) {
	sizes, others := map[string]int{}, map[string]float64{}
	for _, name := range axesOf(d) {
		v, ok := given[name]
		isOperand := slices.ContainsFunc(d.Operands(), func(o kernels.Operand) bool { return o.Name == name })
		least, most := 1.0, float64(math.MaxInt32)
		switch at := slices.Index(d.Attr, name); {
		case !ok:
			continue
		case at >= 0 && d.Most[at] == 0:
			others[name] = v
			continue
		case at >= 0:
			least, most, others[name] = 0, d.Most[at], v
		case isOperand:
			least, most, others[name] = 0, 1, v
		case name == "ctx":
			least = 0
		}
		if v != math.Trunc(v) || v < least || v > most {
			return nil, fmt.Errorf("%s must be a whole number from %.0f to %.0f", name, least, most)
		}
		sizes[name] = int(v)
	}
	s, err := w.record(d, maps.Clone(sizes), others, t)
	if err != nil && sizes["seqs"] == 0 && d.Has(kernels.RoleLengths) {
		sizes["seqs"] = sizes["rows"]
		s, err = w.record(d, sizes, others, t)
	}
	if err != nil {
		return nil, err
	}
	words := []string{fmt.Sprint("dtype=", t.Matrices)}
	if t.KV != t.Weights {
		words = append(words, fmt.Sprint("kv-dtype=", t.KV))
	}
	words = append(words, describe(others)...)
	if _, ok := given["page_size"]; ok {
		words = append(words, fmt.Sprint("page_size=", sizes["page_size"]))
	}
	s.title, s.stage = strings.Join(words, " "), "free/"+strings.Join(words, "/")
	return s, nil
}

// complete fills in the sizes that follow from others, or that have a usual value, and returns the sequences.
func complete(d *kernels.Def, n map[string]int) (batch []kernels.Extent) {
	has := axesOf(d)
	derive := func(name string, size int) {
		if n[name] == 0 && slices.Contains(has, name) {
			n[name] = size
		}
	}
	derive("rows", n["seqs"])
	derive("seqs", 1)
	derive("bounds", cmp.Or(n["seqs"], n["rows"])+1)
	derive("every", 1)
	derive("page_tokens", cmp.Or(n["page_size"], 16)*n["every"])
	derive("page_size", (cmp.Or(n["page_tokens"], 16)-1)/max(n["every"], 1)+1)
	if slices.Contains(has, "latent") {
		derive("kv_heads", 1)
	}
	derive("latent", n["dim"]-n["rope_dim"])
	derive("v_dim", cmp.Or(n["k_dim"], n["latent"]))
	derive("k_heads", n["heads"])
	derive("slots", n["seqs"]+1)
	derive("kept", n["width"]-1)
	derive("gates", n["n"])
	derive("all_n", n["heads"]*n["n"])
	derive("parts", 3)
	derive("mixes", n["streams"]*(2+n["streams"]))
	derive("kv_heads", n["heads"])
	derive("inputs", 1)
	derive("pairs", n["dim"]/2)
	derive("places", n["k"])
	if allHeads := n["heads"] + 2*n["kv_heads"]; slices.Contains(has, "kv_heads") {
		derive("all_heads", allHeads)
		derive("n", allHeads*n["dim"])
	} else {
		derive("heads", 1)
	}
	if slices.Contains(has, "span") {
		derive("width", n["dim"])
		derive("span", n["every"]*n["width"]/max(n["dim"], 1))
	}
	derive("n", 2*n["width"])
	derive("width", n["n"]/2)
	derive("norm_n", n["n"])
	derive("stacked", n["experts"]*cmp.Or(n["n"], 2*n["width"]))
	derive("stacked_down", n["experts"]*n["k"])

	seqs, pages := max(min(n["seqs"], n["rows"], 1<<20), 1), 0
	for i := range seqs {
		e := kernels.Extent{Past: n["ctx"], New: (n["rows"] + i) / seqs}
		batch, pages = append(batch, e), pages+(e.Past+e.New)/cmp.Or(n["page_tokens"], n["page_size"], 1)+1
	}
	derive("keys", (n["ctx"]+batch[seqs-1].New)/max(n["every"], 1)+1)
	derive("extra_page_size", n["page_size"])
	derive("extra_pages", pages)
	if derive("pages", pages); d.Has(kernels.RolePageTable) {
		derive("entries", pages)
	}
	return batch
}

func (w *Workbench) record(d *kernels.Def, sizes map[string]int, others map[string]float64, t Types) (*subject, error) {
	if d.Has(kernels.RoleRowStarts) && sizes["rows"] > 0 && sizes["rows"] < sizes["seqs"] {
		return nil, fmt.Errorf("%d sequences need as many rows", sizes["seqs"])
	}
	batch, activation := complete(d, sizes), w.Device.Activation(t.Weights)
	b := kernels.NewBuilder(1<<20, activation)
	b.Exact = t.Weights != kernels.BF16
	var tensors []kernels.Tensor
	var missing []string
	for _, o := range d.Operands() {
		if o.Optional && others[o.Name] == 0 {
			tensors = append(tensors, kernels.Tensor{})
			continue
		}
		shape, elements := make([]int, len(o.Dims)), 1.0
		for i, name := range o.Dims {
			if shape[i], elements = sizes[name], elements*float64(sizes[name]); shape[i] == 0 && !slices.Contains(missing, name) {
				missing = append(missing, name)
			}
		}
		if elements > maxElements {
			return nil, fmt.Errorf("%s would have %.3g elements, and the limit is %.3g", o.Name, elements, float64(maxElements))
		}
		switch {
		case o.Weight:
			tensors = append(tensors, kernels.NewTensor(0, t.Matrices, shape...))
		case o.Role == kernels.RoleResidual && slices.Equal(o.Dims, d.Out[0].Dims): // as in a model
			tensors = append(tensors, tensors[0])
		case o.Role == kernels.RoleState, o.Role == kernels.RoleKeyScales:
			tensors = append(tensors, b.TempOf(kernels.F32, shape...))
		case o.Role == kernels.RoleRopeKeys:
			tensors = append(tensors, b.TempOf(t.Weights, shape...))
		case o.Role.Cache():
			tensors = append(tensors, b.TempOf(t.KV, shape...))
		case o.IsActivation():
			tensors = append(tensors, b.Temp(shape...))
		default:
			tensors = append(tensors, b.TempOf(cmp.Or(o.Type, t.Weights), shape...))
		}
	}
	if missing != nil {
		return nil, option.Errorf("{Shape} must also give %s", strings.Replace(strings.Join(missing, ", "), "stacked", "experts", 1))
	}
	usual := map[string]float64{
		"eps": 1e-6, "head_eps": 1e-6, "factor": 2, "scale": 1, "limit": 7, "alpha": 1, "iterations": 20, "extra_every": 1,
		"every": float64(sizes["every"]), "page_tokens": float64(sizes["page_tokens"]),
	}
	if d.Has(kernels.RoleQueries) {
		usual["scale"] = 1 / math.Sqrt(float64(sizes["dim"]))
	}
	maps.Copy(usual, others)
	var attr []float64
	for _, name := range d.Attr {
		attr = append(attr, usual[name])
	}
	b.Record(d, tensors, attr...)
	ops, err := b.Ops()
	if err != nil {
		return nil, err
	}
	return &subject{Op: ops[0], batch: batch}, nil
}
