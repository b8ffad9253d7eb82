package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"tacho/bench"
	"tacho/bench/results"
	"tacho/engine"
)

type benchFlags struct {
	*engineFlags
	sweep      bench.Sweep
	promptFile string
	correct    bool
	verdict    logitFlags
	profile    profileFlags
}

func benchCommand() *cobra.Command {
	f := &benchFlags{sweep: bench.Sweep{
		BatchSizes: []int{1}, InputLens: []int{1024}, OutputLens: []int{16}, Repeat: 1, ResultFile: "result.jsonl",
	}}
	cmd := &cobra.Command{
		Use:     "bench",
		Aliases: []string{"bench_one_batch"},
		Short:   "Time the prefill and each decode step of static batches",
		Long: "Time the prefill and each decode step of static batches.\n\n" +
			"It takes the command lines of sglang.bench_one_batch. Flags of SGLang's that are not\nlisted here are refused or noted as ignored.",
		Example: "  tacho bench --model-path meta-llama/Llama-3.2-1B --load-format dummy --batch 1 8 --input-len 256\n" +
			"  tacho bench --model-path openai-community/gpt2 --correct",
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context()) },
	}
	flags, s := cmd.Flags(), &f.sweep
	addCaseFlags(flags, s)
	flags.StringVar(&s.RunName, "run-name", "default", "a label for each result row")
	flags.Var(path(&f.promptFile), "prompt-filename", "a text file with one prompt a line, in place of random ids")
	flags.Var(outputPath(&s.ResultFile), "result-filename", "rows are appended to it; empty for none")
	flags.IntVar(&s.LogDecodeStep, "log-decode-step", 0, "also print every Nth decode step")
	flags.BoolVar(&f.correct, "correctness-test", false, "show logits and text, and check them, in place of timing")
	f.verdict.addCut(flags)
	f.profile.add(flags)
	usual(flags)
	f.profile.addRare(flags)
	addSyntheticKV(flags, s)
	flags.Var(upTo(&s.Repeat, maxRepeats), "repeat", "samples of each case")
	f.verdict.addReference(flags, "with --correctness-test, the reference file to check against")
	f.engineFlags = addEngineFlags(flags)
	f.addPart()
	f.addDrafts()
	f.ranks.spansNodes = true
	return cmd
}

func addCaseFlags(flags *pflag.FlagSet, s *bench.Sweep) {
	flags.Var(sizes(&s.BatchSizes, maxBatchSize), "batch-size", "sequences in a batch")
	flags.Var(sizes(&s.InputLens, maxLength), "input-len", "prompt tokens in each sequence")
	flags.Var(sizes(&s.OutputLens, maxLength), "output-len", "generated tokens, counting the one from prefill")
}

func addSyntheticKV(flags *pflag.FlagSet, s *bench.Sweep) {
	flags.BoolVar(&s.SyntheticKV, "synthetic-kv", false, "skip the prefill, and time decode over --input-len tokens of made-up KV")
	last(flags, "synthetic-kv")
}

func (f *benchFlags) run(ctx context.Context) (err error) {
	if !f.correct && f.verdict.reference != "" {
		return usagef("--reference needs --correctness-test; add that, or use `tacho check`")
	}
	outliveReader()
	var prompts []string
	if f.promptFile != "" {
		if prompts, err = readPrompts(f.promptFile); err != nil {
			return err
		}
	}
	m, err := f.openModel(ctx)
	if err != nil {
		return err
	}
	if f.correct && (m.partial() || f.options.DraftTokens > 1) {
		return usagef("--correctness-test shows the whole model's text, a token at a time; for a part of it, or for drafts, use `tacho check`")
	}
	if f.correct {
		f.ignore("--correctness-test times nothing", "batch-size", "input-len", "run-name", "result-filename", "log-decode-step", "repeat",
			"synthetic-kv", "profile", "profile-record-shapes", "profile-activities", "profile-stage", "profile-filename-prefix", "merge-profiles",
			"profile-start-step", "profile-steps")
		return correctnessTest(ctx, m, prompts, f.sweep.OutputLens[0], f.verdict)
	}
	f.ignore("it applies only with --correctness-test", "cut-len", "tolerance")
	if err := f.prepare(ctx, m, prompts); err != nil {
		return err
	}
	return m.run(ctx, func(e *engine.Engine) error {
		if f.sweep.Profiling.Brackets && e.Runner.Info().Name != "cuda" {
			f.log.warnf("there is no CUDA profiler to switch on %s, so only NVTX ranges mark the steps", e.Runner.Info().Name)
		}
		f.sweep.Setup.Pinned = pinsRanks() && e.Runner.Info().Name == "cpu" && e.Budget.Ranks > 1
		ctx, stop := interruptible(ctx)
		defer stop()
		switch err := f.sweep.Run(ctx, e, &stdout, os.Stderr); {
		case err == nil:
			f.profile.printCommands(e.Runner.Info(), slices.Max(f.sweep.OutputLens) > 1, f.sweep.DraftTokens)
			return nil
		case ctx.Err() == nil:
			return f.printFault(err)
		}
		return errors.New("interrupted; the cases that finished are kept")
	})
}

// prepare completes the sweep, and finds its faults before the model is loaded.
func (f *benchFlags) prepare(ctx context.Context, m opened, prompts []string) (err error) {
	s, largest := &f.sweep, slices.Max(f.sweep.BatchSizes)
	if err := checkSweep(s.BatchSizes, s.InputLens, s.OutputLens); err != nil {
		return err
	}
	m.allowBatch(largest)
	f.tunedSteps, s.DraftTokens = s.Steps, f.options.DraftTokens
	s.Setup = bench.Setup{
		Model: f.model, Config: m.Origin, Digest: m.Config.Digest(), Overrides: f.overrides, LoadFormat: "safetensors",
		PromptFile: f.promptFile, Seed: uint64(f.seed), Build: results.ThisBuild(), ProfilerAttached: profilerAttached(),
	}
	if f.ranks.Node > 0 {
		s.ResultFile = ""
	}
	if s.Profiling, err = f.profile.settle(f.engineFlags); err != nil {
		return err
	}
	if f.loadFormat == "dummy" {
		s.Setup.LoadFormat = "dummy"
	}
	if prompts != nil {
		f.ignore("the prompts have their own lengths", "input-len")
		t, err := m.loadTokenizer(ctx)
		if err != nil {
			return err
		}
		// Those that no batch reaches are only counted.
		s.Prompts = make([][]int32, len(prompts))
		for i, prompt := range prompts[:min(largest, len(prompts))] {
			r := engine.Request{Prompt: t.Encode(prompt), NewTokens: 1}
			if err := r.Check(m.Config, m.context()); err != nil {
				return fmt.Errorf("prompt %d of %s: %w", i+1, f.promptFile, err)
			}
			s.Prompts[i] = r.Prompt
		}
	} else {
		f.ignore("random prompts need no tokenizer", "tokenizer-path")
	}
	f.ranks.agreeOn("prompts", s.Prompts)
	return s.Check(m.context())
}
