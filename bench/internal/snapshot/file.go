package snapshot

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"tacho/bench/internal/tensorfile"
	"tacho/engine/checkpoint/safetensors"
	"tacho/kernels"
)

const format = "tacho-op/1"

var typeNames = map[kernels.DType]string{
	kernels.F32: "F32", kernels.F16: "F16", kernels.BF16: "BF16", kernels.I32: "I32", kernels.F64: "F64",
	kernels.E4M3: "F8_E4M3", kernels.E5M2: "F8_E5M2", kernels.E8M0: "F8_E8M0",
}

// A view places an operand that has gaps, or that lies in the memory of an earlier one.
type view struct {
	Memory string `json:"memory"`
	Offset int    `json:"offset"`
	Stride []int  `json:"stride"`
}

// typeKey names the metadata that has a weight's type: weight_dtype, or for w_down, weight_down_dtype.
func (o operand) typeKey() string {
	if _, which, ok := strings.Cut(o.def.Name, "_"); ok {
		return "weight_" + which + "_dtype"
	}
	return "weight_dtype"
}

// Write saves s, with the outputs that its Variant gave. Only this reads all of a resident weight.
func (s *Snapshot) Write(path string, got [][]byte) (err error) {
	tensors, views, attr := map[string]safetensors.Tensor{}, map[string]view{}, map[string]float64{}
	metadata := map[string]string{"format": format, "op": s.Def.Name, "layer": strconv.Itoa(s.Layer), "variant": s.Variant, "source": s.Source}
	if s.exact {
		metadata["exact"] = "true"
	}
	for i, o := range s.operands {
		if !o.Present() {
			continue
		}
		if o.fresh() {
			o.data = got[i]
		} else if o.def.Weight {
			if o.data, err = s.weightRows(o, each(o.Shape[0], func(row int) int { return row })); err != nil {
				return err
			}
		}
		tensors[o.def.Name] = safetensors.Tensor{DType: typeNames[o.held()], Shape: shape(o.Tensor), Data: o.data}
		if o.def.Weight {
			metadata[o.typeKey()] = o.Type.String()
		}
		if o.region != i || o.Tensor != dense(o.Tensor, 0) {
			views[o.def.Name] = view{s.operands[o.region].def.Name, int(o.Addr) / o.Type.Size(), o.Stride[:o.Rank()]}
		}
	}
	for i, name := range s.Def.Attr {
		attr[name] = s.attr[i]
	}
	for key, value := range map[string]any{"attributes": attr, "views": views} {
		text, err := json.Marshal(value)
		if err != nil {
			return err
		}
		metadata[key] = string(text)
	}
	return tensorfile.Write(path, tensors, metadata)
}

// Read reads the file at path, and makes sure that its op touches no memory but its own.
func Read(path string) (*Snapshot, error) {
	f, err := tensorfile.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	s, err := parse(f)
	if err != nil {
		return nil, fmt.Errorf("%s is not a usable saved op: %w; a `tacho check` that finds a bad op saves one", path, err)
	}
	return s, nil
}

