package triton

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"tacho/kernels"
	"tacho/kernels/cuda/internal/bind"
	"tacho/kernels/cuda/internal/decl"
)

// A function is a kernel as its file defines it.
type function struct {
	Params []parameter
	SetBy  map[string]string // for a parameter or an option, the decorator that would set it
}

// A parameter is as its function declares it.
type parameter struct {
	Name, Type                string // the second if it is annotated with one
	Constexpr, Const, Default bool
	Unspecialized, Unaligned  bool
}

// A request asks for one specialisation.
type request struct {
	Kernel  string
	Arch    int
	Params  []specialization
	Options map[string]int
}

type specialization struct {
	Type      string
	Divisible bool // by 16
	Value     any  // of a constexpr, unless it has its Default or is a DType
	Default   bool
	DType     string
}

// options are the keywords that go to the compiler.
var options = []string{"num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion"}

var typeNames = map[kernels.DType]string{
	kernels.F32: "fp32", kernels.F16: "fp16", kernels.BF16: "bf16", kernels.I32: "i32", kernels.I8: "i8",
	kernels.E4M3: "fp8e4nv", kernels.E5M2: "fp8e5", kernels.FP8: "fp8e4nv", kernels.MXFP4: "u8", kernels.NVFP4: "u8", kernels.E8M0: "u8",
}

var scalars = map[string]bind.Param{
	"u1": {Kind: bind.Bool, Bytes: 1}, "i1": {Kind: bind.Bool, Bytes: 1},
	"i8": {Kind: bind.Signed, Bytes: 1}, "i16": {Kind: bind.Signed, Bytes: 2}, "i32": {Kind: bind.Signed, Bytes: 4}, "i64": {Kind: bind.Signed, Bytes: 8},
	"u8": {Kind: bind.Unsigned, Bytes: 1}, "u16": {Kind: bind.Unsigned, Bytes: 2}, "u32": {Kind: bind.Unsigned, Bytes: 4}, "u64": {Kind: bind.Unsigned, Bytes: 8},
	"fp16": {Kind: bind.Float, Bytes: 2, Element: kernels.F16}, "bf16": {Kind: bind.Float, Bytes: 2, Element: kernels.BF16},
	"fp32": {Kind: bind.Float, Bytes: 4, Element: kernels.F32}, "fp64": {Kind: bind.Float, Bytes: 8, Element: kernels.F64},
}

// match returns each parameter's argument, or nil for its default, as Python would pass them, and the options.
func (f *File) match(kernel string, args []decl.Arg) (given []*decl.Arg, settings map[string]int, err error) {
	params, setBy := f.kernels[kernel].Params, f.kernels[kernel].SetBy
	given, settings = make([]*decl.Arg, len(params)), map[string]int{}
	for i, a := range args {
		at := slices.IndexFunc(params, func(p parameter) bool { return p.Name == a.Keyword })
		if slices.Contains(options, a.Keyword) {
			if settings[a.Keyword] = a.Int; at < 0 {
				continue
			}
		}
		switch {
		case a.Keyword == "" && i > 0 && args[i-1].Keyword != "":
			return nil, nil, fmt.Errorf("gives %s %s by position after %s by name", kernel, a.Text, args[i-1].Keyword)
		case a.Keyword == "" && i >= len(params):
			return nil, nil, fmt.Errorf("gives %s more than its %d parameters: %s comes after the last%s", kernel, len(params), a.Text, lastOf(params))
		case a.Keyword == "":
			at = i
		case at < 0:
			return nil, nil, fmt.Errorf("gives %s %s, which is neither a parameter of it nor one of %s", kernel, a.Keyword, strings.Join(options, ", "))
		case given[at] != nil:
			return nil, nil, fmt.Errorf("gives parameter %d (%s) of %s both %s and %s", at+1, a.Keyword, kernel, given[at].Text, a.Text)
		}
		given[at] = &args[i]
	}
	const leftOut = ", which @triton.%s may set; that decorator is left out, so the declaration must give it"
	for i, p := range params {
		switch {
		case given[i] == nil && setBy[p.Name] != "":
			return nil, nil, fmt.Errorf("gives %s no argument for parameter %d (%s)"+leftOut, kernel, i+1, p.Name, setBy[p.Name])
		case given[i] == nil && !p.Default:
			return nil, nil, fmt.Errorf("gives %s no argument for parameter %d (%s)", kernel, i+1, p.Name)
		}
	}
	for _, name := range options {
		if _, ok := settings[name]; !ok && setBy[name] != "" {
			return nil, nil, fmt.Errorf("gives %s no %s"+leftOut, kernel, name, setBy[name])
		}
	}
	return given, settings, nil
}

func lastOf(params []parameter) string {
	if len(params) == 0 {
		return ""
	}
	return ", which is " + params[len(params)-1].Name
}

// Check returns an error unless a line's arguments match the kernel's parameters in number and names.
func (f *File) Check(l decl.Launch) error {
	_, _, err := f.match(l.Kernel, l.Args)
	return err
}

