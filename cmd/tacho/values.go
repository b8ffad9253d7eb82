package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"tacho/internal/environ"
)

// A value is a flag whose text is checked as it is parsed.
type value[T any] struct {
	to    *T
	kind  string
	parse func(string) (T, error)
}

func (v value[T]) Type() string { return v.kind }

func (v value[T]) String() string {
	if text, ok := any(*v.to).(string); ok {
		return text
	}
	return strings.Trim(fmt.Sprint(*v.to), "[]") // of a list
}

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

func between(to *int, least, most int) value[int] { return value[int]{to, "int", intIn(least, most)} }

func atLeast(to *int, least int) value[int] { return between(to, least, math.MaxInt32) }

func upTo(to *int, most int) value[int] { return between(to, 1, most) }

func seed(to *uint64) value[uint64] {
	return value[uint64]{to, "int", func(text string) (uint64, error) {
		n, err := intIn(0, math.MaxInt)(text)
		return uint64(n), err
	}}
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

func share(to *float64) value[float64] {
	return number(to, "from 0 to 1", func(v float64) bool { return v >= 0 && v <= 1 })
}

func positive(to *float64) value[float64] {
	return number(to, "above 0", func(v float64) bool { return v > 0 })
}

func notNegative(to *float64) value[float64] {
	return number(to, "from 0 up", func(v float64) bool { return v >= 0 })
}

// percentage takes 5 or 5%.
func percentage(to *float64) value[float64] {
	plain := number(to, "of percent, 0 or more", func(v float64) bool { return v >= 0 })
	return value[float64]{to, "percent", func(text string) (float64, error) { return plain.parse(strings.TrimSuffix(text, "%")) }}
}

func requestRate(to *float64) value[float64] {
	return value[float64]{to, "float", func(text string) (float64, error) {
		rate, err := strconv.ParseFloat(text, 64)
		switch {
		case err != nil || !(rate > 0):
			return 0, errors.New("it must be a number above 0, or inf")
		case rate < minRate:
			return 0, errors.New("the second request would never be sent; the least is one in a million seconds")
		}
		return rate, nil
	}}
}

// A secondsValue is a duration that is given in seconds.
type secondsValue struct{ to *time.Duration }

func (secondsValue) Type() string     { return "float" }
func (s secondsValue) String() string { return fmt.Sprint(s.to.Seconds()) }

func (s secondsValue) Set(text string) error {
	v, err := number(nil, "of seconds, from 0.001 to a million", func(v float64) bool { return v >= 1e-3 && v <= 1e6 }).parse(text)
	*s.to = time.Duration(v * float64(time.Second))
	return err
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

// path expands a leading ~, which a shell leaves alone after = or in quotes.
func path(to *string) value[string] {
	return value[string]{to, "path", func(text string) (string, error) {
		if text = environ.ExpandHome(text); text == "~" || strings.HasPrefix(text, "~/") {
			return "", errors.New("HOME is not set, so ~ names no folder; write the whole path")
		}
		return text, nil
	}}
}
