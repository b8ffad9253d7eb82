package checkpoint

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"tacho/engine/internal/settings"

	"github.com/dlclark/regexp2/v2"
)

// modules are the patterns by which a quantization names some of a model's modules.
type modules []func(name string) bool

func (all modules) have(name string) bool {
	return slices.ContainsFunc(all, func(matches func(string) bool) bool { return matches(name) })
}

func readModules(s settings.Object, keys ...string) (all modules) {
	for _, key := range keys {
		for _, pattern := range settings.List[string](s, key, "a list of modules") {
			if matches, err := compileModule(strings.Replace(pattern, ".language_model.", ".", 1)); err != nil {
				s.Fail("%s has %q, which tacho cannot read as a pattern: %v", key, pattern, err)
			} else {
				all = append(all, matches)
			}
		}
	}
	return all
}

// compileModule takes a regular expression of Python's after "re:", or else whole parts of a name, with * for anything.
func compileModule(pattern string) (func(string) bool, error) {
	if expr, ok := strings.CutPrefix(pattern, "re:"); ok {
		return compilePython(expr)
	}
	if pattern == "Linear" { // the class of them all
		return func(string) bool { return true }, nil
	}
	re, err := regexp.Compile(`(^|\.)` + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + `($|\.)`)
	start, _, _ := strings.Cut(pattern, "*") // hundreds of patterns may meet thousands of experts
	return func(name string) bool { return strings.Contains(name, start) && re.MatchString(name) }, err
}

// compilePython tries expr on a long name, so as to refuse one that backtracks without end.
func compilePython(expr string) (func(string) bool, error) {
	re, err := regexp2.Compile("^(?:"+expr+")", regexp2.None)
	if err != nil {
		return nil, err
	}
	re.MatchTimeout = 2 * time.Second
	if _, err := re.MatchString("model.layers.100.block_sparse_moe.experts.100.gate_up_proj"); err != nil {
		return nil, errors.New("it takes too long to match")
	}
	re.MatchTimeout = regexp2.DefaultMatchTimeout
	return func(name string) bool {
		found, _ := re.MatchString(name) // it fails only on a timeout, and has none
		return found
	}, nil
}
