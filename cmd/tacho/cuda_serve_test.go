//go:build cuda

package main

import (
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

func TestCUDAServesWhatTheCPUDoes(t *testing.T) {
	u := onSimulator(t, "llama", "TACHO_SIM_LOG=log")
	const flags = "--model m --dtype float32 --max-running-requests 2 --chunked-prefill-size 8 --allow-trace-dir traces --device "
	ids := func(s *daemon) string {
		reply := s.call(200, "/generate", `{"text": ["One", "the house by the river", "a"], "sampling_params": {"temperature": 0, "max_new_tokens": 5}}`)
		return strings.Join(regexp.MustCompile(`"output_ids":\[.+?\]`).FindAllString(reply.stdout, -1), " ")
	}
	want, s := ids(u.serve(flags+"cpu")), u.serve(flags+"cuda")
	plain := ids(s)
	s.call(200, "/start_profile", `{"output_dir": "traces", "activities": ["GPU", "CUDA_PROFILER"], "profile_by_stage": true, "num_steps": 1}`)
	if traced := ids(s); want == "" || plain != want || traced != want {
		t.Errorf("CUDA gives %s, and traced %s; want %s", plain, traced, want)
	}
	s.signal(syscall.SIGTERM)
	s.ends(0)
	traces, _ := filepath.Glob(u.path("traces/*.trace.json.gz"))
	if log := u.read("log"); len(traces) != 2 || strings.Count(log, "profiler start") != 2 || strings.Count(log, "profiler stop") != 2 {
		t.Errorf("want a trace and a pair of brackets for each stage; got %v, and %d starts", traces, strings.Count(log, "profiler start"))
	}
}
