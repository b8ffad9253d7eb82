package main

import (
	"strings"
	"syscall"
	"testing"
)

func TestSizesThatWouldNeverEndAreRefused(t *testing.T) {
	t.Parallel()
	u := newUser(t, "llama")
	const long = " --context-length 2147483647 --output-len 1000000000"
	many, large := strings.Repeat(" 1", 300), strings.Repeat(" 1048576", 33)
	for line, want := range map[string]string{
		"ab --rounds 2147483647":                   "to 1048576",
		"bench --repeat 2147483647":                "to 1048576",
		"op bench --repeat 2147483647":             "to 1048576",
		"check" + long:                             "to 65536",
		"dump" + long:                              "to 65536",
		"bench --correct --log-level error" + long: "--output-len is 65536",
		"bench --batch" + many + " --input" + many: "90000 cases",
		"op list --batch" + many + " --inp" + many: "90000 cases",
		"ab --batch" + large:                       "33554432 sequences",
		"bench-server --port 0 --batch" + large:    "33554432 sequences",
	} {
		u.refuses(2, line+" --model-path m", want)
	}
	if requestRate(new(float64)).Set("1e-300") == nil {
		t.Error("a rate of 1e-300 is taken")
	}
}

func TestAKernelFileThatWouldNeverEndIsRefused(t *testing.T) {
	t.Parallel()
	u := newUser(t, "llama")
	must(t, syscall.Mkfifo(u.path("pipe.c"), 0o666))
	for _, line := range []string{"ab --watch --b", "bench --kernel-file", "check --kernel-file"} {
		u.refuses(1, line+" pipe.c --model-path m", "pipe.c is not a regular file")
	}
}