func parse(f *safetensors.File) (s *Snapshot, err error) {
	m := f.Metadata
	if m["format"] != format {
		return nil, fmt.Errorf("its format is %q, and this tacho reads %s", m["format"], format)
	}
	def := kernels.DefOf(m["op"])
	if def == nil {
		return nil, fmt.Errorf("its op is %q, which this tacho does not have", m["op"])
	}
	s = &Snapshot{Def: def, Variant: m["variant"], Source: m["source"]}
	if s.Layer, err = strconv.Atoi(cmp.Or(m["layer"], "-1")); err != nil {
		return nil, fmt.Errorf("its layer is %q, but must be a whole number", m["layer"])
	}
	if s.exact, err = strconv.ParseBool(cmp.Or(m["exact"], "false")); err != nil {
		return nil, fmt.Errorf("its exact is %q, but must be true or false", m["exact"])
	}
	var attr map[string]float64
	var views map[string]view
	for key, to := range map[string]any{"attributes": &attr, "views": &views} {
		if err := json.Unmarshal([]byte(cmp.Or(m[key], "{}")), to); err != nil {
			return nil, fmt.Errorf("its %s cannot be read (%w)", key, err)
		}
	}
	for i, name := range s.Def.Attr {
		if _, ok := attr[name]; !ok && i < def.Revisions[0].Attrs {
			return nil, fmt.Errorf("it lacks the attribute %s", name)
		}
		s.attr = append(s.attr, attr[name])
	}
	for i, def := range s.Def.Operands() {
		s.operands = append(s.operands, operand{def: def, output: i < len(s.Def.Out), region: i})
		if err := s.operands[i].parse(f); err != nil {
			return nil, err
		}
	}
	for name := range f.Tensors {
		if !s.named(name).Present() {
			return nil, fmt.Errorf("it has the tensor %q, which is no operand of %s", name, s.Def.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(views)) {
		if err := s.setView(s.named(name), views[name]); err != nil {
			return nil, fmt.Errorf("the view of %q %w", name, err)
		}
	}
	if _, err := s.Op(); err != nil {
		return nil, err
	}
	return s, s.checkValues()
}

func (o *operand) parse(f *safetensors.File) error {
	t, ok := f.Tensors[o.def.Name]
	if !ok && o.def.Optional {
		return nil
	} else if !ok {
		return fmt.Errorf("it lacks the tensor %s", o.def.Name)
	}
	for known, name := range typeNames {
		if name == t.DType {
			o.Type = known
		}
	}
	if o.Type == 0 || len(t.Shape) != len(o.def.Dims) || slices.Contains(t.Shape, 0) {
		return fmt.Errorf("%s is %s %v, but must be a float or I32 tensor %v that is not empty", o.def.Name, t.DType, t.Shape, o.def.Dims)
	}
	if o.Type == kernels.E8M0 && o.def.Role != kernels.RoleKeyScales {
		return fmt.Errorf("%s is %s, which only the scales of a cache may be", o.def.Name, t.DType)
	}
	if o.Type.Size() == 1 && !o.def.Role.Cache() {
		return fmt.Errorf("%s is %s, which only a KV cache may be", o.def.Name, t.DType)
	}
	o.Tensor, o.data = kernels.NewTensor(0, o.Type, t.Shape...), slices.Clone(t.Data)
	if o.def.Weight {
		name := f.Metadata[o.typeKey()]
		at := slices.IndexFunc(weightTypes, func(t kernels.DType) bool { return t.String() == name })
		if at < 0 || o.Type != o.held() {
			return fmt.Errorf("%s is %s with a %s of %q, but must be F32 with one of %v", o.def.Name, t.DType, o.typeKey(), name, weightTypes)
		}
		o.Type = weightTypes[at]
	}
	return nil
}

// setView returns errors that complete a sentence about the view.
func (s *Snapshot) setView(o *operand, v view) error {
	const most = 1 << 24 // elements before an operand, and from one of its rows to the next
	activation := func(o *operand) bool { return o.Present() && o.def.IsActivation() }
	owner := s.named(v.Memory)
	isLatent := func(o *operand) bool { return o.Present() && o.def.Role.Cache() && !s.Def.Has(kernels.RoleValues) }
	if (!activation(o) || !activation(owner) || o.Type != owner.Type) && (!isLatent(o) || !isLatent(owner)) {
		return errors.New("must be of an activation, in the memory of one of the same type, or of a part of a latent cache")
	}
	if len(v.Stride) != o.Rank() || v.Stride[o.Rank()-1] != 1 || v.Offset < 0 || v.Offset > most {
		return fmt.Errorf("needs an offset from 0 to %d, and %d strides that end in 1", most, o.Rank())
	}
	for i, stride := range slices.Backward(v.Stride[:o.Rank()-1]) {
		if stride < v.Stride[i+1]*o.Shape[i+1] || stride > most {
			return fmt.Errorf("has the strides %v, which make its rows overlap or lie more than %d apart", v.Stride, most)
		}
	}
	o.Addr, o.region = uint64(v.Offset*o.Type.Size()), owner.region
	copy(o.Stride[:], v.Stride)
	if gaps := span(o.Tensor).Len() - o.Len(); gaps > 1024*o.Len()+most || s.Def.Fused() && o.Tensor != dense(o.Tensor, o.Addr) {
		return fmt.Errorf("has wider gaps than %s can have", s.Def.Name)
	}
	return nil
}
