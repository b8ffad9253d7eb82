package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"tacho/bench"
	"tacho/engine"
	"tacho/internal/kernelfile"
	"tacho/kernels"
)

type abFlags struct {
	*engineFlags
	sweep     bench.Sweep
	sides     [2]side
	tolerance float64
	watch     bool
}

func abCommand() *cobra.Command {
	f := &abFlags{sweep: bench.Sweep{BatchSizes: []int{1}, InputLens: []int{64}, OutputLens: []int{8}, Repeat: 10}}
	cmd := &cobra.Command{
		Use:   "ab",
		Short: "Check two variants, kernel files or settings against each other, then time them in turn",
		Long: "Check two variants, kernel files or settings against each other, then time them in turn on the same weights.\n\n" +
			"A side is any of: kernel files, OP=VARIANT, " + sideSettings + ".\nThe other flags apply to both.",
		Example: "  tacho ab --model-path HuggingFaceTB/SmolLM2-135M --load-format dummy --b mine.c --watch\n" +
			"  tacho ab --model-path HuggingFaceTB/SmolLM2-135M --load-format dummy --a attn_decode=plain --b page-size=64",
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	flags.Var(&f.sides[0], "a", "what side A changes (default: nothing)")
	flags.Var(&f.sides[1], "b", "what side B changes")
	addCaseFlags(flags, &f.sweep)
	usual(flags)
	addSyntheticKV(flags, &f.sweep)
	flags.Var(between(&f.sweep.Repeat, bench.MinRounds, maxRepeats), "rounds", "runs of each case on each side")
	flags.BoolVar(&f.watch, "watch", false, "keep the model loaded, and run again whenever a kernel file is saved")
	flags.Var(positive(&f.tolerance), "tolerance", "for B's logits against A's, as for check")
	f.engineFlags = addEngineFlags(flags)
	f.addPart()
	f.addDrafts()
	f.addJSON(flags)
	return cmd
}

func (f *abFlags) run(ctx context.Context) error {
	files := slices.Compact(slices.Sorted(slices.Values(slices.Concat(f.kernelFiles, f.sides[0].files, f.sides[1].files))))
	if f.watch && len(files) == 0 {
		return usagef("--watch needs a kernel file to watch; name one with --b")
	}
	for _, file := range files {
		if _, err := kernelfile.Read(file); err != nil {
			return fmt.Errorf("cannot read a kernel file: %w", err)
		}
	}
	if f.watch && !isWatchChild() {
		return supervise(ctx)
	}
	m, err := f.openModel(ctx)
	if err != nil {
		return err
	}
	s := &f.sweep
	if err := checkSweep(s.BatchSizes, s.InputLens, s.OutputLens); err != nil {
		return err
	}
	s.Setup.Seed, s.DraftTokens = uint64(f.seed), f.options.DraftTokens
	if err := s.Check(m.context()); err != nil {
		return err
	}
	f.ignore("random prompts need no tokenizer", "tokenizer-path")
	// No more KV than is needed, since a side with another layout takes as much again.
	m.allowBatch(slices.Max(s.BatchSizes))
	m.options.MaxTokens = cmp.Or(m.options.MaxTokens, slices.Max(s.BatchSizes)*(slices.Max(s.InputLens)+slices.Max(s.OutputLens)*max(s.DraftTokens, 1)))
	// The files are loaded below, where --watch can outlive their errors.
	common := f.kernelFiles
	f.kernelFiles, f.tunedSteps = nil, s.Steps

	return m.run(ctx, func(e *engine.Engine) error {
		variants := map[string]string{} // by path
		load := func(changed []string) (inputs []string, err error) {
			for _, file := range changed {
				delete(variants, file)
			}
			for _, file := range files {
				if variants[file] == "" && err == nil {
					variants[file], err = loadFile(e.Runner.Device(), file)
				}
			}
			for _, file := range kernels.Files(e.Runner.Device()) {
				inputs = append(inputs, file.Inputs...)
			}
			return inputs, err
		}
		if f.watch {
			return watch(ctx, files, watchJob{load: load, pastUse: func() bool { return isPastUse(e) }, run: func(ctx context.Context) error {
				defer printKernelFiles(os.Stderr, e.Runner.Device())
				return f.compare(ctx, e, common, variants)
			}})
		}
		ctx, stop := interruptible(ctx)
		defer stop()
		if _, err := load(nil); err != nil {
			return err
		}
		return f.compare(ctx, e, common, variants)
	})
}

// isPastUse reports whether a run that has failed may have left the device unable to run another.
func isPastUse(e *engine.Engine) bool {
	return e.Budget.Ranks > 1 || !kernels.Usable(e.Runner.Device())
}

func (f *abFlags) compare(ctx context.Context, e *engine.Engine, commonFiles []string, variants map[string]string) error {
	var forks [2]*engine.Engine
	for i, side := range f.sides {
		o, err := side.apply(e.Budget.Options, e.Runner.Info())
		for at, file := range slices.Concat(side.files, commonFiles) {
			o.Preferred = slices.Insert(o.Preferred, at, variants[file])
		}
		if err == nil {
			forks[i], err = e.Fork(o)
		}
		if err != nil {
			return fmt.Errorf("--%c: %w", 'a'+i, err)
		}
		defer forks[i].Close()
	}
	out := f.report()
	if !f.watch { // which would never end
		outliveReader()
	}
	fmt.Fprintf(out, "A: %s\nB: %s\n", cmp.Or(f.sides[0].String(), "unchanged"), cmp.Or(f.sides[1].String(), "unchanged"))
	v, err := f.sweep.AB(ctx, forks[0], forks[1], f.tolerance, out)
	switch err := cmp.Or(context.Cause(ctx), err); {
	case err != nil:
		return err
	case !v.Passed:
		return f.printVerdict(v)
	}
	if err := cmp.Or(forks[0].Runner.CheckForcedRan(), forks[1].Runner.CheckForcedRan()); err != nil {
		return err
	}
	return f.printJSON(v)
}
