// Package template renders Jinja as Python does, within limits on time and memory.
//
// Package jinja does the work, but can be neither stopped nor watched. So each
// template is rewritten to report to a meter, which fails the rendering that
// goes too far. The meter counts, and reads no clock: a template that passes
// once always does. It catches faulty templates, and is no sandbox.
//
// A Template is safe for concurrent use.
package template

import (
	"fmt"
	"maps"
	"strings"

	"github.com/ardanlabs/jinja"
)

const maxSourceBytes = 256 << 10 // the longest real ones have 25 KB

// A Template is compiled, and ready to render.
type Template struct{ metered *jinja.Template }

// Compile checks and compiles source.
func Compile(source string) (_ *Template, err error) {
	defer recoverAs(&err)
	if len(source) > maxSourceBytes {
		return nil, fmt.Errorf("it is longer than the limit of %d KiB", maxSourceBytes>>10)
	}
	// Python reads every line ending as \n, and drops a final one.
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	source = strings.TrimSuffix(source, "\n")

	rewritten, err := meterTags(source)
	if err != nil {
		return nil, err
	}
	// Errors are to speak of the lines that the author wrote.
	if _, err := jinja.Compile(separateTags(source)); err != nil {
		return nil, err
	}
	metered, err := jinja.Compile(separateTags(rewritten))
	return &Template{metered}, err
}

// Render returns the text of t for the variables.
func (t *Template) Render(vars map[string]jinja.Value) (string, error) {
	return t.render(vars, newMeter(vars))
}

func (t *Template) render(vars map[string]jinja.Value, m *meter) (_ string, err error) {
	defer recoverAs(&err)
	all := m.hooks()
	maps.Copy(all, vars) // one with a hook's name is not callable, and fails the rendering
	return t.metered.RenderValues(all)
}

// recoverAs turns a panic into an error. Package jinja panics on some faulty
// templates, and the meter does since package jinja drops some errors.
func recoverAs(err *error) {
	if v := recover(); v != nil {
		*err = fmt.Errorf("%v", v)
	}
}
