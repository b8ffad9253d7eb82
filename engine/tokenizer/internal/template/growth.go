package template

import (
	"fmt"
	"math"
	"strings"

	"github.com/ardanlabs/jinja"
)

// growth has the filters whose result can dwarf their arguments. Each function
// returns about how many bytes it would add.
var growth = map[string]func(arguments) float64{
	"indent": func(a arguments) float64 {
		return float64(1+strings.Count(text(a.get(0, "")), "\n")) * number(a.get(1, "width"))
	},
	"join": func(a arguments) float64 { return length(a.get(0, "")) * length(a.get(1, "d")) },
	"list": func(a arguments) float64 { return length(a.get(0, "")) * elementBytes },
	"replace": func(a arguments) float64 {
		return float64(strings.Count(text(a.get(0, "")), text(a.get(1, "")))) * length(a.get(2, ""))
	},
	"tojson": func(a arguments) float64 { return (1 + length(a.get(0, ""))) * number(a.named["indent"]) },
}

func rangeLength(a arguments) float64 {
	span, step := number(a.get(0, "")), 1.0
	if len(a.positional) > 1 {
		span = number(a.positional[1]) - span
	}
	if len(a.positional) > 2 {
		step = math.Trunc(number(a.positional[2]))
	}
	return span / step
}

// arguments are those of a call. A filter's first is what it is applied to.
type arguments struct {
	positional []jinja.Value
	named      map[string]jinja.Value
}

// get returns an argument by its name or else its place. One that is absent is undefined.
func (a arguments) get(place int, name string) jinja.Value {
	v, ok := a.named[name]
	if !ok && place < len(a.positional) {
		return a.positional[place]
	}
	return v
}

func text(v jinja.Value) string {
	switch {
	case v.IsString():
		return v.AsString()
	case v.IsUndefined(), v.IsNone():
		return ""
	}
	return v.String()
}

func length(v jinja.Value) float64 {
	if v.IsList() {
		return float64(v.AsList().Len())
	}
	return float64(len(text(v)))
}

// number reads a string too, as package jinja does.
func number(v jinja.Value) (n float64) {
	_, _ = fmt.Sscan(text(v), &n) // what is no number counts as zero
	return n
}
