package model_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"tacho/engine/checkpoint"
	"tacho/engine/model"
	"tacho/kernels"
)

func config(t *testing.T, fixture, overrides string) model.Config {
	t.Helper()
	ckpt, err := checkpoint.Open(t.Context(), "../../testdata/models/"+fixture, checkpoint.Options{Overrides: "{" + overrides + "}", Dummy: true})
	if err != nil {
		t.Fatal(err)
	}
	return ckpt.Config
}

// asked is a Loader that lists the parts that it is asked for.
type asked map[string][]model.Tensor

func (a asked) Weight(parts ...model.Tensor) kernels.Weight {
	for _, p := range parts {
		a[p.Name] = append(a[p.Name], p)
	}
	return kernels.Weight{}
}

func (asked) Constant([]float32) kernels.Tensor { return kernels.Tensor{} }

func partsOf(c model.Config, s model.Shard) asked {
	all := asked{}
	for s.Rank = range max(s.Ranks, 1) {
		model.New(c, s, all)
	}
	return all
}

func TestRanksReadEachLargeMatrixOnce(t *testing.T) {
	for _, name := range []string{"mistral", "gemma3", "gpt2", "mixtral", "qwen3-moe"} {
		c := config(t, name, `"num_attention_heads": 4, "num_key_value_heads": 4, "n_head": 4`)
		s := model.Shard{Ranks: 4}
		if c.Experts != nil {
			s.ExpertRanks = 2
		}
		parts := partsOf(c, s)
		needed := model.NewOutline(c, model.Shard{}, func([]model.Tensor) kernels.DType { return kernels.BF16 }).Tensors
		for _, whole := range needed {
			if whole.Cols == 0 || whole.Unquantized || strings.Contains(whole.Name, "wpe") {
				continue
			}
			reads := make([]int, whole.Len())
			for _, p := range parts[whole.Name] {
				for i := range p.Len() {
					reads[(p.Row+i/p.Cols)*whole.Cols+p.Col+i%p.Cols]++
				}
			}
			if len(parts[whole.Name]) < 2 || slices.Min(reads) != 1 || slices.Max(reads) != 1 {
				t.Errorf("%s: %s is read as %+v", name, whole.Name, parts[whole.Name])
			}
		}
	}
}

func TestColumnsAreCutWhereKernelsAndScalesLikeIt(t *testing.T) {
	for _, tc := range []struct {
		n     int
		dtype kernels.DType
		want  []int
	}{
		{11008, 0, []int{2816, 2816, 2688, 2688}},
		{768, 0, []int{192, 192, 192, 192}},
		{768, kernels.FP8, []int{256, 256, 128, 128}},
		{384, kernels.FP8, []int{128, 128, 64, 64}},
		{75, 0, []int{32, 16, 16, 11}},
	} {
		c := config(t, "llama", fmt.Sprintf(`"intermediate_size": %d`, tc.n))
		var got []int
		for _, p := range partsOf(c, model.Shard{Ranks: 4, MatrixType: tc.dtype})["model.layers.0.mlp.down_proj.weight"] {
			got = append(got, p.Cols)
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%d columns of type %v are cut into %v, want %v", tc.n, tc.dtype, got, tc.want)
		}
	}
}

func TestSizesThatCannotWorkAreRefusedWithThoseThatCan(t *testing.T) {
	const twelve = `"num_attention_heads": 12, "num_key_value_heads": 2`
	for _, tc := range []struct {
		fixture, overrides string
		shard              model.Shard
		want               string
	}{
		{"llama", twelve, model.Shard{Ranks: 8}, "Ranks 8 does not divide the model's 12 attention heads; use 1, 2, 3, 4, 6 or 12"},
		{"gpt2", "", model.Shard{Ranks: 2}, "1 attention heads; use 1"},
		{"llama", twelve, model.Shard{Ranks: 4, MatrixType: kernels.FP8}, "share a scale in fp8 and would change its weights; use 1, 2, 3, 6 or 12"},
		{"qwen3-fp8", twelve, model.Shard{Ranks: 4}, "192 inputs of attention's output projection, which cuts across the blocks"},
		{"llama", `"intermediate_size": 5`, model.Shard{Ranks: 4}, "leaves rank 3 none of the model's vocabulary or of an MLP's columns; use 1 or 2"},
		{"llama", "", model.Shard{Ranks: 2, ExpertRanks: 2}, "the model has no experts; leave it out"},
		{"mixtral", twelve, model.Shard{Ranks: 6, ExpertRanks: 3}, "must divide both Ranks 6 and the model's 4 experts; use 1 or 2"},
		{"mixtral", "", model.Shard{ExpertRanks: 2}, "must divide both Ranks 1"},
		{"llama", "", model.Shard{Rank: 2, Ranks: 2}, "there is no rank 2"},
	} {
		if err := tc.shard.Check(config(t, tc.fixture, tc.overrides)); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%+v of %s: got %v, want %q", tc.shard, tc.fixture, err, tc.want)
		}
	}
}
