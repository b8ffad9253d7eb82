package checkpoint_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tacho/engine/checkpoint"
	"tacho/engine/model"
)

func open(t *testing.T, config, overrides string) (*checkpoint.Checkpoint, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o666); err != nil {
		t.Fatal(err)
	}
	return checkpoint.Open(t.Context(), dir, checkpoint.Options{Overrides: overrides})
}

// describe has a word for each setting.
func describe(c model.Config) string {
	var windows, sparse []string
	for _, layer := range c.Layers {
		windows, sparse = append(windows, fmt.Sprint(layer.Window)), append(sparse, fmt.Sprint(layer.Experts))
	}
	text := fmt.Sprintf(" %v layers=%d dim=%d ffn=%d heads=%d/%d/%d context=%d eps=%g tied=%v eos=%v windows=%s ",
		c.DType, len(c.Layers), c.Dim, c.FFNDim, c.Heads, c.KVHeads, c.HeadDim, c.Context, c.NormEps, c.Tied,
		strings.ReplaceAll(fmt.Sprint(c.EOS), " ", ","), strings.Join(windows, ","))
	if c.Rope != nil {
		text += fmt.Sprintf("rope=%s/%.0f ", c.Rope.Type, c.Rope.Theta)
	}
	if e := c.Experts; e != nil {
		text += fmt.Sprintf("experts=%d/%d/%d/%v sparse=[%s] ", e.Count, e.Top, e.FFNDim, e.Normalize, strings.Join(sparse, ","))
	}
	if c.LocalRope != nil {
		text += fmt.Sprintf("local=%s/%.0f scale=%g ", c.LocalRope.Type, c.LocalRope.Theta, c.Layers[0].Scale)
	}
	return text
}

