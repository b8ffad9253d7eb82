//go:build cuda

package cuda

import (
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"tacho/bench/op"
	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/kernels"
	"tacho/kernels/cuda/internal/decl"
)

const llama = "meta-llama/Llama-3.2-1B"

func addModel(t *testing.T, w *op.Workbench, id, overrides string, o engine.Options, steps ...op.Steps) {
	t.Helper()
	ckpt, err := checkpoint.Open(t.Context(), id, checkpoint.Options{Dummy: true, Overrides: overrides})
	must(t, err)
	w.Log, o.DType, o.MaxSeqs = io.Discard, kernels.BF16, 128
	for _, s := range steps {
		must(t, w.AddModel(ckpt.Config, o, s))
	}
}

// violations returns the limits that some ops pass, and whatever could not be counted of them.
func violations(t *testing.T, w *op.Workbench, only func(string, kernels.Op) bool) (all []string) {
	t.Helper()
	counted, err := w.Count(t.Context(), op.Counting{SkipProducts: true, Only: only})
	must(t, err)
	for _, c := range counted {
		for _, finding := range slices.Concat(c.Findings, c.Unknown) {
			all = append(all, fmt.Sprintf("%s at %s, variant %s: %s", c.Op, c.Shape, c.Variant, finding))
		}
	}
	return all
}

func isTuned(v *decl.Variant) bool { return v.Name != kernels.Plain && !isLibrary(v) }

