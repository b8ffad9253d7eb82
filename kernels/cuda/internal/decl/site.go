package decl

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"regexp"
	"strconv"
	"strings"

	"tacho/kernels"
)

// A Kind says what a line runs.
type Kind string

// The kinds, by their keywords.
const (
	Kernel  Kind = "launch"
	Call    Kind = "call" // a host function, whose work on the stream is captured
	Planner Kind = "plan" // a host function that runs before each step
)

// A site is a line that runs a kernel or a host function.
type site struct {
	kind    Kind
	name    string // with its placeholders
	args    []arg  // nil for the op's one struct
	clauses map[string][]ast.Expr
}

var (
	clauseGap   = regexp.MustCompile(`\) (\w+\()`)
	placeholder = regexp.MustCompile(`\{(?:type\((\w+)\)|(\w+))\}`)
	identifier  = regexp.MustCompile(`\w+`)
	clauseSizes = map[string]int{"grid": 3, "block": 3, "cluster": 3, "shared": 1, "when": 1}
)

// cutOutside cuts text at the first of some bytes that is outside quotes and the given pairs of brackets.
func cutOutside(text, ends, pairs string) (before, rest string) {
	depth, quoted := 0, false
	for i := range len(text) {
		switch at := strings.IndexByte(pairs, text[i]); {
		case text[i] == '"':
			quoted = !quoted
		case quoted:
		case depth == 0 && strings.IndexByte(ends, text[i]) >= 0:
			return text[:i], text[i:]
		case at >= 0:
			depth += 1 - at%2*2
		}
	}
	return text, ""
}

func (v *Variant) parseSite(kind Kind, text string) (*site, error) {
	s := &site{kind: kind, clauses: map[string][]ast.Expr{}}
	s.name, text = cutOutside(text, " (", "<>{}")
	for _, m := range placeholder.FindAllStringSubmatch(s.name, -1) {
		if name := m[1] + m[2]; name != "op" && v.names[name] == 0 || v.triton {
			return nil, fmt.Errorf("%s in the kernel's name means nothing here", m[0])
		}
	}
	allowed, form := v.formOf(kind)
	if list, ok := strings.CutPrefix(strings.TrimSpace(text), "("); ok {
		if list, text = cutOutside(list, ")", "()"); text == "" {
			return nil, form
		}
		args, err := v.parseArgs(list)
		if err != nil {
			return nil, err
		}
		s.args, text = args, text[1:]
	}
	list, err := parser.ParseExpr("clauses(" + clauseGap.ReplaceAllString(text, "), $1") + ")")
	head, given := callOf(list)
	if err != nil || head != "clauses" || s.name == "" || s.args == nil && (kind != Kernel || v.triton) {
		return nil, form
	}
	for _, clause := range given {
		name, args := callOf(clause)
		if len(args) == 0 || len(args) > clauseSizes[name] || s.clauses[name] != nil || !strings.Contains(allowed, name) {
			return nil, form
		}
		if err := v.check(1, args...); err != nil {
			return nil, err
		}
		s.clauses[name] = args
	}
	if kind == Kernel && (s.clauses["grid"] == nil || s.clauses["block"] == nil && !v.triton) {
		return nil, form
	}
	return s, nil
}

// formOf returns the clauses that a line may have, and the error for one that is malformed.
func (v *Variant) formOf(kind Kind) (clauses string, form error) {
	switch {
	case kind != Kernel:
		return "when", fmt.Errorf("a %s is FUNCTION(ARG, …), then optionally when(condition)", kind)
	case v.triton:
		return "grid when", errors.New("a launch is KERNEL(ARG, …) and grid(x, y, z), then optionally when(condition); Triton sets the rest, from num_warps and num_ctas")
	}
	return "grid block cluster shared when",
		errors.New("a launch is KERNEL or KERNEL(ARG, …), then grid(x, y, z) and block(x, y, z), then optionally shared(bytes), cluster(x, y, z) and when(condition)")
}

// cxxTypes are what {type(x)} stands for among a template's arguments.
var cxxTypes = map[kernels.DType]string{
	kernels.F32: "float", kernels.F16: "__half", kernels.BF16: "__nv_bfloat16", kernels.I32: "int", kernels.I8: "signed char",
	kernels.E4M3: "__nv_fp8_e4m3", kernels.E5M2: "__nv_fp8_e5m2", kernels.FP8: "__nv_fp8_e4m3",
	kernels.MXFP4: "unsigned char", kernels.NVFP4: "unsigned char", kernels.E8M0: "unsigned char", 0: "void",
}

// expand fills in the placeholders of a site's name, and the tunables among a template's arguments.
func (s *scope) expand(name string) string {
	fill := func(text string, typeName func(kernels.DType) string) string {
		return placeholder.ReplaceAllStringFunc(text, func(whole string) string {
			switch m := placeholder.FindStringSubmatch(whole); {
			case m[1] != "":
				return typeName(s.tensor(m[1]).Type)
			case m[2] == "op":
				return strings.ReplaceAll(s.op.Def.Name, "+", "_")
			default:
				return strconv.Itoa(s.value(m[2]))
			}
		})
	}
	head, arguments, isTemplate := strings.Cut(name, "<")
	if head = fill(head, kernels.DType.String); !isTemplate {
		return head
	}
	return head + "<" + withSetting(fill(arguments, func(t kernels.DType) string { return cxxTypes[t] }), s.setting)
}

func withSetting(text string, setting kernels.Setting) string {
	return identifier.ReplaceAllStringFunc(text, func(word string) string {
		if v, ok := setting[word]; ok {
			return strconv.Itoa(v)
		}
		return word
	})
}

// Fixed returns the lines whose names have no placeholders, with only the text of their arguments.
func (v *Variant) Fixed(setting kernels.Setting) (fixed []Launch) {
	for _, s := range v.sites() {
		if placeholder.MatchString(s.name) {
			continue
		}
		l := Launch{Kind: s.kind, Kernel: (&scope{setting: setting}).expand(s.name)}
		if s.args != nil {
			l.Args = []Arg{}
		}
		for _, a := range s.args {
			l.Args = append(l.Args, a.Arg)
		}
		fixed = append(fixed, l)
	}
	return fixed
}