func (p parameter) specialize(a *decl.Arg) (s specialization, ok bool) {
	if a == nil {
		return specialization{Type: "constexpr", Default: true}, true
	}
	s.Type = "constexpr"
	element := typeNames[a.Tensor.Type]
	switch a.Kind {
	case decl.Null:
	case decl.Word:
		s.Value = a.Word
	case decl.TypeOf:
		s.DType = element
	case decl.Real:
		if p.Constexpr {
			s.Value = json.Number(strconv.FormatFloat(a.Real, 'e', -1, 64)) // so that Python reads a float
		} else {
			s.Type = cmp.Or(p.Type, "fp32")
		}
	case decl.Int:
		switch isBool := strings.HasSuffix(a.Text, "true") || strings.HasSuffix(a.Text, "false"); {
		case p.Constexpr && isBool:
			s.Value = a.Int != 0
		case p.Constexpr, a.Int == 1 && !p.Unspecialized && p.Type == "":
			s.Value = a.Int
		case a.Int < math.MinInt32 || a.Int > math.MaxInt32:
			s.Type = cmp.Or(p.Type, "i64")
		default:
			s.Type = cmp.Or(p.Type, "i32")
		}
		kind := scalars[s.Type].Kind
		s.Divisible = (kind == bind.Signed || kind == bind.Unsigned) && a.Int%16 == 0
	case decl.TensorMap:
		s.Type = fmt.Sprintf("tensordesc<%s%s>", element, strings.ReplaceAll(fmt.Sprint(a.Box), " ", ", "))
	case decl.Stream:
		return s, false
	default:
		if a.Kind == decl.Scratch { // which has no type of its own
			element = "fp32"
		}
		if p.Const {
			element = "k" + element
		}
		s.Type, s.Divisible = cmp.Or(p.Type, "*"+element), a.Tensor.Addr%16 == 0
	}
	s.Divisible = s.Divisible && !p.Unspecialized && !p.Unaligned
	return s, !p.Constexpr || s.Type == "constexpr"
}

// Specialize compiles a kernel for some arguments. It returns the parameters that its code
// has, and their arguments, but for the scratch pointers that Triton adds at the end.
func (f *File) Specialize(kernel string, args []decl.Arg) (k *Kernel, s bind.Signature, passed []decl.Arg, err error) {
	given, settings, err := f.match(kernel, args)
	if err != nil {
		return nil, s, nil, err
	}
	r, params := request{Kernel: kernel, Arch: f.arch, Options: settings}, f.kernels[kernel].Params
	for i, p := range params {
		one, ok := p.specialize(given[i])
		if !ok {
			return nil, s, nil, fmt.Errorf("gives %s to parameter %d (%s) of %s, which cannot take it", given[i].Text, i+1, p.Name, kernel)
		}
		r.Params = append(r.Params, one)
	}
	if k, err = f.compile(r); err != nil {
		return nil, s, nil, err
	}
	s.Function = kernel
	maps := k.Maps
	for i, p := range params {
		add := func(param bind.Param, a decl.Arg) {
			param.Name = p.Name
			s.Params, passed = append(s.Params, param), append(passed, a)
		}
		switch t := r.Params[i].Type; {
		case t == "constexpr":
		case given[i].Kind == decl.TensorMap:
			a := *given[i]
			if len(a.Box) != a.Tensor.Rank() {
				return nil, s, nil, fmt.Errorf("gives %s to %s, but that operand has %d dimensions", a.Text, p.Name, a.Tensor.Rank())
			}
			if len(maps) > 0 {
				a.Box, a.Swizzle, maps = maps[0].Box, []int{0, 32, 64, 128}[maps[0].Swizzle], maps[1:]
				add(bind.Param{Kind: bind.TensorMap, Bytes: bind.MapBytes}, a)
			} else {
				addEmulatedMap(a, add)
			}
			addLayout(a, scalars["i32"], add)
		case t[0] == '*':
			add(bind.Param{Kind: bind.Pointer, Bytes: 8, Element: scalars[strings.TrimLeft(t, "*k")].Element}, *given[i])
		default:
			add(scalars[t], *given[i])
		}
	}
	return k, s, passed, nil
}

// addEmulatedMap passes what stands for a descriptor where there is no TMA: the tensor, and two flags that are off.
func addEmulatedMap(a decl.Arg, add func(bind.Param, decl.Arg)) {
	a.Kind = decl.Operand
	add(bind.Param{Kind: bind.Pointer, Bytes: 8}, a)
	addLayout(a, scalars["i64"], add)
	for range 2 {
		add(scalars["u1"], decl.Arg{Kind: decl.Int})
	}
}

func addLayout(a decl.Arg, size bind.Param, add func(bind.Param, decl.Arg)) {
	for _, n := range a.Tensor.Shape[:a.Tensor.Rank()] {
		add(size, decl.Arg{Kind: decl.Int, Int: n, Text: a.Text})
	}
	for _, n := range a.Tensor.Stride[:a.Tensor.Rank()] {
		add(scalars["i64"], decl.Arg{Kind: decl.Int, Int: n, Text: a.Text})
	}
}
