package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// commas is a list whose values have commas between them. Given again, it grows.
func commas[T any](to *[]T, kind string, parse func(string) (T, error)) value[[]T] {
	return value[[]T]{to, kind + ",...", func(text string) ([]T, error) {
		all := *to
		for word := range strings.SplitSeq(text, ",") {
			v, err := parse(strings.TrimSpace(word))
			if err != nil {
				return nil, err
			}
			all = append(all, v)
		}
		return all, nil
	}}
}

// switches are a list that is true if it is bare.
type switches struct{ value[[]bool] }

func (switches) allowsNone() bool { return true }

func (s switches) Set(text string) error { return s.value.Set(cmp.Or(text, "true")) }

func truth(text string) (bool, error) {
	v, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("it must be true or false")
	}
	return v, nil
}

// modelNames are a list with commas, unless the whole text names a folder.
func modelNames(to *[]string) value[[]string] {
	list := commas(to, "path", modelName)
	return value[[]string]{to, list.kind, func(text string) ([]string, error) {
		name, _ := modelName(text) // the list says what is wrong with it
		if stat, err := os.Stat(name); err == nil && stat.IsDir() {
			return append(*to, name), nil
		}
		return list.parse(text)
	}}
}

func modelName(text string) (string, error) {
	if text == "" {
		return "", errors.New("a name in it is empty")
	}
	return path(nil).parse(text)
}

func deviceLists(text string) ([][]int, error) {
	var lists [][]int
	if json.Unmarshal([]byte(text), &lists) != nil || len(lists) == 0 || strings.Contains(text, "null") {
		return nil, errors.New("it must have a list of GPUs for each instance, such as [[0],[1,2]]")
	}
	for _, ids := range lists {
		if sorted := slices.Compact(slices.Sorted(slices.Values(ids))); len(ids) == 0 || sorted[0] < 0 || len(sorted) < len(ids) {
			return nil, fmt.Errorf("an instance has the GPUs %v, but needs at least one, each from 0 up and none twice", ids)
		}
	}
	return lists, nil
}
