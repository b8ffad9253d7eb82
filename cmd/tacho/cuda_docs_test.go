//go:build cuda

package main

import (
	"strings"
	"testing"
)

func TestCUDARunsTheDocsCommands(t *testing.T) {
	t.Parallel()
	eachPage(t, func(t *testing.T, p page) {
		t.Parallel()
		r := newReader(onSimulator(t, "llama", "TACHO_SIM_DEVICES=2"))
		for _, b := range p.blocks() {
			if b.language == "sh" && (needsCUDA.MatchString(b.text) || strings.Contains(b.text, "make cuda")) {
				r.follow(b.text)
			}
		}
	})
}
