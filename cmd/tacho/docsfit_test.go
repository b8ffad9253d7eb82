package main

import (
	"context"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"mvdan.cc/sh/v3/interp"

	"tacho/engine/checkpoint"
)

// tacho runs a command line of the docs, made to fit the fixtures and the test's own server.
func (r *reader) tacho(ctx context.Context, run interp.ExecHandlerFunc, args []string) error {
	root := rootCommand()
	line, err := parseLine(root, args)
	if err != nil {
		return err
	}
	cmd, _, err := root.Find(line.command)
	if err != nil {
		return err
	}
	if !cmd.HasSubCommands() {
		if err := cmd.Flags().Parse(line.flags); err != nil {
			return err
		}
	}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if value := r.fit(cmd, f); value != "" {
			start := "--" + f.Name + "="
			line.flags = append(slices.DeleteFunc(line.flags, func(word string) bool { return strings.HasPrefix(word, start) }), start+value)
		}
	})
	for _, name := range line.positional {
		r.provide(name)
	}
	words := line.words()

	switch {
	case cmd.Name() == "serve":
		r.server = r.background("", words...).serving()
		return nil
	case cmd.Flags().Changed("nnodes"):
		r.nodes = append(r.nodes, r.background("", words...))
		return nil
	case cmd.Name() == "profile":
		defer r.keepBusy()()
	}
	return run(ctx, r.command("", words...).Args)
}

// largest gives, by flag, the size that any above it are lowered to.
var largest = map[string]int{"batch-size": 4, "input-len": 8, "output-len": 4, "num-prompts": 4, "random-input-len": 16, "random-output-len": 4}

var address = regexp.MustCompile(`://|^\S+:\d+$`)

// fit returns the value that a flag must have here, or nothing if it keeps its own.
func (r *reader) fit(cmd *cobra.Command, f *pflag.Flag) string {
	flags, value := cmd.Flags(), f.Value.String()
	launches := cmd.Name() == "serve" || cmd.Name() == "bench-server" && !flags.Changed("base-url")
	switch name := f.Name; {
	case f.Hidden:
	case name == "port" && launches:
		return "0"
	case name == "host" && launches:
		return "127.0.0.1"
	case (name == "base-url" || name == "url") && !launches:
		return r.url()
	case name == "dist-init-addr" && f.Changed:
		return r.meetingPlace()
	case address.MatchString(value):
		r.Fatalf("the tests have no rule that keeps --%s %s on this machine; give reader.fit one", name, value)

	case f.Changed && (slices.Contains([]string{"model-path", "tokenizer-path"}, name) || strings.HasSuffix(name, "dirs")) && cmd.Name() != "info":
		return regexp.MustCompile(`[^,]+`).ReplaceAllStringFunc(strings.ReplaceAll(value, " ", ","), r.fixtureFor)
	case name == "reference", name == "input", name == "dataset-path":
		r.provide(value)
	case name == "kernel-file" && f.Changed:
		r.provide(value)
	case name == "tp-size" && flags.Changed("nnodes"):
		return flags.Lookup("nnodes").Value.String()
	case name == "threads" && !f.Changed && !flags.Changed("tp-size"): // more would wait for each other on a busy machine
		return "1"
	case name == "skip-self-check":
		return "true"
	case largest[name] > 0:
		if value == "" { // the command has a default of its own
			return strconv.Itoa(largest[name])
		}
		if smaller := shrink(value, largest[name]); smaller != value {
			return smaller
		}
	}
	return ""
}

func shrink(sizes string, most int) string {
	return regexp.MustCompile(`\d+`).ReplaceAllStringFunc(sizes, func(size string) string {
		n, _ := strconv.Atoi(size)
		return strconv.Itoa(min(n, most))
	})
}

// fixtureFor takes a placeholder, a fixture, or a hub id that tacho knows.
func (r *reader) fixtureFor(model string) string {
	switch {
	case model == "M", model == "MODEL":
		return "m"
	case strings.HasPrefix(model, "testdata/"):
		return model
	case !slices.Contains(checkpoint.BuiltInIDs(), model):
		r.Fatalf("%s is no model whose shape is built in", model)
	case strings.HasSuffix(model, "gpt2"):
		return "testdata/models/gpt2"
	case strings.HasPrefix(model, "deepseek-ai/"): // whose examples need only its shapes
		return model
	case strings.HasSuffix(model, "-A3B"):
		return "testdata/models/qwen3-moe"
	}
	return "m"
}

// provide makes an input file that the page takes for granted.
func (r *reader) provide(name string) {
	const bench = "bench --input-len 4 --output-len 2" + quickly + " --result-filename "
	switch {
	case exists(r.path(name)):
	case name == "bad-op.safetensors":
		saved, err := os.ReadFile(repository + "/bench/internal/snapshot/testdata/attn_decode.safetensors")
		must(r.T, err)
		r.write(name, string(saved))
	case strings.HasSuffix(name, ".safetensors"):
		r.write(name, r.read("m/reference.safetensors"))
	case name == "mine.c":
		r.run(0, "op copy attn_decode --output "+name)
	case name == "in.json":
		r.write(name, `[{"prompt": "The capital of France is"}]`)
	case name == "sharegpt.json":
		r.write(name, `[{"conversations": [{"value": "What is a GPU for?"}, {"value": "For many sums at once."}]}]`)
	case name == "result.jsonl":
		r.run(0, bench+name+" --run-name base")
		r.run(0, bench+name+" --run-name tuned")
	case name == "old.jsonl":
		r.run(0, bench+name)
	case name == "new.jsonl": // the same times, which no gate fails
		r.provide("old.jsonl")
		r.write(name, r.read("old.jsonl"))
	}
}

func (r *reader) url() string {
	if r.server == nil {
		r.server = r.serve("--model-path m --enable-metrics")
	}
	return r.server.url
}

func (r *reader) meetingPlace() string {
	if r.meeting == "" {
		r.meeting = freeAddress(r.T)
	}
	return r.meeting
}

// keepBusy sends the server requests until stop is called.
func (r *reader) keepBusy() (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for ctx.Err() == nil {
			r.server.call(200, "/generate", `{"input_ids": [5, 6], "sampling_params": {"max_new_tokens": 4, "ignore_eos": true}}`)
		}
	}()
	return func() { cancel(); <-stopped }
}
