package template

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

const (
	quoted = `'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"`
	code   = `(?:` + quoted + `|.)*?`
)

var (
	// An unclosed tag runs to the end, so that no text is searched twice.
	tagPattern = regexp.MustCompile(`(?s)\{#.*?(?:#\}|$)|\{\{` + code + `(?:\}\}|$)|\{%` + code + `(?:%\}|$)`)
	tagParts   = regexp.MustCompile(`(?s)^(..-?)(.*?)(-?)(?:[}%#]\})?$`)
	// Like package jinja, this skips any other character, such as a no-break space.
	wordPattern = regexp.MustCompile(`(?s)` + quoted + `|\d+\.\d+(?:[eE][-+]?\d*)?|\w+|\*\*|//|[=!<>]=|[-+*/%<>=,.:|~()[\]{}]`)
	// Package jinja would end a statement's name at a digit.
	numbered = regexp.MustCompile(`^\W*[a-z]+\d`)
)

// split returns the tags of source and the texts around them, of which there is one more.
func split(source string) (texts, tags []string) {
	done := 0
	for _, at := range tagPattern.FindAllStringIndex(source, -1) {
		texts, tags = append(texts, source[done:at[0]]), append(tags, source[at[0]:at[1]])
		done = at[1]
	}
	return append(texts, source[done:]), tags
}

// separateTags puts a space before each tag that follows no text, and a minus
// in the tag to remove it again.
//
// Package jinja trims the nearest text even across other tags, so it would
// lose the newline of "{% if a %}{{ b }}\n". Now the nearest text is the space.
func separateTags(source string) string {
	var out strings.Builder
	texts, tags := split(source)
	for i, tag := range tags {
		text := texts[i]
		if text == "" {
			text, tag = " ", tag[:2]+"-"+strings.TrimPrefix(tag[2:], "-")
		}
		out.WriteString(text + tag)
	}
	return out.String() + texts[len(tags)]
}

// meterTags makes every tag report its values, and the length of the text that follows it.
func meterTags(source string) (string, error) {
	var out strings.Builder
	texts, tags := split(source)
	out.WriteString(texts[0])
	raw, unreported := false, 0
	for i, tag := range tags {
		parts, text := tagParts.FindStringSubmatch(tag), texts[i+1]
		open, body, trim := parts[1], parts[2], parts[3]
		words := bracketIndices(wordPattern.FindAllString(body, -1))
		if open[1] == '%' && numbered.MatchString(body) {
			return "", fmt.Errorf("the tag %.60q is no known statement", tag)
		}
		if open[1] == '%' && len(words) > 0 && (words[0] == "raw" || words[0] == "endraw") {
			raw = words[0] == "raw"
		}
		if unreported += lengthAfter(i, tags, texts); raw {
			out.WriteString(tag + text)
			unreported += len(tag)
			continue
		}
		switch stray := strings.TrimSpace(wordPattern.ReplaceAllString(body, "")); {
		case open[1] == '#':
			fmt.Fprintf(&out, "%s%s #}{%% set _passed = _pass(%d) %s%%}", open, body, unreported, trim)
		case stray != "": // which Python refuses, and package jinja would skip or misread
			return "", fmt.Errorf("the tag %.60q has an unexpected %.1q", tag, stray)
		case nesting(words) > maxNesting:
			return "", fmt.Errorf("its brackets nest deeper than the limit of %d", maxNesting)
		case open[1] == '%':
			fmt.Fprintf(&out, "%s %s %%}{%% set _passed = _pass(%d) %s%%}", open, meterStatement(words), unreported, trim)
		default:
			fmt.Fprintf(&out, "%s (%s)|_write(%d) %s}}", open, cmp.Or(meterExpression(words), "none"), unreported, trim)
		}
		out.WriteString(text)
		unreported = 0
	}
	return out.String(), nil
}

// bracketIndices turns a.0 into a[0], as Python reads it. Package jinja would take it for an undefined attribute.
func bracketIndices(words []string) (out []string) {
	for i, word := range words {
		if i > 0 && words[i-1] == "." && strings.Trim(word, "0123456789") == "" {
			out = append(out[:len(out)-1], "[", word, "]")
		} else {
			out = append(out, word)
		}
	}
	return out
}

// lengthAfter returns how much of the text after tag i the minuses leave.
func lengthAfter(i int, tags, texts []string) int {
	const blanks = " \t\n"
	text := texts[i+1]
	if strings.HasSuffix(tags[i][:len(tags[i])-2], "-") {
		text = strings.TrimLeft(text, blanks)
	}
	if i+1 < len(tags) && strings.HasPrefix(tags[i+1][2:], "-") {
		text = strings.TrimRight(text, blanks)
	}
	return len(text)
}

// nesting returns the depth of the deepest bracket.
func nesting(words []string) (deepest int) {
	depth := 0
	for _, word := range words {
		if isOpening(word) {
			depth++
		} else if isClosing(word) {
			depth--
		}
		deepest = max(deepest, depth)
	}
	return deepest
}
