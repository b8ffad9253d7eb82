package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/enginetest"
	"tacho/kernels"
	"tacho/scheduler"
)

// recent are the fixtures whose state or attention is not Llama's.
var recent = []string{"qwen3.5-moe", "deepseek-v3", "glm-dsa", "deepseek-v4", "gpt-oss"}

func forEach(t *testing.T, names []string, test func(t *testing.T, name string)) {
	for _, name := range names {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

func TestTrafficInRecentModels(t *testing.T) {
	forEach(t, recent, func(t *testing.T, name string) { enginetest.Traffic(t, device(t, "cpu"), fixture(t, name, ""), 8) })
}

func TestRecentModelsKeepTheirLogitsInAnyChunksPagesAndRanks(t *testing.T) {
	forEach(t, recent, func(t *testing.T, name string) {
		ckpt, ids := fixture(t, name, ""), tokens(1, 140)
		o := engine.Options{DType: kernels.F32, MaxTokens: 512, MaxSeqs: 2, Poison: true}
		want := logits(t, load(t, "cpu", ckpt, o), 0, 0, ids)[0]
		for _, c := range []struct{ page, chunk, ranks, expertRanks int }{{1, 7, 1, 1}, {3, 33, 1, 1}, {256, 130, 1, 1}, {16, 64, 2, 2}, {5, 64, 2, 1}} {
			if c.ranks > c.expertRanks && name == "deepseek-v4" { // whose experts are one block of FP4 wide
				continue
			}
			dev := device(t, "cpu")
			if c.ranks > 1 {
				dev = group(t, "cpu", c.ranks)
			}
			o.PageSize, o.PrefillRows, o.ExpertRanks = c.page, c.chunk, c.expertRanks
			wantClose(t, fmt.Sprintf("%+v", c), logits(t, loadOn(t, dev, ckpt, o), 5, 14, tokens(2, 20), ids)[1], want, float32Noise)
		}
	})
}

func TestAStepOfDraftsHasTheLogitsOfSingleSteps(t *testing.T) {
	forEach(t, append([]string{"llama", "mistral", "gemma3"}, recent...), func(t *testing.T, name string) {
		seqs, o := [][]int32{tokens(1, 23), tokens(2, 140)}, engine.Options{DType: kernels.F32, MaxTokens: 256, MaxSeqs: 2, PageSize: 3, Poison: true}
		single := load(t, "cpu", fixture(t, name, ""), o)
		want := logits(t, single, 0, 17, seqs...)
		for _, o.DraftTokens = range []int{2, 5} {
			e, err := single.Fork(o)
			must(t, err)
			steps := 0
			e.Watch(func([]scheduler.Work) bool { steps++; return false })
			for i, got := range logits(t, e, 0, 17, seqs...) {
				wantClose(t, fmt.Sprint(o.DraftTokens, " drafts"), got, want[i], float32Noise)
			}
			if decodes := (17 + o.DraftTokens - 1) / o.DraftTokens; steps != 1+decodes {
				t.Errorf("with %d drafts there were %d steps, want a prefill and %d more", o.DraftTokens, steps, decodes)
			}
			must(t, e.Close())
		}
	})
}

func TestAStepOfDraftsSamplesAfterEach(t *testing.T) {
	e := load(t, "cpu", fixture(t, "llama", ""), engine.Options{DraftTokens: 3})
	ops, err := e.Runner.Record([]kernels.Extent{{Past: 4, New: 3}, {Past: 9, New: 3}})
	must(t, err)
	if last := ops[len(ops)-1]; last.Out[0].Len() != 6 || !slices.ContainsFunc(ops, func(op kernels.Op) bool { return op.Def.Name == "attn_verify" }) {
		t.Errorf("the step is %v, and samples %d tokens", ops, last.Out[0].Len())
	}
}

func TestASteadyStepOfARecentModelAllocatesNothing(t *testing.T) {
	forEach(t, recent, func(t *testing.T, name string) {
		wantNoAllocations(t, load(t, "cpu", fixture(t, name, ""), engine.Options{PageSize: 2, MaxTokens: 1024}))
	})
}

func TestKeptLayersHaveOneOfEachKind(t *testing.T) {
	for _, c := range []struct {
		id   string
		keep int
		want []int
	}{
		{"meta-llama/Llama-3.1-8B", 2, []int{0, 1}}, {"meta-llama/Llama-3.1-8B", 32, nil}, {"Qwen/Qwen3.5-27B", 1, []int{0, 3}},
		{"deepseek-ai/DeepSeek-V3", 3, []int{0, 1, 3}}, {"zai-org/GLM-5.2", 1, []int{0, 3, 6}}, {"deepseek-ai/DeepSeek-V4-Flash", 2, []int{0, 2, 3, 4}},
	} {
		ckpt, err := checkpoint.Open(t.Context(), c.id, checkpoint.Options{Dummy: true, KeepLayers: c.keep})
		must(t, err)
		if got := ckpt.Config.Kept(); !slices.Equal(got, c.want) {
			t.Errorf("%d layers of %s are %v, want %v", c.keep, c.id, got, c.want)
		}
	}
}

func TestOneRankAloneHasTheOpsOfTheFirst(t *testing.T) {
	forEach(t, append([]string{"llama"}, recent...), func(t *testing.T, name string) {
		shapes := func(e *engine.Engine) (all []string) {
			ops, err := e.Runner.Record([]kernels.Extent{{New: 5}})
			must(t, err)
			for _, op := range ops {
				if op.Layer >= 0 && op.Weight().Present() {
					all = append(all, op.Shape())
				}
			}
			return all
		}
		ckpt, o := fixture(t, name, ""), engine.Options{MaxTokens: 64}
		if ckpt.Config.Experts != nil {
			o.ExpertRanks = 2
		}
		want := shapes(loadOn(t, group(t, "cpu", 2), ckpt, o))
		o.OneOf = 2
		alone := load(t, "cpu", ckpt, o)
		if got := shapes(alone); len(got) == 0 || !slices.Equal(got, want) {
			t.Errorf("alone the products are %q, and in a group %q", got, want)
		}
		generate(t, alone, engine.Request{Prompt: tokens(1, 9), NewTokens: 3})
	})
}

func TestSettingsOfRecentModelsThatAreNotBuiltAreRefusedByName(t *testing.T) {
	for _, c := range [][3]string{
		{"qwen3.5-moe", "attn_output_gate", "false"}, {"qwen3.5-moe", "mamba_ssm_dtype", `"bfloat16"`}, {"qwen3.5-moe", "layer_types", `["mamba", "full_attention"]`},
		{"deepseek-v3", "scoring_func", `"softmax"`}, {"deepseek-v3", "topk_method", `"greedy"`}, {"deepseek-v3", "moe_layer_freq", "2"}, {"deepseek-v3", "n_group", "4"},
		{"glm-dsa", "indexer_types", `["shared", "full"]`}, {"glm-dsa", "q_lora_rank", "null"},
		{"deepseek-v4", "compress_ratios", "[0, 5, 128]"}, {"deepseek-v4", "hc_mult", "9"}, {"deepseek-v4", "expert_dtype", `"int2"`},
		{"gpt-oss", "hidden_act", `"gelu"`},
	} {
		_, err := checkpoint.Open(t.Context(), "../testdata/models/"+c[0], checkpoint.Options{Overrides: fmt.Sprintf("{%q: %s}", c[1], c[2])})
		if err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%s with %s %s: %v", c[0], c[1], c[2], err)
		}
	}
}

func TestANullFlagIsFalseAsInTransformers(t *testing.T) {
	c := fixture(t, "deepseek-v3", `{"rope_interleave": null, "norm_topk_prob": null}`).Config
	if c.Latent.Turn.Interleaved || c.Experts.Normalize {
		t.Errorf("the rope is %+v, and the router %+v", c.Latent.Turn, c.Experts.Router)
	}
}

// Stored rows have these, and `compare --fail-above` takes another digest for another model.
func TestDigestsStayTheSame(t *testing.T) {
	for name, want := range map[string]string{
		"llama": "bcb0914f23b9", "qwen3-moe": "79e42b0d3e32", "qwen3.5-moe": "2847b0fa6501", "glm-dsa": "ce7ab1af4e19", "deepseek-v4": "c67135fa077b", "gpt-oss": "21ee7b794894",
	} {
		if got := fixture(t, name, "").Config.Digest(); got != want {
			t.Errorf("the digest of %s is %s, want %s", name, got, want)
		}
	}
}
