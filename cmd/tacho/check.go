package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/spf13/cobra"

	"tacho/bench/check"
	"tacho/engine"
	"tacho/internal/progress"
	"tacho/kernels"
	"tacho/kernels/ref"
)

type checkFlags struct {
	*engineFlags
	verdictFlags
	searchFlags
	input     string
	outputLen int

	inputs kernels.DType // if set, some variant has rounded the inputs of weights to it
}

func checkCommand() *cobra.Command {
	f := &checkFlags{outputLen: 4}
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Compare a device's logits with a reference file, or with the float64 reference device",
		Example: "  tacho check --model-path testdata/models/llama --reference testdata/models/llama/reference.safetensors\n" +
			"  tacho check --model-path HuggingFaceTB/SmolLM2-135M --load-format dummy",
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	f.addReference(flags, "a reference file (default: compare with the ref device)")
	f.addCut(flags)
	flags.Var(path(&f.input), "input", "without --reference, the sequences to run, as for dump (default: random ids)")
	flags.Var(between(&f.outputLen, 0, maxCheckedLen), "output-len", "without --reference, greedy tokens after a prompt that has no continuation")
	f.addSearch(flags)
	f.engineFlags = addEngineFlags(flags)
	f.ranks.spansNodes = true
	return cmd
}

func (f *checkFlags) run(ctx context.Context) error {
	if f.reference != "" && (f.flags.Changed("input") || f.flags.Changed("output-len")) {
		return usagef("--reference has its own tokens; drop --input and --output-len")
	}
	if f.hunt && f.ranks.Nodes > 1 {
		return usagef("--hunt judges every op, which one node cannot do for another; drop it, or run on one host")
	}
	if err := f.settleSearch(f.flags); err != nil {
		return fmt.Errorf("--save-op: %w", err)
	}
	outliveReader() // the verdict and the saved op come last
	m, err := f.openModel(ctx)
	if err != nil {
		return err
	}
	r, err := f.readReference(m)
	if err != nil {
		return err
	}
	if f.reference == "" || f.quantized() != "" {
		return f.againstRef(ctx, m, r.Sequences)
	}
	m.allowBatch(len(r.Sequences))
	err = m.run(ctx, func(e *engine.Engine) error {
		c, err := f.runAgainst(ctx, e, r)
		if f.inputs = e.RoundedInputs(); err != nil || f.inputs != 0 {
			return err
		}
		return f.concludeAgainst(ctx, m, e, c, r)
	})
	if err != nil || f.inputs == 0 {
		return err
	}
	fmt.Printf("That file has no yardstick for a variant that rounds inputs to %v, so ref decides.\n", f.inputs)
	return f.againstRef(ctx, m, r.Sequences)
}

// againstRef loads the model up to five times, each after the last is unloaded.
// A quantised run may have a reference file's sequences, to measure its cost against.
func (f *checkFlags) againstRef(ctx context.Context, m model, inFile []check.Sequence) (err error) {
	seqs := inFile
	if seqs == nil {
		if seqs, err = f.sequences(ctx, m); err != nil {
			return err
		}
	}
	m.allowBatch(len(seqs))
	f.ranks.agreeOnSequences(seqs)
	var got []check.Sequence
	var budget engine.Budget
	var device string
	if err := m.run(ctx, func(e *engine.Engine) (err error) {
		budget, device = e.Budget, e.Device().Name
		got, err = check.Run(ctx, e, seqs, f.cut)
		f.inputs = e.RoundedInputs()
		return err
	}); err != nil {
		return err
	}

	onRef := func(matrices, round, kv kernels.DType) ([]check.Sequence, error) {
		how := ref.Options{Threads: f.threads, Round: round}
		if round != kernels.F64 { // the yardstick's run
			how.Inputs = f.inputs
		}
		o := engine.Options{DType: budget.DType, MatrixType: matrices, KVDType: kv, Context: budget.Context, MemFraction: budget.MemFraction}
		return m.runOnRef(ctx, how, o, got)
	}
	f.log.infof("running the reference in float64")
	kv := kernels.F64
	if f.float8KV() {
		kv = budget.KVDType
	}
	want, err := onRef(budget.MatrixType, kernels.F64, kv)
	if err != nil {
		return err
	}
	if f.quantized() != "" {
		exact, source := inFile, f.reference
		if exact == nil {
			f.log.infof("running the reference without quantisation")
			if exact, err = onRef(budget.DType, kernels.F64, kernels.F64); err != nil {
				return err
			}
			source = "ref without it"
		}
		fmt.Printf("What %s costs, against %s: %s. That is no part of the verdict.\n", f.quantized(), source, check.Compare(got, exact, f.cut, check.Tolerance{}).Distance())
	}
	t, yardstick := check.Narrowest(budget), 0.0
	if t == kernels.I8 || f.float8KV() { // any rounding moves some inputs by a step, and so shows what that does
		t = kernels.BF16
	}
	if t != kernels.F32 && f.tolerance == 0 {
		f.log.infof("running the reference rounded to %v", t)
		rounded, err := onRef(budget.MatrixType, t, budget.KVDType)
		if err != nil {
			return err
		}
		if yardstick = check.Compare(rounded, want, f.cut, check.Tolerance{}).MedianRowError(); math.IsInf(yardstick, 0) {
			yardstick = 0 // the model overflows the type, which excuses nothing
		}
		if own := check.Compare(rounded, want, f.cut, f.toleranceOf(m.Config, t, yardstick, "")).Failure(); own != "" {
			fmt.Printf("On these inputs ref rounded to %v is itself outside the tolerance: %s.\n", t, own)
		}
	}
	if f.quantized() != "" {
		fmt.Printf("%s in %v against ref in float64, both with %s\n", device, budget.DType, f.quantized())
	} else {
		fmt.Printf("%s in %v against ref in float64\n", device, budget.DType)
	}
	basis := fmt.Sprintf("the error of ref with each op's output rounded to %v", t)
	if f.inputs != 0 {
		basis += fmt.Sprintf(", and the inputs of FP8 weights to %v", f.inputs)
	}
	tolerance := f.toleranceOf(m.Config, t, yardstick, basis)
	return f.conclude(ctx, comparison{got: got, want: want, tolerance: tolerance}, func(use func(*engine.Engine) error) error { return m.runAgain(ctx, use) })
}

// runOnRef loads the model onto the reference device, and runs the sequences there as one prefill.
func (m model) runOnRef(ctx context.Context, how ref.Options, o engine.Options, seqs []check.Sequence) (done []check.Sequence, err error) {
	dev, err := ref.Open(how)
	if err != nil {
		return nil, err
	}
	defer progress.Clear(ctx)
	o.MaxSeqs, o.Observer = len(seqs), layerCounter{ctx, len(m.Config.Layers)}
	err = m.runOn(ctx, dev, o, func(e *engine.Engine) (err error) {
		done, err = check.RunWhole(ctx, e, seqs)
		return err
	})
	return done, err
}

// sequences returns those of --input, or else random prompts that end within, just past and
// well past a page. Either way it wants their hidden states.
func (f *checkFlags) sequences(ctx context.Context, m model) (seqs []check.Sequence, err error) {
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
