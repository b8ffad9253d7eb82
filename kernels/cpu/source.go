package cpu

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	native "tacho/csrc/cpu"
	"tacho/kernels/internal/include"
)

// ownHeader matches those that are part of a variant, rather than of all variants' tools.
var ownHeader = regexp.MustCompile(`^(activation|compress|lanes|latent|latent_tile|linear|linear_ops|normed|routing|sampling|scalar|scaled|slices|state|tiles)\.h$`)

var tunedHeader = regexp.MustCompile(`#include "tuned\w*\.h"\n`)

func readSource(name string) string {
	text, _ := native.Sources.ReadFile(name)
	return string(text)
}

// Source implements [kernels.Extensible].
func (d *device) Source(op, variant string) (text, extension string, err error) {
	variants := native.Variants(op)
	at := slices.IndexFunc(variants, func(v native.Variant) bool { return v.Name == variant })
	if at < 0 {
		return "", "", fmt.Errorf("%s has no built-in variant %q on cpu; `tacho op list %[1]s` names them", op, variant)
	}
	v := variants[at]
	if text = readSource(v.File); v.File != v.Unit {
		// A tuned variant is a header, which the unit of an instruction set includes.
		comment, code, _ := strings.Cut(text, "#pragma once\n")
		_, unit, _ := strings.Cut(readSource(v.Unit), "\n")
		text = comment + tunedHeader.ReplaceAllLiteralString(unit, code+"\n")
	}
	return include.Expand(text, native.Sources, ownHeader.MatchString), ".c", nil
}
