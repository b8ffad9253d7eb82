package main

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// runInto runs a command line with that standard output, and wants that exit status.
func (u *user) runInto(stdout *os.File, status int, line string) outcome {
	u.Helper()
	var stderr strings.Builder
	cmd := u.command(line)
	cmd.Stdout, cmd.Stderr = stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		must(u.T, err)
	}
	if cmd.ProcessState.ExitCode() != status {
		u.Errorf("%s: %v, want exit status %d\n%s", line, cmd.ProcessState, status, &stderr)
	}
	return outcome{T: u.T, line: line, stderr: stderr.String()}
}

func TestAClosedPipeLosesNoResult(t *testing.T) {
	u := newUser(t, "llama")
	reader, pipe, err := os.Pipe()
	must(t, errors.Join(err, reader.Close()))
	defer pipe.Close()
	u.runInto(pipe, 0, "bench --model m --device ref --batch 1 2 --input-len 4 --output-len 2")
	u.wantColumns("result.jsonl", "batch_size", "1; 2")
	u.runInto(pipe, 0, "ab --model m --device ref --input-len 4 --output-len 2 --rounds 5")
	u.runInto(pipe, 1, "check --model m --device ref --reference m/reference.safetensors --tolerance 1e-12")

	u.writeWorkload(someSamples()[:1])
	u.runInto(pipe, 0, disaggregated+onePair)

	u.write("old", `{"batch_size": 1, "input_len": 1, "output_len": 1, "prefill_latency": 1}`)
	u.write("new", `{"batch_size": 1, "input_len": 1, "output_len": 1, "prefill_latency": 2}`)
	u.runInto(pipe, 0, "compare old new --fail-above 200")
	u.runInto(pipe, 1, "compare old new --fail-above 5").says("rose by more than")

	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	must(t, err)
	defer full.Close()
	u.runInto(full, 1, "compare old new").says("the output is incomplete", "no space left")
}

func TestInputsPastTheirLimits(t *testing.T) {
	u := newUser(t, "llama")
	const bench, dump = "bench --model m --prompt-filename in", "dump --model m --output out --input in"
	long := strings.Repeat("x", maxPromptBytes+1)
	for _, c := range [][3]string{
		{bench, "ok\n" + long, "prompt 2 of in is longer than the limit of 16 MiB"},
		{bench, strings.Repeat("x\n", maxInputPrompts+1), "more prompts than the limit"},
		{dump, strings.Repeat("[", 1000), "nests deeper than the limit of 100"},
		{dump, "[\n{\"prompt\": [1,]}]", "line 2, column 15"},
		{
			dump + ` --load-format dummy --json-model-override-args {"vocab_size":16000000}`,
			`[{"prompt": [1` + strings.Repeat(",1", 1500) + `]}]`, "past the limit of 64 GiB",
		},
	} {
		u.write("in", c[1])
		u.refuses(1, c[0], c[2])
	}

	must(t, os.Truncate(u.path("in"), 65<<30))
	u.refuses(1, "check --model m --reference in", "limit of 64 GiB")
	u.refuses(1, "check --model m --reference /dev/zero", "a pipe or a device")
	u.refuses(1, "op check --device ref ~/in", u.path("in"), "limit of 64 GiB")
	u.run(1, "ab --model m --device ref --batch 1000000 --input-len 2000 --max-total-tokens 4096").says("does not fit")
}
