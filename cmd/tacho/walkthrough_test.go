package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// Each block of commands must succeed, or fail where it says "!", and print the text that follows it.
func TestTheWalkThrough(t *testing.T) {
	page, err := os.ReadFile("../../docs/workbench.md")
	must(t, err)
	self, err := os.Executable()
	must(t, err)
	u := newUser(t, "llama")
	must(t, os.Symlink(self, u.path("tacho")))
	u.env = append(u.env, "TACHO_TEST_AS_MAIN=1", "M=m", "SGLANG_TORCH_PROFILER_DIR=.", "PATH="+u.dir+":"+os.Getenv("PATH"))

	printed, ran := "", 0
	for _, block := range regexp.MustCompile("(?s)```(sh|text)\n(.*?)\n```").FindAllStringSubmatch(string(page), -1) {
		if block[1] == "text" {
			if want := strings.ReplaceAll(regexp.QuoteMeta(block[2]), "…", ".*"); !regexp.MustCompile(want).MatchString(printed) {
				t.Errorf("no %q in\n%s", block[2], printed)
			}
			continue
		}
		printed = ""
		for line := range strings.Lines(block[2]) {
			before, _ := os.ReadFile(u.path("mine.c"))
			cmd := exec.CommandContext(t.Context(), "sh", "-c", line)
			cmd.Dir, cmd.Env = u.dir, u.env
			out, err := cmd.CombinedOutput()
			if err != nil || strings.HasPrefix(line, "!") && !strings.Contains(string(out), "\nFAIL") {
				t.Fatalf("%s: %v\n%s", line, err, out)
			}
			if strings.HasPrefix(line, "sed") && u.read("mine.c") == string(before) {
				t.Fatalf("%s changes nothing", line)
			}
			printed, ran = printed+string(out), ran+1
		}
	}
	if !strings.Contains(u.read("report.html"), "attn_decode") || ran < 10 {
		t.Errorf("%d commands ran, and the report lacks the ops", ran)
	}
}
