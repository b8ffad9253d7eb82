package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"tacho/bench/check"
	"tacho/engine"
)

type checkFlags struct {
	*engineFlags
	logitFlags
	input     string
	outputLen int
	hunt      bool
	saveOp    string
}

func checkCommand() *cobra.Command {
	f := &checkFlags{outputLen: 4}
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Compare every kernel that a model uses with float64, and its logits with a reference",
		Example: "  tacho check --model-path testdata/models/llama --reference testdata/models/llama/reference.safetensors\n" +
			"  tacho check --model-path HuggingFaceTB/SmolLM2-135M --load-format dummy",
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	f.addReference(flags, "a reference file (default: compare with the ref device)")
	f.addCut(flags)
	flags.Var(path(&f.input), "input", "without --reference, the sequences to run, as for dump (default: random ids)")
	flags.Var(between(&f.outputLen, 0, maxCheckedLen), "output-len", "without --reference, greedy tokens after a prompt that has no continuation")
	flags.BoolVar(&f.hunt, "hunt", false, "also compare repeats, graph with eager, alone with batched, and poisoned with clean")
	flags.Var(outputPath(&f.saveOp), "save-op", "where the first bad op is saved; empty for nowhere (default: a new bad-op.safetensors)")
	last(flags, "hunt", "save-op")
	f.engineFlags = addEngineFlags(flags)
	f.addPart()
	f.addDrafts()
	f.addJSON(flags)
	f.ranks.spansNodes = true
	return cmd
}

func (f *checkFlags) run(ctx context.Context) error {
	if f.reference != "" && (f.flags.Changed("input") || f.flags.Changed("output-len")) {
		return usagef("--reference has its own tokens; drop --input and --output-len")
	}
	if f.hunt && f.ranks.Nodes > 1 {
		return usagef("--hunt cannot keep several nodes in step; drop it, or run on one host")
	}
	if err := f.settleSaveOp(); err != nil {
		return fmt.Errorf("--save-op: %w", err)
	}
	outliveReader() // the verdict and the saved op come last
	m, err := f.openModel(ctx)
	if err != nil {
		return err
	}
	o, err := f.checkOptions(m)
	if err != nil {
		return err
	}
	if o.Hunt, o.SaveOp = f.hunt, f.saveOp; o.Reference == nil {
		if o.Sequences, err = f.sequences(ctx, m); err != nil {
			return err
		}
		f.ranks.agreeOnSequences(o.Sequences)
	}
	m.allowBatch(len(o.Sequences))
	return m.judge(ctx, func(e *engine.Engine) (check.Verdict, error) { return check.Model(ctx, e, o) })
}

// settleSaveOp gives --save-op a name that is free, or makes sure that the given one can be written.
func (f *checkFlags) settleSaveOp() error {
	if f.flags.Changed("save-op") {
		if f.saveOp == "" {
			return nil
		}
		return check.CanSaveOp(f.saveOp)
	}
	f.saveOp = "bad-op.safetensors"
	for n := 2; exists(f.saveOp); n++ {
		f.saveOp = fmt.Sprintf("bad-op-%d.safetensors", n)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// sequences returns those of --input, or else random prompts that end within, just past and
// well past a page. Either way it wants their hidden states.
func (f *checkFlags) sequences(ctx context.Context, m opened) (seqs []check.Sequence, err error) {
	if f.input != "" {
		seqs, err = m.readSequences(ctx, f.input, f.outputLen)
	} else {
		rng := rand.New(rand.NewPCG(uint64(f.seed), 0))
		for _, n := range []int{6, 17, 37} {
			s := check.Sequence{PromptLen: max(min(n, m.context()-f.outputLen), 1), Generate: f.outputLen}
			for range s.PromptLen {
				s.Tokens = append(s.Tokens, rng.Int32N(int32(m.Config.Vocab)))
			}
			seqs = append(seqs, s)
		}
		err = check.Fit(seqs, m.Config, m.context())
	}
	if err != nil {
		return nil, err
	}
	for i, s := range seqs {
		seqs[i].Positions, seqs[i].Hidden = s.AllPositions(), map[int][]float32{}
	}
	return seqs, nil
}

// logitFlags say how logits are run and compared.
type logitFlags struct {
	cut       int
	reference string
	tolerance float64
}

func (l *logitFlags) addCut(flags *pflag.FlagSet) {
	l.cut = 4
	flags.Var(atLeast(&l.cut, 0), "cut-len", "prompt tokens that are prefilled before the rest; 0 for no split")
}

func (l *logitFlags) addReference(flags *pflag.FlagSet, usage string) {
	flags.Var(path(&l.reference), "reference", usage)
	flags.Var(positive(&l.tolerance), "tolerance", "a fixed row error for the logits: the largest in float32, else the usual one (default: what rounding explains)")
}

// checkOptions returns those that the flags give, with the file of --reference and its sequences if there is one.
func (l logitFlags) checkOptions(m opened) (o check.Options, err error) {
	o = check.Options{Checkpoint: m.Checkpoint, Cut: l.cut, ReferenceName: l.reference, Quantized: m.quantized(), Tolerance: l.tolerance, Out: m.report()}
	if l.reference == "" {
		return o, nil
	}
	if m.partial() {
		return o, usagef("--reference has the logits of the whole model; drop it, or --keep-layers and --one-rank")
	}
	if o.Reference, err = check.ReadReference(l.reference); err != nil {
		return o, fmt.Errorf("--reference: %w", err)
	}
	o.Sequences = o.Reference.Sequences
	if err := check.Fit(o.Sequences, m.Config, m.context()); err != nil {
		return o, fmt.Errorf("%s: %w", l.reference, err)
	}
	m.ranks.agreeOnSequences(o.Sequences)
	return o, nil
}
