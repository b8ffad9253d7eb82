// Package settings reads the JSON objects of a model's files as transformers does.
package settings

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"

	"tacho/internal/pyjson"
)

// MaxSize bounds every size in a config, so that products of sizes cannot overflow.
const MaxSize = 1 << 24

// An Object is one of config.json, or of a file like it. Its getters take the default that
// transformers has for a key that is absent or null. Their first error sticks.
type Object struct {
	Values map[string]any
	read   map[string]bool
	err    *error
}

// New returns an Object of which nothing has been read.
func New(values map[string]any) Object {
	return Object{values, map[string]bool{}, new(error)}
}

// Parse returns the values of a JSON object. Its error completes a sentence about the text.
func Parse(text []byte) (map[string]any, error) {
	var value any
	if err := pyjson.Unmarshal(text, &value); err != nil {
		return nil, err
	}
	object, ok := value.(map[string]any)
	if !ok {
		return nil, errors.New("is not a JSON object")
	}
	return object, nil
}

// Fail notes an error, unless there is one already.
func (s Object) Fail(format string, args ...any) {
	if *s.err == nil {
		*s.err = fmt.Errorf(format, args...)
	}
}

// Reject fails on the value of a key.
func (s Object) Reject(key, want string) {
	found, _ := json.Marshal(s.Values[key]) // it was parsed from JSON
	s.Fail("%s is %.80s, but must be %s", key, found, want)
}

// Has reports whether key has a value, and counts it as read.
func (s Object) Has(key string) bool {
	s.read[key] = true
	return s.Values[key] != nil
}

// Null reports whether key is there and null, which sometimes differs from its absence.
func (s Object) Null(key string) bool {
	_, present := s.Values[key]
	return present && !s.Has(key)
}

func get[T any](s Object, key string, fallback T, want string) T {
	if !s.Has(key) {
		return fallback
	}
	v, ok := s.Values[key].(T)
	if !ok {
		s.Reject(key, want)
		return fallback
	}
	return v
}

// Flag returns a boolean.
func (s Object) Flag(key string, fallback bool) bool { return get(s, key, fallback, "true or false") }

// Text returns a string.
func (s Object) Text(key, fallback string) string { return get(s, key, fallback, "a string") }

// Object returns a nested one, which shares the error.
func (s Object) Object(key string) Object {
	return s.Nested(get[map[string]any](s, key, nil, "an object"))
}

// Nested returns an Object of other values, which shares the error.
func (s Object) Nested(values map[string]any) Object { return Object{values, map[string]bool{}, s.err} }

// Number returns one that is not negative, and fits float32.
func (s Object) Number(key string, fallback float64) float64 {
	v := get(s, key, fallback, "a number")
	if v < 0 || v > math.MaxFloat32 {
		s.Reject(key, "a number that is not negative and fits float32")
		return fallback
	}
	return v
}

// Positive is like [Object.Number], but refuses zero.
func (s Object) Positive(key string, fallback float64) float64 {
	v := s.Number(key, fallback)
	if v < math.SmallestNonzeroFloat32 {
		s.Reject(key, "a positive number")
		return 1
	}
	return v
}

// Size returns a whole number from 1 to [MaxSize].
func (s Object) Size(key string, fallback int) int {
	const want = "a whole number from 1 to 16777216"
	v := get(s, key, float64(fallback), want)
	if v < 1 || v > MaxSize || v != math.Trunc(v) {
		s.Reject(key, want)
		return 1
	}
	return int(v)
}

// Count is like [Object.Size], but allows zero.
func (s Object) Count(key string, fallback int) int {
	if v, ok := s.Values[key].(float64); s.Has(key) && ok && v == 0 || !s.Has(key) && fallback == 0 {
		return 0
	}
	return s.Size(key, fallback)
}

// List returns the elements of a list of T, or of a single T.
func List[T any](s Object, key, want string) (all []T) {
	if !s.Has(key) {
		return nil
	}
	values, ok := s.Values[key].([]any)
	if !ok {
		values = []any{s.Values[key]}
	}
	for _, value := range values {
		v, ok := value.(T)
		if !ok {
			s.Reject(key, want)
			return nil
		}
		all = append(all, v)
	}
	return all
}

// Tokens returns a token id, or a list of them.
func (s Object) Tokens(key string) (ids []int32) {
	const want = "a token id or a list of them"
	for _, id := range List[float64](s, key, want) {
		if float64(int32(id)) != id {
			s.Reject(key, want)
		}
		ids = append(ids, int32(id))
	}
	return ids
}

// Err returns the first error.
func (s Object) Err() error { return *s.err }

// Pick returns the choice that a string names.
func Pick[T any](s Object, key, fallback string, choices map[string]T) T {
	v, ok := choices[s.Text(key, fallback)]
	if !ok {
		s.Reject(key, "one of "+strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
	}
	return v
}

// Unread returns those of the keys that nothing has asked for.
func (s Object) Unread(keys iter.Seq[string]) []string {
	return slices.DeleteFunc(slices.Sorted(keys), func(key string) bool { return s.read[key] })
}

// Empty reports whether key is absent, null or {}.
func (s Object) Empty(key string) bool {
	object, ok := s.Values[key].(map[string]any)
	return !s.Has(key) || ok && len(object) == 0
}
