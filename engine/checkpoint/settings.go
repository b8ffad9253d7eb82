package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"tacho/internal/pyjson"
)

// maxSize bounds every size in a config, so that products of sizes cannot overflow.
const maxSize = 1 << 24

// settings is a JSON object of config.json. Its getters take the default that
// transformers has for a key that is absent or null. Their first error sticks.
type settings struct {
	values map[string]any
	read   map[string]bool
	err    *error
}

func newSettings(values map[string]any) settings {
	return settings{values, map[string]bool{}, new(error)}
}

func parseObject(text []byte) (map[string]any, error) {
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

func (s settings) fail(format string, args ...any) {
	if *s.err == nil {
		*s.err = fmt.Errorf(format, args...)
	}
}

func (s settings) reject(key, want string) {
	found, _ := json.Marshal(s.values[key]) // it was parsed from JSON
	s.fail("%s is %.80s, but must be %s", key, found, want)
}

func (s settings) has(key string) bool {
	s.read[key] = true
	return s.values[key] != nil
}

// null reports whether key is there and null, which sometimes differs from its absence.
func (s settings) null(key string) bool {
	_, present := s.values[key]
	return present && !s.has(key)
}

func get[T any](s settings, key string, fallback T, want string) T {
	if !s.has(key) {
		return fallback
	}
	v, ok := s.values[key].(T)
	if !ok {
		s.reject(key, want)
		return fallback
	}
	return v
}

func (s settings) flag(key string, fallback bool) bool { return get(s, key, fallback, "true or false") }

func (s settings) text(key, fallback string) string { return get(s, key, fallback, "a string") }

func (s settings) object(key string) settings {
	return settings{get[map[string]any](s, key, nil, "an object"), map[string]bool{}, s.err}
}

func (s settings) number(key string, fallback float64) float64 {
	v := get(s, key, fallback, "a number")
	if v < 0 || v > math.MaxFloat32 {
		s.reject(key, "a number that is not negative and fits float32")
		return fallback
	}
	return v
}

func (s settings) positive(key string, fallback float64) float64 {
	v := s.number(key, fallback)
	if v < math.SmallestNonzeroFloat32 {
		s.reject(key, "a positive number")
		return 1
	}
	return v
}

func (s settings) size(key string, fallback int) int {
	const want = "a whole number from 1 to 16777216"
	v := get(s, key, float64(fallback), want)
	if v < 1 || v > maxSize || v != math.Trunc(v) {
		s.reject(key, want)
		return 1
	}
	return int(v)
}

// list returns the elements of a list of T, or of a single T.
func list[T any](s settings, key, want string) (all []T) {
	if !s.has(key) {
		return nil
	}
	values, ok := s.values[key].([]any)
	if !ok {
		values = []any{s.values[key]}
	}
	for _, value := range values {
		v, ok := value.(T)
		if !ok {
			s.reject(key, want)
			return nil
		}
		all = append(all, v)
	}
	return all
}

func (s settings) tokens(key string) (ids []int32) {
	const want = "a token id or a list of them"
	for _, id := range list[float64](s, key, want) {
		if float64(int32(id)) != id {
			s.reject(key, want)
		}
		ids = append(ids, int32(id))
	}
	return ids
}
