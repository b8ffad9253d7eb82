package decl

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"tacho/kernels"
)

// Expressions have Go's syntax and C's integers: a condition is 1 or 0.

func truth(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

var operators = map[token.Token]func(a, b int) int{
	token.ADD: func(a, b int) int { return a + b }, token.SUB: func(a, b int) int { return a - b },
	token.MUL: func(a, b int) int { return a * b }, token.QUO: func(a, b int) int { return a / b },
	token.REM: func(a, b int) int { return a % b },
	token.EQL: func(a, b int) int { return truth(a == b) }, token.NEQ: func(a, b int) int { return truth(a != b) },
	token.LSS: func(a, b int) int { return truth(a < b) }, token.LEQ: func(a, b int) int { return truth(a <= b) },
	token.GTR: func(a, b int) int { return truth(a > b) }, token.GEQ: func(a, b int) int { return truth(a >= b) },
	token.LAND: func(a, b int) int { return truth(a != 0 && b != 0) }, token.LOR: func(a, b int) int { return truth(a != 0 || b != 0) },
}

// arity has each function's number of arguments, or -1 for one or more.
var arity = map[string]int{"min": -1, "max": -1, "ceil": 2, "pow2": 1, "pick": 3, "has": 1, "bits": 1, "is": 2, "same": -1, "aligned": -1, "stride": 2, "in_place": 2}

// ourNames has the functions that Triton and others call differently.
var ourNames = map[string]string{"cdiv": "ceil(a, b)", "ceil_div": "ceil(a, b)", "next_power_of_2": "pow2(x)"}

// ofOperands are the functions that take operands.
var ofOperands = []string{"has", "bits", "is", "same", "aligned", "stride", "in_place"}

var errNesting = fmt.Errorf("an expression is nested past the limit of %d levels; name its parts with let", maxNesting)

// typeNamed returns the type of that name, or zero.
func typeNamed(name string) kernels.DType {
	for t := kernels.F32; t <= kernels.E8M0; t++ {
		if t.String() == name {
			return t
		}
	}
	return 0
}

func bitsOf(t kernels.DType) int {
	if t == kernels.MXFP4 || t == kernels.NVFP4 {
		return 4
	}
	return 8 * t.Size()
}

// nameOf returns the name that e is, or nothing if it is none.
func nameOf(e ast.Expr) string {
	if ident, ok := e.(*ast.Ident); ok {
		return ident.Name
	}
	return ""
}

// callOf returns the name and arguments of a call, or nothing if e is none.
func callOf(e ast.Expr) (string, []ast.Expr) {
	if call, ok := e.(*ast.CallExpr); ok {
		return nameOf(call.Fun), call.Args
	}
	return "", nil
}

func (v *Variant) parseExpr(text string) (ast.Expr, error) {
	e, err := parser.ParseExpr(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not an expression: %w", text, err)
	}
	return e, v.check(1, e)
}

// check makes sure that eval knows all that is in the expressions, which lie at that depth.
func (v *Variant) check(depth int, all ...ast.Expr) error {
	for _, e := range all {
		if depth > maxNesting {
			return errNesting
		}
		var known bool
		var inner []ast.Expr
		switch e := e.(type) {
		case *ast.BasicLit:
			_, err := strconv.Atoi(e.Value)
			known = err == nil
		case *ast.Ident:
			known = v.names[e.Name] != 0 || e.Name == "true" || e.Name == "false"
		case *ast.ParenExpr:
			known, inner = true, []ast.Expr{e.X}
		case *ast.UnaryExpr:
			known, inner = e.Op == token.NOT || e.Op == token.SUB, []ast.Expr{e.X}
		case *ast.BinaryExpr:
			known, inner = operators[e.Op] != nil, []ast.Expr{e.X, e.Y}
		case *ast.CallExpr:
			if ours := ourNames[strings.TrimPrefix(types.ExprString(e.Fun), "triton.")]; ours != "" {
				return fmt.Errorf("%s means nothing here; use %s", types.ExprString(e), ours)
			}
			name, args := callOf(e)
			known, inner = len(args) > 0 && (arity[name] < 0 || arity[name] == len(args)), args
			if known && name == "is" {
				known, inner = typeNamed(nameOf(args[1])) != 0, args[:1]
			}
			if known && name == "stride" {
				known = v.names[nameOf(args[0])] == operand
			}
		}
		if !known {
			return fmt.Errorf("%s means nothing here", types.ExprString(e))
		}
		if err := v.check(depth+1, inner...); err != nil {
			return err
		}
	}
	return nil
}

// A scope is what names mean for one op. A name that only another of the
// variant's ops has is zero, or an absent tensor.
type scope struct {
	op          kernels.Op
	target      Target
	setting     kernels.Setting
	lets        map[string]int
	unsupported string // the first reason
}

func (s *scope) value(name string) int {
	if i := slices.Index(s.op.Def.Attr, name); i >= 0 {
		return int(math.Ceil(s.op.Attr[i]))
	}
	for o, x := range s.op.Operands() {
		if i := slices.Index(o.Dims, name); i >= 0 && x.Present() {
			return x.Shape[i]
		}
	}
	switch name {
	case "sms":
		return s.target.SMs
	case "arch":
		return s.target.Arch
	case "true":
		return 1
	}
	if v, ok := s.setting[name]; ok {
		return v
	}
	return s.lets[name]
}

func (s *scope) tensor(name string) kernels.Tensor {
	for o, x := range s.op.Operands() {
		if o.Name == name {
			return x
		}
	}
	return kernels.Tensor{}
}

func (s *scope) require(holds bool, format string, args ...any) {
	if !holds && s.unsupported == "" {
		s.unsupported = fmt.Sprintf(format, args...)
	}
}

func (s *scope) eval(e ast.Expr) int {
	switch e := e.(type) {
	case *ast.BasicLit:
		n, _ := strconv.Atoi(e.Value)
		return n
	case *ast.Ident:
		return s.value(e.Name)
	case *ast.ParenExpr:
		return s.eval(e.X)
	case *ast.UnaryExpr:
		if e.Op == token.SUB {
			return -s.eval(e.X)
		}
		return truth(s.eval(e.X) == 0)
	case *ast.BinaryExpr:
		a := s.eval(e.X)
		switch {
		case e.Op == token.LAND && a == 0, e.Op == token.LOR && a != 0:
			return truth(a != 0)
		case e.Op == token.QUO, e.Op == token.REM:
			return operators[e.Op](a, s.divisor(e.Y))
		}
		return operators[e.Op](a, s.eval(e.Y))
	}
	return s.call(callOf(e))
}

func (s *scope) divisor(e ast.Expr) int {
	if n := s.eval(e); n != 0 {
		return n
	}
	s.require(false, "divides by %s, which is zero", types.ExprString(e))
	return 1
}

func (s *scope) call(name string, args []ast.Expr) int {
	present := make([]kernels.Tensor, 0, 8)
	for _, arg := range args {
		if x := s.tensor(nameOf(arg)); x.Present() {
			present = append(present, x)
		}
	}
	first := s.tensor(nameOf(args[0])).Type
	switch name {
	case "has":
		return truth(len(present) > 0 || s.eval(args[0]) != 0)
	case "bits":
		return bitsOf(first)
	case "is":
		return truth(first == typeNamed(nameOf(args[1])))
	case "same":
		return truth(!slices.ContainsFunc(present, func(x kernels.Tensor) bool { return x.Type != present[0].Type }))
	case "aligned":
		return truth(!slices.ContainsFunc(present, func(x kernels.Tensor) bool { return Alignment(x) < 16 }))
	case "in_place":
		return truth(len(present) == 2 && present[0].Coincides(present[1]))
	case "stride":
		x, i := s.tensor(nameOf(args[0])), s.eval(args[1])
		if !x.Present() {
			return 0
		}
		s.require(i >= 0 && i < x.Rank(), "asks for stride %d of %s, which has %d dimensions", i, nameOf(args[0]), x.Rank())
		return x.Stride[i&3]
	case "ceil":
		by := s.divisor(args[1])
		return (s.eval(args[0]) + by - 1) / by
	case "pow2":
		n := s.eval(args[0])
		s.require(n <= 1<<62, "asks for pow2 of %d, which is past 64 bits", n)
		return 1 << bits.Len(uint(max(n, 1)-1))
	case "pick":
		return s.eval(args[2-truth(s.eval(args[0]) != 0)])
	}
	values := make([]int, len(args))
	for i, arg := range args {
		values[i] = s.eval(arg)
	}
	if name == "min" {
		return slices.Min(values)
	}
	return slices.Max(values)
}

// Alignment returns the largest power of two, up to 256, that the address of each of x's rows is a multiple of.
func Alignment(x kernels.Tensor) int {
	bits := x.Addr | 256
	for _, stride := range x.Stride[:max(x.Rank()-1, 0)] {
		bits |= uint64((stride*bitsOf(x.Type) + 7) / 8)
	}
	return int(bits & -bits)
}
