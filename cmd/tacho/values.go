package main

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"tacho/internal/environ"
	"tacho/kernels"
)

// A value is a flag whose text is checked as it is parsed.
type value[T any] struct {
	to    *T
	kind  string
	parse func(string) (T, error)
}

func (v value[T]) Type() string { return v.kind }

func (v value[T]) String() string { return strings.Trim(fmt.Sprint(*v.to), "[]") }

func (v value[T]) Set(text string) (err error) {
	*v.to, err = v.parse(text)
	return err
}

func intIn(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("it must be a whole number from %d to %d", least, most)
		}
		return n, nil
	}
}

func atLeast(to *int, least int) value[int] {
	return value[int]{to, "int", intIn(least, math.MaxInt32)}
}

func number(to *float64, want string, ok func(float64) bool) value[float64] {
	return value[float64]{to, "float", func(text string) (float64, error) {
		v, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsInf(v, 0) || !ok(v) {
			return 0, errors.New("it must be a number " + want)
		}
		return v, nil
	}}
}

func fraction(to *float64) value[float64] {
	return number(to, "above 0 and at most 1", func(v float64) bool { return v > 0 && v <= 1 })
}

// A oneOf is a value that takes only some words.
type oneOf[T any] struct {
	value[T]
	all []string
}

func (v oneOf[T]) words() []string { return v.all }

func choice(to *string, choices ...string) oneOf[string] {
	return oneOf[string]{value[string]{to, "string", func(text string) (string, error) {
		if !slices.Contains(choices, text) {
			return "", fmt.Errorf("tacho has only %s", strings.Join(choices, ", "))
		}
		return text, nil
	}}, choices}
}

// A choiceList is one or more of some words.
type choiceList struct{ oneOf[[]string] }

func (choiceList) allowsNone() bool { return false }

func choices(to *[]string, words ...string) choiceList {
	return choiceList{oneOf[[]string]{value[[]string]{to, "string...", func(text string) ([]string, error) {
		given := strings.Split(text, " ")
		for _, word := range given {
			if _, err := choice(nil, words...).parse(word); err != nil {
				return nil, err
			}
		}
		return given, nil
	}}, words}}
}

// path expands a leading ~, which a shell leaves alone after = or in quotes.
func path(to *string) value[string] {
	return value[string]{to, "path", func(text string) (string, error) {
		if text = environ.ExpandHome(text); text == "~" || strings.HasPrefix(text, "~/") {
			return "", errors.New("HOME is not set, so ~ names no folder; write the whole path")
		}
		return text, nil
	}}
}

// sizeList is a list of positive numbers.
type sizeList struct{ value[[]int] }

func (sizeList) allowsNone() bool { return false }

func sizes(to *[]int, most int) sizeList {
	return sizeList{value[[]int]{to, "int...", func(text string) (all []int, err error) {
		for word := range strings.SplitSeq(text, " ") {
			n, err := intIn(1, most)(word)
			if err != nil {
				return nil, err
			}
			all = append(all, n)
		}
		return all, nil
	}}}
}

// forcedKernels gathers OP=VARIANT pairs. A later pair replaces an earlier one for the same op.
type forcedKernels map[string]string

func (forcedKernels) allowsNone() bool { return false }

func (forcedKernels) Type() string { return "OP=VARIANT..." }

func (k forcedKernels) String() string {
	var pairs []string
	for _, op := range slices.Sorted(maps.Keys(k)) {
		pairs = append(pairs, op+"="+k[op])
	}
	return strings.Join(pairs, " ")
}

// opNames returns those that a variant can be forced on.
func opNames() []string {
	ops := []string{kernels.AllOps}
	for _, d := range kernels.Defs() {
		ops = append(ops, d.Name)
	}
	return ops
}

func (k forcedKernels) Set(text string) error {
	ops := opNames()
	for pair := range strings.SplitSeq(text, " ") {
		op, variant, _ := strings.Cut(pair, "=")
		if !slices.Contains(ops, op) || variant == "" {
			return fmt.Errorf("it must be OP=VARIANT, with one of the ops %s", strings.Join(ops, ", "))
		}
		k[op] = variant
	}
	return nil
}
