//go:build cuda

package cuda

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	sources "tacho/csrc/cuda"
	"tacho/kernels"
	"tacho/kernels/cuda/internal/decl"
	"tacho/kernels/internal/include"
)

// Source implements [kernels.Extensible]. The file holds the variant's headers
// but kernel.cuh, to be edited in one place, and only op's kernels, to compile sooner.
func (d *device) Source(op, variant string) (text, extension string, err error) {
	variants := d.variants[op]
	at := slices.IndexFunc(variants, func(v *decl.Variant) bool { return v.Name == variant })
	fused := slices.ContainsFunc(kernels.Defs(), func(d *kernels.Def) bool { return d.Name == op && d.Fused() })
	switch {
	case fused && (variant == kernels.Plain || variant == kernels.Unfused):
		return "", "", fmt.Errorf("variant %s of %s has no source, since it runs the op's parts; copy a variant of one of them", variant, op)
	case at < 0:
		return "", "", fmt.Errorf("%s has no built-in variant %q on cuda; `tacho op list %[1]s` names them", op, variant)
	case isLibrary(variants[at]):
		return "", "", fmt.Errorf("variant %s has no source, since it is NVIDIA's library; copy gemm instead", variant)
	}
	file, _ := sources.Sources.ReadFile(variants[at].File)
	text = include.Expand(string(file), sources.Sources, func(header string) bool { return header != "kernel.cuh" })
	return onlyKernelsOf(op, variants[at].Narrow(text, op)), ".cu", nil
}

// opList matches the macros of linear.cuh that define kernels for several ops.
var opList = regexp.MustCompile(`(?://.*\n)?#define (FOR_(?:OPS|PRODUCTS)_\w+)\(define\)((?:.*\\\n)*.*\n)`)

// opLine matches a macro's use that defines the kernels of one op.
var opLine = regexp.MustCompile(`(?m)^[A-Z_\d]+\((?:\w+, )?([a-z_]+), \w+Args\b.*\)\n`)

func onlyKernelsOf(op, text string) string {
	for _, line := range opLine.FindAllStringSubmatch(text, -1) {
		if line[1] != op {
			text = strings.Replace(text, line[0], "", 1)
		}
	}
	for _, list := range opList.FindAllStringSubmatch(text, -1) {
		use := ""
		if m := regexp.MustCompile(`\(define(, ` + op + `, \w+\))`).FindStringSubmatch(list[2]); m != nil {
			use = "FOR_16_BIT_TYPES(${1}" + m[1] + "\n"
		} else if m := regexp.MustCompile(`define(\(` + op + `, \w+\))`).FindStringSubmatch(list[2]); m != nil {
			use = "${1}" + m[1] + "\n"
		}
		text = regexp.MustCompile(list[1]+`\((\w+)\)\n`).ReplaceAllString(strings.Replace(text, list[0], "", 1), use)
	}
	return regexp.MustCompile(`\n{3,}`).ReplaceAllString(text, "\n\n")
}
