package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Annotations of flags.
const (
	aliasesKey = "aliases"
	tierKey    = "tier"
	wholeKey   = "whole" // no prefix selects it
)

// When a prefix fits several flags, those of the first tier count. So no flag
// of ours, and no rare one of SGLang's, makes --batch or --tp ambiguous.
const (
	tierUsual = "0" // the usual flags of SGLang
	tierOurs  = "1"
	tierRare  = "2"
	tierLast  = "3" // ours that would take a prefix from another flag
)

func annotate(f *pflag.Flag, key string, values ...string) {
	if f.Annotations == nil {
		f.Annotations = map[string][]string{}
	}
	f.Annotations[key] = values
}

// usual gives the first tier to each flag that has none yet.
func usual(flags *pflag.FlagSet) {
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Annotations[tierKey] == nil {
			annotate(f, tierKey, tierUsual)
		}
	})
}

// last gives the named flags the last tier.
func last(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		annotate(flags.Lookup(name), tierKey, tierLast)
	}
}

func tierOf(f *pflag.Flag) string {
	if tier := f.Annotations[tierKey]; tier != nil {
		return tier[0]
	}
	return tierOurs
}

// A listValue takes all the words up to the next flag, joined by spaces.
type listValue interface{ allowsNone() bool }

// A wordsValue is a listValue that is set once for each word, so that words may hold spaces.
type wordsValue interface{ takesWords() }

var negativeNumber = regexp.MustCompile(`^-\.?\d`)

func isValue(word string) bool {
	name, _, _ := strings.Cut(word, "=")
	return !strings.HasPrefix(word, "-") || word == "-" || negativeNumber.MatchString(word) || strings.Contains(name, " ")
}

// rewrite turns arguments as Python's argparse reads them into --name=value words
// for pflag, and those that belong to no flag, which are all that follow "--" too.
func rewrite(flags *pflag.FlagSet, args []string) (out, positional []string, err error) {
	for len(args) > 0 {
		word := args[0]
		args = args[1:]
		switch {
		case word == "-h":
			word = "--help"
		case word == "--":
			return out, append(positional, args...), nil
		case isValue(word):
			positional = append(positional, word)
			continue
		case !strings.HasPrefix(word, "--"):
			return nil, nil, fmt.Errorf("unknown flag %s", word)
		}
		name, value, attached := strings.Cut(word[2:], "=")
		f, err := resolve(flags, strings.ReplaceAll(name, "_", "-"))
		if err != nil {
			return nil, nil, err
		}
		values := []string{value}
		list, isList := f.Value.(listValue)
		switch {
		case attached:
		case f.NoOptDefVal != "":
			values[0] = f.NoOptDefVal
		default:
			n := 0
			for n < len(args) && isValue(args[n]) && (isList || n == 0) {
				n++
			}
			if n == 0 && (!isList || !list.allowsNone()) {
				return nil, nil, fmt.Errorf("--%s needs a value", f.Name)
			}
			values, args = args[:n], args[n:]
		}
		if _, ok := f.Value.(wordsValue); !ok {
			values = []string{strings.Join(values, " ")}
		}
		for _, value := range values {
			out = append(out, "--"+f.Name+"="+value)
		}
	}
	return out, positional, nil
}

// resolve returns the flag that has a name, or else the only one that starts with it.
func resolve(flags *pflag.FlagSet, name string) (*pflag.Flag, error) {
	var exact *pflag.Flag
	var matches []*pflag.Flag
	flags.VisitAll(func(f *pflag.Flag) {
		names := append([]string{f.Name}, f.Annotations[aliasesKey]...)
		if slices.Contains(names, name) {
			exact = f
		}
		if f.Annotations[wholeKey] == nil && slices.ContainsFunc(names, func(n string) bool { return strings.HasPrefix(n, name) }) {
			matches = append(matches, f)
		}
	})
	if exact != nil {
		return exact, nil
	}
	if len(matches) == 0 {
		return nil, fmt.Errorf("unknown flag --%s", name)
	}
	first := slices.MinFunc(matches, func(a, b *pflag.Flag) int { return strings.Compare(tierOf(a), tierOf(b)) })
	var rivals []string
	for _, f := range matches {
		if tierOf(f) == tierOf(first) {
			rivals = append(rivals, "--"+f.Name)
		}
	}
	if len(rivals) > 1 {
		return nil, fmt.Errorf("--%s is ambiguous: it could be %s", name, strings.Join(rivals, ", "))
	}
	return first, nil
}