// First come the variants that each model runs, at each of its shapes. Then comes each other set of kernels that fits, once
// in decode and once in prefill. With -short, the vocabulary and the number of experts are cut, and only decode at batch
// 1, 8 and 64 takes every shape: in the other steps a set of kernels runs at the first that it meets.
func TestCountsAtRealShapes(t *testing.T) {
	d, seen, reached := open(t, Options{}), map[string]bool{}, map[*decl.Variant]bool{}
	decode := func(depth int, batches ...int) op.Steps {
		return op.Steps{BatchSizes: batches, InputLens: []int{depth}, Stage: "decode"}
	}
	prefill := op.Steps{BatchSizes: []int{1}, InputLens: []int{512}, Stage: "prefill"}
	usual, unusual := []op.Steps{decode(1024, 1, 8), decode(128, 64)}, []op.Steps{decode(128, 2, 4), decode(128, 32, 128), prefill}

	count := func(w *op.Workbench, id string, everyShape bool) {
		for _, violation := range violations(t, w, func(stage string, o kernels.Op) bool {
			variants := d.variants[o.Def.Name]
			at := slices.IndexFunc(variants, func(v *decl.Variant) bool { return v.Name == o.Variant && isTuned(v) })
			if at < 0 || o.Within != o.Def || o.Dims()["n"] == 16 { // the cut router, which is narrower than any tile
				return false
			}
			code := stage + d.plan(o, o.Variant).code(o)
			key := code
			if everyShape {
				key += o.Shape()
			}
			isNew := !seen[key]
			seen[code], seen[key], reached[variants[at]] = true, true, true
			return isNew
		}) {
			t.Errorf("%s: %s", id, violation)
		}
	}
	hold := func(w *op.Workbench, id string, matrices kernels.DType, everyShape bool, steps []op.Steps) {
		overrides, isMoE := `{"num_hidden_layers": 1}`, id == "Qwen/Qwen3-30B-A3B"
		if testing.Short() {
			overrides = `{"num_hidden_layers": 1, "vocab_size": 8192` + map[bool]string{true: `, "num_experts": 16`}[isMoE] + "}"
		}
		// Of 2 to 4 rows, `stream` reads an expert for each row that has it, so the routing decides whether it keeps the limit.
		// A cut layer's experts have eight times their rows, which at batch 128 is prefill's work.
		steps = slices.DeleteFunc(slices.Clone(steps), func(s op.Steps) bool {
			return isMoE && (s.BatchSizes[0] == 2 || s.BatchSizes[0] == 32 && testing.Short())
		})
		addModel(t, w, id, overrides, engine.Options{MatrixType: matrices}, steps...)
		count(w, id, everyShape)
	}
	eachModel := func(f func(id string, matrices kernels.DType)) {
		for _, id := range []string{llama, "Qwen/Qwen3-30B-A3B", "Qwen/Qwen3-8B"} {
			f(id, 0)
			f(id, kernels.FP8)
		}
	}
	eachModel(func(id string, matrices kernels.DType) {
		hold(&op.Workbench{Device: d}, id, matrices, true, usual)
		hold(&op.Workbench{Device: d}, id, matrices, !testing.Short(), unusual)
	})
	eachModel(func(id string, matrices kernels.DType) {
		hold(&op.Workbench{Device: d, AllParts: true, Variants: []string{"all"}}, id, matrices, false, slices.Concat(usual, unusual))
	})
	router := &op.Workbench{Device: d, Ops: []string{"norm_matmul", "route"}}
	addModel(t, router, "Qwen/Qwen3-30B-A3B", `{"num_hidden_layers": 1}`, engine.Options{}, usual...)
	if found := violations(t, router, func(_ string, o kernels.Op) bool { return o.Dims()["n"] <= 128 }); found != nil {
		t.Errorf("the whole router: %q", found)
	}
	hold(&op.Workbench{Device: d}, llama, kernels.I8, false, []op.Steps{prefill})

	// Of the other families come the ops that are their own.
	for _, c := range []struct {
		id, ops string
		engine.Options
		depth int
	}{
		{"Qwen/Qwen3-32B", "attn_verify", engine.Options{DraftTokens: 4}, 1024},
		{llama, "attn_verify", engine.Options{DraftTokens: 4}, 1024},
		{"Qwen/Qwen3.5-35B-A3B", "delta_rule", engine.Options{}, 1024},
		{"deepseek-ai/DeepSeek-V3", "attn_latent", engine.Options{}, 1024},
		{"deepseek-ai/DeepSeek-V3", "attn_latent head_matmul", engine.Options{OneOf: 2}, 1024},
		{"deepseek-ai/DeepSeek-V3", "attn_latent", engine.Options{OneOf: 8, KVDType: kernels.E4M3}, 1024},
		{"deepseek-ai/DeepSeek-V3.2", "attn_sparse index_scores", engine.Options{OneOf: 8, KVDType: kernels.E4M3}, 3000},
		{"deepseek-ai/DeepSeek-V3.2", "attn_sparse", engine.Options{KVDType: kernels.E4M3}, 3000},
		{"deepseek-ai/DeepSeek-V4-Flash", "attn_sparse index_scores", engine.Options{}, 3000},
	} {
		w := &op.Workbench{Device: d, Ops: strings.Fields(c.ops)}
		addModel(t, w, c.id, `{"num_hidden_layers": 3}`, c.Options, op.Steps{BatchSizes: []int{1}, InputLens: []int{96}})
		addModel(t, w, c.id, `{"num_hidden_layers": 3}`, c.Options, decode(c.depth, 1, 8))
		count(w, c.id, true)
	}

	for name, variants := range d.variants {
		for _, v := range variants {
			if isTuned(v) && !reached[v] {
				t.Errorf("no shape reaches variant %s of %s", v.Name, name)
			}
		}
	}
}

func TestSkippingProductsChangesNoCountAtRealShapes(t *testing.T) {
	d := open(t, Options{})
	var runs [2][]op.Counted
	for i := range runs {
		for _, matrices := range []kernels.DType{0, kernels.FP8} {
			w := &op.Workbench{Device: d, Ops: []string{"matmul_add", "attn_prefill"}}
			addModel(t, w, llama, `{"head_dim": 64, `+tiny[1:], engine.Options{MatrixType: matrices}, op.Steps{BatchSizes: []int{1}, InputLens: []int{8, 200}})
			counted, err := w.Count(t.Context(), op.Counting{SkipProducts: i == 1})
			must(t, err)
			runs[i] = append(runs[i], counted...)
		}
	}
	if !reflect.DeepEqual(runs[0], runs[1]) || !slices.ContainsFunc(runs[0], func(c op.Counted) bool { return c.Variant == "flash3" && c.Tensor.Issued > 0 }) {
		t.Errorf("with products the counts are\n%+v\nand without\n%+v", runs[0], runs[1])
	}
}
