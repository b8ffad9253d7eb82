package tokenizer

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A span is a range of bytes in a text.
type span struct{ start, end int }

// A pattern returns its matches in text, in order.
type pattern func(text string) []span

func newPattern(spec patternSpec) (pattern, error) {
	switch {
	case spec.Regex != nil:
		return regexPattern(*spec.Regex)
	case spec.String == nil:
		return nil, damaged("a pattern is neither a String nor a Regex")
	case *spec.String == "":
		return regexPattern("")
	}
	return literalPattern(*spec.String), nil
}

// literalPattern matches literal, which must not be empty.
func literalPattern(literal string) pattern {
	return func(text string) []span {
		var matches []span
		for end := 0; ; {
			i := strings.Index(text[end:], literal)
			if i < 0 {
				return matches
			}
			end += i + len(literal)
			matches = append(matches, span{end - len(literal), end})
		}
	}
}

// runePattern matches each rune that satisfies is.
func runePattern(is func(rune) bool) pattern {
	return func(text string) []span {
		var matches []span
		for i, r := range text {
			if is(r) {
				matches = append(matches, span{i, i + utf8.RuneLen(r)})
			}
		}
		return matches
	}
}

// regexPattern matches expr, which is written for the Oniguruma engine.
func regexPattern(expr string) (pattern, error) {
	const portable = "a pattern in the syntax that Oniguruma and .NET share"
	if syntax := foreignSyntax(expr); syntax != "" {
		return nil, unsupported("regular expression syntax", syntax, portable)
	}
	re, err := regexp2.Compile(expr, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, unsupported("regular expression", expr, portable)
	}
	if backtracksEndlessly(re, expr) {
		return nil, unsupported("regular expression", expr, "a pattern that does not take exponential time")
	}

	return func(text string) []span {
		n := utf8.RuneCountInString(text)
		runes, offsets := make([]rune, 0, n), make([]int, 0, n+1)
		for i, r := range text {
			runes = append(runes, standIn(r))
			offsets = append(offsets, i)
		}
		offsets = append(offsets, len(text))

		var matches []span
		// Matching fails only at a time or stack limit, and re has neither.
		_ = re.FindRunesMatches(runes, 0, func(m regexp2.MatchView) bool {
			i, n, _ := m.GroupRange(0)
			// Oniguruma skips an empty match that touches the one before.
			if n > 0 || len(matches) == 0 || matches[len(matches)-1].end < offsets[i] {
				matches = append(matches, span{offsets[i], offsets[i+n]})
			}
			return true
		})
		return matches
	}, nil
}

// regexParts matches escapes and character classes whole, so as to step over
// them, and captures what regexp2 would accept but read differently.
var regexParts = regexp.MustCompile(strings.Join([]string{
	`(\\[wWbBhH])`, // other sets of characters
	`(\[(?:\\.|[^\\\]])*?(?:\[|&&|\\[wWhH]))`, // the same in a class, and nested classes
	`(\{\d+,?\d*\}\+|\{,\d+\})`,               // other repetitions
	`(\(\?[ix]*m)`,                            // another flag
	`\\x\{\w+\}|\\.|\[(?:\\.|[^\\\]])*\]`,
}, "|"))

// foreignSyntax returns the first part of expr that would be misread, if any.
func foreignSyntax(expr string) string {
	for _, part := range regexParts.FindAllStringSubmatch(expr, -1) {
		if syntax := strings.Join(part[1:], ""); syntax != "" {
			return syntax
		}
	}
	return ""
}
