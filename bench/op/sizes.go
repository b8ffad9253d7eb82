package op

import (
	"context"
	"slices"

	"tacho/bench/check"
	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/model"
	"tacho/kernels"
	"tacho/kernels/optest"
)

// stockModels lend their shapes if no model is given. Between them they have every op, and the usual sizes of heads and rows.
var stockModels = []string{
	"HuggingFaceTB/SmolLM2-135M", "Qwen/Qwen3-0.6B", "google/gemma-3-1b-it", "openai-community/gpt2", "Qwen/Qwen2.5-0.5B",
	"meta-llama/Llama-3.2-1B", "Qwen/Qwen3-30B-A3B", "meta-llama/Llama-3.1-8B",
	"openai/gpt-oss-20b", "Qwen/Qwen3.5-35B-A3B", "deepseek-ai/DeepSeek-V3", "deepseek-ai/DeepSeek-V3.2", "deepseek-ai/DeepSeek-V4-Flash",
}

const usualDrafts = 4

// sizes returns cases of many sizes for a file's variant of an op. They are of the model that was
// added or else, for each of the types, of the first stock model in which the variant runs.
func (w *Workbench) sizes(ctx context.Context, op, variant string, types []kernels.DType) (cases []check.Case, models []string, err error) {
	runs := false
	plan := &check.Plan{Only: func(o kernels.Op) bool {
		takes := o.Def.Name == op && o.Variant == variant
		runs = runs || takes
		return takes
	}}
	open := func(c model.Config, o engine.Options) (*engine.Engine, error) {
		o.Preferred, o.Kernels = []string{variant}, nil
		return engine.OpenShapes(firstRank{w.Device, w.Ranks}, c, o)
	}
	add := func(name string, e *engine.Engine) error {
		runs = false
		err := plan.AddSizes(e)
		if runs {
			models = append(models, name)
		}
		return err
	}
	if w.model != nil {
		e, err := open(w.model.Config, w.model.Budget.Options)
		if err == nil {
			err = add("the model", e)
		}
		return plan.Cases, models, err
	}
	for _, t := range types {
		o := engine.Options{DType: t}
		if t.Quantized() {
			o = engine.Options{DType: kernels.BF16, MatrixType: t}
		} else if t.Size() == 1 {
			o = engine.Options{DType: kernels.BF16, KVDType: t}
		}
		o.DraftTokens = usualDrafts
		for _, id := range stockModels {
			ckpt, err := checkpoint.Open(ctx, id, checkpoint.Options{Dummy: true, KeepLayers: 1})
			if err != nil {
				return nil, nil, err
			}
			ckpt.Config.Quantization = model.Quantization{}
			e, refusal := open(ckpt.Config, o) // not every family takes every type
			if refusal != nil || !hasOp(e, op) {
				continue
			}
			if err := add(id, e); err != nil {
				return nil, nil, err
			}
			if runs {
				break
			}
		}
	}
	return plan.Cases, models, nil
}

// hasOp reports whether some step of a model has the op, be it as a part of another.
func hasOp(e *engine.Engine, name string) bool {
	var within func(kernels.Op) bool
	within = func(op kernels.Op) bool { return op.Def.Name == name || slices.ContainsFunc(op.Parts, within) }
	return slices.ContainsFunc([]int{1, 2, usualDrafts}, func(rows int) bool {
		batch := []kernels.Extent{{Past: 1, New: rows}}
		plain, _ := e.Runner.Record(batch)
		served, _ := e.Runner.RecordServed(batch)
		return slices.ContainsFunc(slices.Concat(plain, served), within)
	})
}

// Samples returns ops of one kind in each floating-point type: the awkward cases, and those of stock models that a variant runs.
func Samples(ctx context.Context, dev kernels.Device, op, variant string) (samples []kernels.Op, err error) {
	types := []kernels.DType{kernels.BF16, kernels.F16, kernels.F32}
	cases, _, err := (&Workbench{Device: dev}).sizes(ctx, op, variant, types)
	for _, c := range cases {
		samples = append(samples, c.Op)
	}
	for _, t := range types {
		checker := optest.Checker{Device: dev, DType: t, Only: func(op kernels.Op, _ string) bool {
			samples = append(samples, op)
			return false
		}}
		for _, c := range casesOf(op) {
			if err == nil {
				_, err = checker.Check(c)
			}
		}
	}
	return samples, err
}
