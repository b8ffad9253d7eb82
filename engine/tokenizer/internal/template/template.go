package tokenizer

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/ardanlabs/jinja"
)

// This file closes the gaps between package jinja and Python's Jinja.

const (
	jinjaCode     = `(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^'"])*?`
	maxMacroDepth = 200
)

var (
	jinjaTag    = regexp.MustCompile(`(?s)\{#.*?#\}|\{\{` + jinjaCode + `\}\}|\{%` + jinjaCode + `%\}`)
	macroTag    = regexp.MustCompile(`(?s)^(\{%-?\s*macro\s.*?)(-?%\})$`)
	endMacroTag = regexp.MustCompile(`^(\{%-?)(\s*endmacro\s*-?%\})$`)
)

func compileJinja(source string) (_ *jinja.Template, err error) {
	defer recoverAs(&err)
	// Python reads every line ending as \n, and drops a final one.
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	source = strings.TrimSuffix(source, "\n")
	return jinja.Compile(separateTags(trackMacros(source)))
}

// separateTags puts a space before each tag that follows no text, and a minus
// in the tag to remove it again.
//
// Package jinja trims the nearest text even across other tags, so it would
// lose the newline of "{% if a %}{{ b }}\n". Now the nearest text is the space.
func separateTags(source string) string {
	var out strings.Builder
	done := 0
	for _, at := range jinjaTag.FindAllStringIndex(source, -1) {
		text, tag := source[done:at[0]], source[at[0]:at[1]]
		if text == "" {
			text, tag = " ", tag[:2]+"-"+strings.TrimPrefix(tag[2:], "-")
		}
		out.WriteString(text + tag)
		done = at[1]
	}
	return out.String() + source[done:]
}

// trackMacros makes each macro report its entry and exit. Endless recursion
// would otherwise overflow the stack, which no Go program survives.
func trackMacros(source string) string {
	return jinjaTag.ReplaceAllStringFunc(source, func(tag string) string {
		tag = macroTag.ReplaceAllString(tag, "${1}%}{% set _nested = _nest(1) ${2}")
		return endMacroTag.ReplaceAllString(tag, "${1} set _nested = _nest(-1) %}{%${2}")
	})
}

// renderJinja renders template with vars, to which it adds its own.
func renderJinja(template *jinja.Template, vars map[string]jinja.Value) (_ string, err error) {
	defer recoverAs(&err)
	var depth int64
	vars["_nest"] = jinja.NewCallable("_nest", func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		if depth += args[0].AsInt(); depth > maxMacroDepth {
			return jinja.None(), fmt.Errorf("macros nest more than %d deep", maxMacroDepth)
		}
		return jinja.NewString(""), nil
	})
	return template.RenderValues(vars)
}

// recoverAs turns a panic into an error. Package jinja panics on some faulty
// templates.
func recoverAs(err *error) {
	if v := recover(); v != nil {
		*err = fmt.Errorf("%v", v)
	}
}