func TestSpellingsAndDefaults(t *testing.T) {
	const (
		llama  = `"model_type": "llama", `
		qwen   = `"model_type": "qwen2", "num_hidden_layers": 3, `
		gemma  = `"model_type": "gemma3_text", "num_hidden_layers": 7, "sliding_window": 9, `
		byType = `"rope_parameters": {"full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 300}, "sliding_attention": {"rope_theta": 20}}`
		scaled = `"rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 500000}`
		types  = `"use_sliding_window": true, "layer_types": ["sliding_attention", "full_attention", "full_attention"]`
	)
	for _, tc := range []struct{ config, overrides, want string }{
		{`"model_type": "llama"`, "", "float32 layers=32 ffn=11008 heads=32/32/128 context=2048 eps=1e-06 tied=false rope=default/10000"},
		{`"model_type": "mistral", "num_hidden_layers": 2`, "", "heads=32/8/128 context=131072 windows=4096,4096"},
		{`"model_type": "qwen3", "hidden_size": 1024`, "", "heads=32/32/128 context=32768"},
		{`"model_type": "mixtral", "num_hidden_layers": 1`, "", "experts=8/2/14336/true eps=1e-05 rope=default/1000000 windows=0"},
		{`"architectures": ["Qwen3MoeModel"]`, "", "experts=128/8/768/false layers=24 heads=32/4/64"},
		{`"model_type": "qwen3_moe", "num_local_experts": 9, "decoder_sparse_step": 2, "mlp_only_layers": [1]`,
			`{"num_hidden_layers": 4, "num_experts": 10}`, "experts=10/8/768/false sparse=[false,false,false,true]"},
		{`"model_type": "gpt2"`, "", "layers=12 ffn=3072 heads=12/12/64 context=1024 eps=1e-05 tied=true"},
		{`"architectures": ["LLaMAForCausalLM"], "head_dim": null, "hidden_size": 2048.0`, "", "heads=32/32/64"},
		{llama + `"rope_theta": 1000000, "torch_dtype": "float16", "eos_token_id": 2`, "", "rope=default/1000000 float16 eos=[2]"},
		{llama + `"rope_theta": 5e5, "rope_scaling": null, "dtype": "bfloat16", "eos_token_id": [1, 2]`, "", "rope=default/500000 bfloat16 eos=[1,2]"},
		{llama + `"time_step_limit": [-Infinity, Infinity], "loss": NaN, "hidden_size": 64`, "", "dim=64"},
		{llama + "\"_name_or_path\": \"mod\xe8le\"", "", "dim=4096"},
		{qwen + `"use_sliding_window": true, "max_window_layers": 1e30`, "", "windows=0,0,0"},
		{llama + scaled, "", "rope=linear/500000 context=4096"},
		{llama + scaled + `, "rope_scaling": {}`, "", "rope=linear/500000"},
		{llama + `"rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 1024}`, "", "rope=yarn/10000 context=4096"},
		{`"model_type": "mistral", "num_hidden_layers": 1, "sliding_window": null, "num_key_value_heads": null`, "", "windows=0 heads=32/32/128"},
		{qwen + `"sliding_window": 16, "use_sliding_window": false, "max_window_layers": 0`, "", "windows=0,0,0"},
		{qwen + `"sliding_window": 16, "use_sliding_window": true, "max_window_layers": 1`, "", "windows=0,16,16"},
		{qwen + types, "", "windows=4096,0,0"},
		{`"architectures": ["Gemma3TextModel"]`, "", "layers=26 dim=2304 heads=8/4/256 tied=true eos=[1] rope=default/1000000 local=default/10000 scale=0.0625"},
		{gemma + `"query_pre_attn_scalar": 16, "hidden_act": "mish", "final_logit_softcapping": null`, "", "windows=9,9,9,9,9,0,9 scale=0.25"},
		{gemma + `"sliding_window_pattern": 3, "rope_scaling": {"rope_type": "linear", "factor": 8}`, "", "windows=9,9,0,9,9,0,9 rope=linear/1000000 local=default/10000"},
		{gemma + byType, "", "rope=linear/300 local=default/20"},

		// An override takes effect whichever way it and the file are spelled.
		{qwen + types, `{"num_hidden_layers": 4}`, "windows=4096,0,0,4096"},
		{gemma + byType, `{"rope_local_base_freq": 7, "rope_scaling": null}`, "rope=default/300 local=default/7"},
		{gemma + `"rope_theta": 5, "rope_local_base_freq": 6`, `{` + byType + `}`, "rope=linear/300 local=default/20"},
		{llama + scaled, `{"rope_theta": 7}`, "rope=linear/7"},
		{llama + scaled, `{"rope_scaling": null}`, "rope=default/500000"},
		{llama + `"rope_theta": 9, "torch_dtype": "float16"`, `{` + scaled + `, "dtype": "bfloat16"}`, "rope=linear/500000 bfloat16"},
		{`"model_type": "gpt2", "n_layer": 6, "n_inner": null`, `{"num_hidden_layers": 2, "n_embd": 120}`, "layers=2 dim=120 ffn=480"},
	} {
		ckpt, err := open(t, "\ufeff{"+tc.config+"}\r\n", tc.overrides)
		if err != nil {
			t.Errorf("%s: %v", tc.config, err)
			continue
		}
		for want := range strings.FieldsSeq(tc.want) {
			if got := describe(ckpt.Config); !strings.Contains(got, " "+want+" ") || len(ckpt.Unread) > 0 {
				t.Errorf("%s with %s: got%s(unread %v), want %s", tc.config, tc.overrides, got, ckpt.Unread, want)
			}
		}
	}
}

