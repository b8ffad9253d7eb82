package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tacho/bench/op"
	"tacho/engine"
	"tacho/engine/model"
	"tacho/kernels"
)

func opCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "op", Short: "List, check, time, count, copy and export the variants of single ops",
		Example: "  tacho op bench attn_decode --model-path meta-llama/Llama-3.2-1B --variant all",
	}
	cmd.AddCommand(opListCommand(), opCheckCommand(), opBenchCommand(), opCountsCommand(), opCopyCommand(), opExportCommand())
	return cmd
}

// opFlags choose ops, their shapes and their variants.
type opFlags struct {
	*engineFlags
	checksCases bool
	allParts    bool
	shape       shapeFlag
	steps       op.Steps
	variants    []string

	ops, saved []string // from the arguments
}

// newOpCommand returns a command that takes ops and saved ops. own adds the flags that only it has.
func newOpCommand(name, short, example string, own func(*cobra.Command, *opFlags), run func(context.Context, *opFlags, *op.Workbench) error) *cobra.Command {
	f := &opFlags{steps: op.Steps{BatchSizes: []int{1}}}
	cmd := &cobra.Command{
		Use: name + " [OP...] [SAVED_OP...]", Short: short, Example: example,
		Args: func(_ *cobra.Command, args []string) error { return f.takeArguments(args) },
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context(), run) },
	}
	flags := cmd.Flags()
	flags.Var(sizes(&f.steps.BatchSizes, maxGraphBatch), "batch-size", "with a model, sequences in a batch")
	flags.Var(sizes(&f.steps.InputLens, maxLength), "input-len", "with a model, prompt tokens in each sequence, and so the KV depth of decode (default: 1024, or what fits)")
	usual(flags)
	flags.Var(choice(&f.steps.Stage, "prefill", "decode"), "stage", "with a model, only prefill or only decode")
	if own(cmd, f); name != "tune" {
		flags.Var(&f.shape, "shape", "in place of a model, the sizes and types to sweep, such as rows=1,8 n=4096 dtype=bfloat16,float16")
		last(flags, "shape")
	}
	f.engineFlags = addEngineFlags(flags)
	f.addPart()
	f.addDrafts()
	if f.checksCases {
		f.addJSON(flags)
	}
	f.ranks.shapesOnly = true
	return cmd
}

func kindsOfOp() []string {
	return slices.DeleteFunc(opNames(), func(name string) bool { return name == kernels.AllOps })
}

// takeArguments tells the names of ops from those of files.
func (f *opFlags) takeArguments(args []string) error {
	f.ops, f.saved = nil, nil
	for _, arg := range args {
		switch {
		case slices.Contains(kindsOfOp(), arg):
			f.ops = append(f.ops, arg)
		case strings.Contains(arg, "+") && !exists(arg):
			if _, err := kernels.Fusion(arg); err != nil {
				return err
			}
			f.ops = append(f.ops, arg)
		case arg == "all_reduce" || arg == "all_gather":
			return fmt.Errorf("%s cannot run alone, since it takes every rank; `tacho bench --profile` times it in a step", arg)
		case strings.ContainsAny(arg, "./") || exists(arg):
			if err := path(&arg).Set(arg); err != nil {
				return err
			}
			f.saved = append(f.saved, arg)
		default:
			return fmt.Errorf("%q is neither a file nor one of the ops %s", arg, strings.Join(kindsOfOp(), ", "))
		}
	}
	return nil
}

// wantsCases reports whether the arguments ask for more than saved ops, or ops of given shapes.
func (f *opFlags) wantsCases() bool {
	return f.shape.words == nil && (f.saved == nil || f.ops != nil || f.model != "")
}

// run calls use with a workbench that holds what the flags choose. It leaves the type of a model's weights in the options.
func (f *opFlags) run(ctx context.Context, use func(context.Context, *opFlags, *op.Workbench) error) (err error) {
	m, err := f.openShapes(ctx)
	if err != nil {
		return err
	}
	dev, err := f.openWithKernels(ctx, true)
	if err != nil {
		return err
	}
	defer dev.Close()
	f.options = f.optionsOn(dev)
	f.ignore("each variant is named here", "prefer-kernel")
	w := &op.Workbench{Device: dev, Ops: f.ops, Variants: f.variants, AllParts: f.allParts, Eager: f.gpu.noGraphs || f.gpu.SyncOps, Out: f.report(), Log: f.log.warnings()}
	if f.model != "" {
		info := dev.Info()
		info.Ranks, w.Ranks = f.ranks.Ranks, f.ranks.Ranks
		b, err := engine.Plan(m.Config, info, f.options)
		if err != nil {
			return err
		}
		if f.options.DType, f.options.MatrixType = b.DType, b.MatrixType; f.steps.InputLens == nil {
			f.steps.InputLens = []int{max(min(1024, b.Context-1), 1)}
		}
		if err := w.AddModel(m.Config, f.options, f.steps); err != nil {
			return err
		}
	}
	if f.shape.words != nil {
		if err := f.addShapes(w); err != nil {
			return err
		}
	}
	for _, path := range f.saved {
		if err := w.AddSaved(path); err != nil {
			return err
		}
	}
	f.announce(dev.Info(), "")
	return use(ctx, f, w)
}

// openShapes reads the model's settings, if there is a model, and notes the flags that do not apply.
func (f *opFlags) openShapes(ctx context.Context) (opened, error) {
	f.ignore("single ops run on operands of their own", "tokenizer-path", "random-seed")
	free := f.shape.words != nil
	if free && (f.model != "" || f.ops == nil) {
		return opened{}, usagef("--shape needs the name of an op before it, and stands in place of --model-path")
	}
	if f.model == "" {
		f.ignore("it applies only with --model-path", "batch-size", "input-len", "stage", "revision", "download-dir", "load-format",
			"json-model-override-args", "context-length", "mem-fraction-static", "max-total-tokens", "max-running-requests",
			"expert-routing", "page-size", "chunked-prefill-size", "kernel", "cuda-graph-max-bs", "cuda-graph-bs", "disable-cuda-graph-padding", "tp-size", "ep-size",
			"keep-layers", "one-rank", "speculative-num-draft-tokens")
		f.ranks.Ranks, f.oneRank = 1, false
		if !free && (!f.checksCases || !f.wantsCases() || !f.float8KV()) {
			f.ignore("it applies only with --model-path", "kv-cache-dtype")
		}
		if !free && !f.wantsCases() {
			f.ignore("a saved op has its own types", "dtype", "quantization")
		}
		return opened{}, cmp.Or(f.settle(), f.matchQuantization(model.Quantization{}))
	}
	if f.loadFormat != "dummy" {
		f.ignore("only the model's shapes are used", "load-format")
	}
	if f.loadFormat = "dummy"; f.routing == "model" {
		f.log.warnf("--expert-routing model holds only for route: the ops after it are given uniform experts")
	}
	if err := checkSweep(f.steps.BatchSizes, f.steps.InputLens, nil); err != nil {
		return opened{}, err
	}
	largest := slices.Max(f.steps.BatchSizes)
	if f.options.MaxSeqs = cmp.Or(f.options.MaxSeqs, largest); largest > f.options.MaxSeqs {
		return opened{}, usagef("--batch-size %d is past --max-running-requests %d; raise that", largest, f.options.MaxSeqs)
	}
	return f.openModel(ctx)
}
