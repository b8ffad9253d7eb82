package template

import (
	"fmt"
	"runtime"

	"github.com/ardanlabs/jinja"
)

const (
	// These two are for an empty chat, and grow with the variables.
	baseSteps = 3_000_000 // a step is a tag or an operand, and more for a large one
	baseBytes = 16 << 20  // of one value, and of all that is written or appended

	maxNesting = 100     // of brackets, and of lists and dictionaries
	maxFrames  = 4000    // of Go's stack, where a macro's call takes ten or so
	maxRange   = 100_000 // as in Python's sandbox

	elementBytes    = 32
	bytesPerStep    = 256
	elementsPerStep = 16
)

// A meter counts what one rendering costs, and panics with the reason when that is too much.
type meter struct {
	steps, maxSteps  int
	kept, maxBytes   int
	passes, elements int
	factors          []jinja.Value // left operands that wait for their right ones
}

func newMeter(vars map[string]jinja.Value) *meter {
	given := 0
	for _, v := range vars {
		given += (&meter{maxSteps: 1 << 62, maxBytes: 1 << 62}).weigh(v)
	}
	return &meter{maxSteps: baseSteps + given, maxBytes: baseBytes + 8*given}
}

// hooks returns the functions that a rewritten template calls.
func (m *meter) hooks() map[string]jinja.Value {
	hooks := map[string]jinja.Value{}
	// Each of these watches its arguments, and returns the first.
	for name, watch := range map[string]func(args []jinja.Value){
		"_weigh": func(args []jinja.Value) { m.weigh(args[0]) },
		"_write": func(args []jinja.Value) { m.pass(m.weigh(args[0]) + int(args[1].AsInt())) },
		"_pass":  func(args []jinja.Value) { m.pass(int(args[0].AsInt())) },
		"_left":  func(args []jinja.Value) { m.factors = append(m.factors, args[0]) },
		"_right": func(args []jinja.Value) { m.multiply(args[0]) },
	} {
		hooks[name] = jinja.NewCallable(name, func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
			watch(args)
			return args[0], nil
		})
	}
	hooks["_call"] = jinja.NewCallable("_call", m.call)
	hooks["_filter"] = jinja.NewCallable("_filter", func(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
		args[0], args[1] = args[1], args[0]
		return m.call(args, kwargs)
	})
	return hooks
}

func (m *meter) spend(steps int) {
	if m.steps += steps; m.steps > m.maxSteps {
		panic(fmt.Sprintf("it takes more than the limit of %d steps; look for a loop that is too long", m.maxSteps))
	}
}

func (m *meter) allow(bytes float64) {
	if bytes > float64(m.maxBytes) {
		panic(fmt.Sprintf("it builds more text than the limit of %d MiB", m.maxBytes>>20))
	}
}

// pass counts a tag, and the bytes that stay in memory because of it.
func (m *meter) pass(bytes int) {
	m.spend(1)
	m.kept += bytes
	m.allow(float64(m.kept))
	// Go cannot recover from a full stack. Looking is slow, so it is done seldom.
	if m.passes++; m.passes%256 == 0 && runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		panic("its macros nest too deeply; look for one that calls itself")
	}
}

// weigh counts an operand, and returns about its length as text.
func (m *meter) weigh(v jinja.Value) int {
	if m.spend(1); v.IsString() {
		m.spend(len(v.AsString()) / bytesPerStep)
	}
	return m.size(v, 0)
}

func (m *meter) size(v jinja.Value, depth int) (bytes int) {
	if depth > maxNesting {
		panic(fmt.Sprintf("one of its values holds itself, or nests deeper than the limit of %d", maxNesting))
	}
	if m.elements++; m.elements%elementsPerStep == 0 {
		m.spend(1)
	}
	add := func(more int) {
		bytes += more
		m.allow(float64(bytes))
	}
	switch {
	case v.IsString():
		add(len(v.AsString()))
	case v.IsList():
		for _, item := range v.AsList().Items {
			add(elementBytes + m.size(item, depth+1))
		}
	case v.IsDict():
		for _, key := range v.AsDict().Keys {
			add(elementBytes + len(key) + m.size(v.AsDict().Data[key], depth+1))
		}
	}
	return bytes
}

func (m *meter) multiply(right jinja.Value) {
	last := len(m.factors) - 1
	if left := m.factors[last]; left.IsString() {
		m.allow(length(left) * number(right))
	}
	m.factors = m.factors[:last]
}

// call calls its first argument with the others, if the result will fit.
func (m *meter) call(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
	if !args[0].IsCallable() {
		return jinja.None(), fmt.Errorf("%v is not callable", args[0])
	}
	f, c := args[0].AsCallable(), arguments{args[1:], kwargs}
	switch estimate := growth[f.Name]; {
	case estimate != nil:
		m.allow(estimate(c))
	case f.Name == "range" && rangeLength(c) > maxRange:
		return jinja.None(), fmt.Errorf("its range is longer than the limit of %d", maxRange)
	case f.Name == "list.append", f.Name == "list.insert":
		m.pass(m.weigh(jinja.NewList(c.positional)))
	}
	return f.Fn(c.positional, kwargs)
}
