package cpu

import (
	"regexp"
	"strings"

	"tacho/kernels"
)

// These match GCC's and Clang's assembly for x86-64, then for AArch64.
var (
	functionStart  = regexp.MustCompile(`(?m)^\s*\.type\s+([\w.]+),\s*[@%]function`)
	vectorRegister = regexp.MustCompile(`%[xyz]mm(\d+)|[ \t{][vq](\d+)\b`)
	stackStore     = regexp.MustCompile(`mov[au]p[sd]\s+%([xyz])mm\d+, (-?\d*\(%r[sb]p\))|movdq\w+\s+%([xyz])mm\d+, (-?\d*\(%r[sb]p\))|st[rp]\s+(q)\d+, (?:q\d+, )?(\[sp[^\]]*\])`)
)

var registerBytes = map[string]int{"x": 16, "y": 32, "z": 64, "q": 16}

// headerFunction matches those of tensor.h that are not inlined, and so are in every file.
var headerFunction = regexp.MustCompile(`^(from|to)_float8\b`)

// functions describes a file's own that use vector registers. Their spills are the
// bytes of stack that whole registers are stored to, local arrays included.
func functions(assembly string) (all []kernels.Kernel) {
	for _, at := range functionStart.FindAllStringSubmatchIndex(assembly, -1) {
		name := assembly[at[2]:at[3]]
		body, _, _ := strings.Cut(assembly[at[1]:], ".cfi_endproc")
		registers, slots := map[string]bool{}, map[string]int{}
		for _, m := range vectorRegister.FindAllStringSubmatch(body, -1) {
			registers[m[1]+m[2]] = true
		}
		framed := strings.Contains(body, "%rsp, %rbp") // else rbp is any pointer
		for _, m := range stackStore.FindAllStringSubmatch(body, -1) {
			width, slot := registerBytes[m[1]+m[3]+m[5]], m[2]+m[4]+m[6]
			if strings.HasPrefix(m[0], "stp") {
				width *= 2
			}
			if framed || !strings.Contains(slot, "rbp") {
				slots[slot] = max(slots[slot], width)
			}
		}
		k := kernels.Kernel{Name: name, Registers: len(registers)}
		for _, bytes := range slots {
			k.SpillBytes += bytes
		}
		if k.Registers > 0 && !headerFunction.MatchString(name) {
			all = append(all, k)
		}
	}
	return all
}