func TestFaultyConfigsAreRefusedWithTheReason(t *testing.T) {
	llama := func(keys string) string { return `{"model_type": "llama", ` + keys + `}` }
	for config, want := range map[string]string{
		`{"model_type": "llama",`: "is not valid JSON",
		`[]`:                      "is not a JSON object",
		`{}`:                      "neither model_type nor architectures",
		`{"model_type": "phi3", "architectures": ["Phi3ForCausalLM"]}`: "lacks the architecture Phi3ForCausalLM",
		llama(`"architectures": ["LlamaForSequenceClassification"]`):   "LlamaForSequenceClassification",
		llama(`"quantization_config": {"quant_method": "awq"}`):        "quantized with awq",
		llama(`"quantization_config": {"quant_algo": "MXFP8"}`):        "quantized with MXFP8",
		llama(`"rope_scaling": {"type": "dynamic", "factor": 2}`):      `rope type "dynamic"`,
		llama(`"rope_parameters": {"rope_type": "longrope"}`):          `rope type "longrope"`,
		llama(`"rope_scaling": {"rope_type": "llama3", "factor": 8}`):  "low_freq_factor is null",
		llama(`"rope_scaling": {"factor": 8}`):                         "no rope_type",
		llama(`"rope_theta": "big"`):                                   `rope_theta is "big"`,
		llama(`"partial_rotary_factor": 0.5`):                          "whole heads",
		llama(`"num_key_value_heads": 5`):                              "not a multiple of num_key_value_heads 5",
		llama(`"num_attention_heads": 3`):                              "hidden_size 4096 is not a multiple",
		llama(`"num_attention_heads": 0`):                              "num_attention_heads is 0",
		llama(`"hidden_size": -64`):                                    "hidden_size is -64",
		llama(`"vocab_size": 1e30`):                                    "vocab_size is 1e+30",
		llama(`"num_hidden_layers": 1000000`):                          "past the limit",
		llama(`"head_dim": 63`):                                        "even",
		llama(`"hidden_act": "mish"`):                                  `hidden_act is "mish"`,
		llama(`"torch_dtype": "float8_e4m3fn"`):                        "float8_e4m3fn",
		`{"model_type": "mixtral", "num_local_experts": 1}`:            "only 1 experts",
		`{"model_type": "gpt2", "n_embd": 100}`:                        "n_embd 100 is not a multiple of n_head 12",
		`{"model_type": "qwen2", "layer_types": ["full_attention"]}`:   "layer_types has 1 entries",

		llama(`"rope_theta": 1e-300`):                                "must be a positive number",
		llama(`"rms_norm_eps": 1e300`):                               "fits float32",
		llama(`"rope_scaling": {"type": "linear", "factor": 1e-40}`): "float32 cannot hold",
		llama(`"rope_theta": NaN`):                                   `rope_theta is "NaN", but must be a number`,
		llama(`"eos_token_id": [1, 4294967298]`):                     "must be a token id",
		llama(`"head_dim": 16777216, "num_attention_heads": 1`):      "the head size 16777216 is past the limit",
		llama(`"x": ` + strings.Repeat("[", 100)):                    "nests deeper than the limit of 100",
		llama("\n\"a\": 1,\n"):                                       "not valid JSON at line 3, column 1",
		"{\x00}\x00":                                                 "save the file as UTF-8",
		"version https://git-lfs.github.com/spec/v1\n":               "git lfs pull",

		`{"model_type": "qwen3_moe", "num_experts": 4096, "num_hidden_layers": 1024}`: "past the limit of 131072 in all",
		`{"model_type": "mixtral", "intermediate_size": 16777216}`:                    "8 experts times",

		llama(`"rope_parameters": {"sliding_attention": {}}`):                "one rope for all layers",
		`{"model_type": "gemma2"}`:                                           "lacks the architecture gemma2",
		`{"model_type": "gemma3", "vision_config": {}}`:                      "vision tower",
		`{"model_type": "gemma3_text", "attn_logit_softcapping": 50}`:        "attn_logit_softcapping is 50",
		`{"model_type": "gemma3_text", "final_logit_softcapping": 30}`:       "lacks soft-capping",
		`{"model_type": "gemma3_text", "use_bidirectional_attention": true}`: "only causal",
		`{"model_type": "gemma3_text", "sliding_window": null}`:              "sliding_window is null",
	} {
		if _, err := open(t, config, ""); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "config.json") {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
}
