package main

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

// FuzzArguments parses command lines, whose words end at each |, and runs none.
func FuzzArguments(f *testing.F) {
	for _, cmd := range everyCommand(rootCommand()) {
		for line := range strings.Lines(cmd.Example) {
			_, args, _ := strings.Cut(line, "tacho ")
			f.Add(strings.Join(strings.Fields(args), "|"))
		}
	}
	f.Add("bench|--tp|2|--dp=1|--lora-paths|--log_decode_step|-1|--json-model|{\"a\": 1}|--kernel|all=plain|add=plain|-h")
	f.Add("serve|--watchdog|1e6|--mem-frac|.5|--chunked|-1|--allow-trace-dir|~/a b|--chat-template|[x]")
	f.Add("bench-server|--server-args-for-metrics|--x y|--gsp-num-groups|2|--no-append")
	f.Add("op|check|--variant|a|b|--|add|--x.safetensors")
	f.Fuzz(func(t *testing.T, text string) {
		root := rootCommand()
		line, err := parseLine(root, strings.Split(text, "|"))
		if err != nil {
			if !errors.As(err, new(usageError)) {
				t.Fatalf("%v is no fault of usage", err)
			}
			return
		}
		// bench-server and locateFault give these words to another process.
		if again, err := parseLine(root, line.words()); err != nil || !slices.Equal(again.words(), line.words()) {
			t.Fatalf("%q is read again as %q (%v)", line.words(), again.words(), err)
		}
		cmd, _, err := root.Find(line.command)
		must(t, err)
		if cmd.Flags().Parse(line.flags) != nil {
			return
		}
		foreigners := foreignFlags{}
		cmd.Flags().Visit(func(flag *pflag.Flag) {
			switch v := flag.Value.(type) {
			case *foreign:
				foreigners[flag.Name] = v
			case foreignList:
				foreigners[flag.Name] = v.foreign
			case value[string]:
				if v.String() != *v.to {
					t.Errorf("--%s is %q, but shows as %q", flag.Name, *v.to, v)
				}
			}
		})
		if err := foreigners.judge(cmd.Flags(), "error", 2); err != nil && !errors.As(err, new(usageError)) {
			t.Errorf("%v is no fault of usage", err)
		}
		if cmd.Name() == "serve" {
			_, err := json.Marshal((&serverFlags{engineFlags: &engineFlags{flags: cmd.Flags()}}).settings())
			must(t, err)
		}
	})
}
