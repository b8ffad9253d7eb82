package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"tacho/bench/check"
	"tacho/bench/results"
	"tacho/engine"
)

type dumpFlags struct {
	*engineFlags
	logitFlags
	input, output string
	outputLen     int
	hidden        bool
}

func dumpCommand() *cobra.Command {
	f := &dumpFlags{outputLen: 16}
	cmd := &cobra.Command{
		Use:   "dump",
		Short: "Write a reference file with the logits at every position of some sequences",
		Example: `  echo '[{"prompt": "The capital of France is"}, {"prompt": [464, 3139], "continuation": [286]}]' > in.json` + "\n" +
			"  tacho dump --model-path openai-community/gpt2 --input in.json --output gpt2.safetensors --hidden",
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	flags.Var(path(&f.input), "input", `a JSON array of {"prompt": [ids] or "text", "continuation": [ids]}`)
	flags.Var(outputPath(&f.output), "output", "the reference file to write")
	flags.BoolVar(&f.hidden, "hidden", false, "also write each layer's output")
	flags.Var(between(&f.outputLen, 0, maxCheckedLen), "output-len", "greedy tokens after a prompt that has no continuation")
	f.addCut(flags)
	f.engineFlags = addEngineFlags(flags)
	f.options.Exact = true // the finer a reference is, the smaller the faults that it shows
	return cmd
}

func (f *dumpFlags) run(ctx context.Context) error {
	if f.input == "" || f.output == "" {
		return usagef("--input and --output are both required")
	}
	if err := check.CanWriteReference(f.output); err != nil {
		return fmt.Errorf("%w; choose another --output", err)
	}
	m, err := f.openModel(ctx)
	if err != nil {
		return err
	}
	seqs, err := m.readSequences(ctx, f.input, f.outputLen)
	if err != nil {
		return err
	}
	if f.hidden {
		for i := range seqs {
			seqs[i].Hidden = map[int][]float32{}
		}
	}
	m.allowBatch(len(seqs))
	return m.run(ctx, func(e *engine.Engine) error {
		done, err := check.Run(ctx, e, seqs, f.cut)
		if err := cmp.Or(err, e.Runner.CheckForcedRan()); err != nil {
			return err
		}
		source := fmt.Sprintf("tacho %v, %s, %s, %v", results.ThisBuild(), f.model, e.Runner.Info().Name, e.Budget.DType)
		types := check.TypesOf(e)
		return (&check.Reference{Sequences: done, Source: source, Types: &types}).Write(f.output)
	})
}
