package checkpoint

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// A shape is the config.json of some well-known models, which differ only in their weights.
type shape struct {
	ids                                                string // separated by spaces
	architecture                                       string
	layers, dim, ffn, heads, kvHeads, vocab, positions float64
	theta                                              float64
	more                                               map[string]any
}

func llama3Scaling(factor float64) map[string]any {
	return map[string]any{
		"rope_type": "llama3", "factor": factor, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
		"original_max_position_embeddings": 8192.0,
	}
}

var (
	tied    = map[string]any{"tie_word_embeddings": true}
	llama31 = map[string]any{"rope_scaling": llama3Scaling(8)}
	llama32 = map[string]any{"rope_scaling": llama3Scaling(32), "tie_word_embeddings": true}
)

// object returns some keys of a config, which are given as JSON.
func object(members ...string) map[string]any {
	all := map[string]any{}
	for _, text := range members {
		if err := json.Unmarshal([]byte("{"+text+"}"), &all); err != nil {
			panic(err)
		}
	}
	return all
}

const (
	blockFP8   = `"quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}`
	deepSeekV3 = blockFP8 + `, "rms_norm_eps": 1e-6, "rope_scaling": {"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096, "mscale": 1, "mscale_all_dim": 1}`
	gptOSS     = `"sliding_window": 128, "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"]}`
)

var deepSeekV4Flash = object(blockFP8, `"rms_norm_eps": 1e-6, "expert_dtype": "fp4", "compress_ratios": [0, 0`+strings.Repeat(", 4, 128", 20)+`, 4],
	"rope_scaling": {"type": "yarn", "factor": 16, "original_max_position_embeddings": 65536}`)

// What a shape leaves out has transformers' default for its architecture.
var shapes = []shape{
	{"meta-llama/Llama-2-7b-hf meta-llama/Llama-2-7b-chat-hf",
		"llama", 32, 4096, 11008, 32, 32, 32000, 4096, 1e4, map[string]any{"torch_dtype": "float16"}},
	{"meta-llama/Meta-Llama-3-8B meta-llama/Meta-Llama-3-8B-Instruct",
		"llama", 32, 4096, 14336, 32, 8, 128256, 8192, 5e5, nil},
	{"meta-llama/Llama-3.1-8B meta-llama/Llama-3.1-8B-Instruct meta-llama/Meta-Llama-3.1-8B meta-llama/Meta-Llama-3.1-8B-Instruct",
		"llama", 32, 4096, 14336, 32, 8, 128256, 131072, 5e5, llama31},
	{"meta-llama/Llama-3.1-70B meta-llama/Llama-3.1-70B-Instruct meta-llama/Meta-Llama-3.1-70B meta-llama/Meta-Llama-3.1-70B-Instruct",
		"llama", 80, 8192, 28672, 64, 8, 128256, 131072, 5e5, llama31},
	{"meta-llama/Llama-3.2-1B meta-llama/Llama-3.2-1B-Instruct", "llama", 16, 2048, 8192, 32, 8, 128256, 131072, 5e5, llama32},
	{"meta-llama/Llama-3.2-3B meta-llama/Llama-3.2-3B-Instruct", "llama", 28, 3072, 8192, 24, 8, 128256, 131072, 5e5, llama32},
	{"TinyLlama/TinyLlama-1.1B-Chat-v1.0", "llama", 22, 2048, 5632, 32, 4, 32000, 2048, 1e4, nil},
	{"HuggingFaceTB/SmolLM2-135M HuggingFaceTB/SmolLM2-135M-Instruct", "llama", 30, 576, 1536, 9, 3, 49152, 8192, 1e5, tied},
	{"mistralai/Mistral-7B-v0.1", "mistral", 32, 4096, 14336, 32, 8, 32000, 32768, 1e4, nil},
	{"mistralai/Mistral-7B-Instruct-v0.3", "mistral", 32, 4096, 14336, 32, 8, 32768, 32768, 1e6, map[string]any{"sliding_window": nil}},
	{"mistralai/Mixtral-8x7B-v0.1 mistralai/Mixtral-8x7B-Instruct-v0.1", "mixtral", 32, 4096, 14336, 32, 8, 32000, 32768, 1e6, nil},
	{"Qwen/Qwen2.5-0.5B Qwen/Qwen2.5-0.5B-Instruct", "qwen2", 24, 896, 4864, 14, 2, 151936, 32768, 1e6, tied},
	{"Qwen/Qwen2.5-7B", "qwen2", 28, 3584, 18944, 28, 4, 152064, 131072, 1e6, nil},
	{"Qwen/Qwen2.5-7B-Instruct", "qwen2", 28, 3584, 18944, 28, 4, 152064, 32768, 1e6, nil},
	{"Qwen/Qwen3-0.6B", "qwen3", 28, 1024, 3072, 16, 8, 151936, 40960, 1e6, tied},
	{"Qwen/Qwen3-8B", "qwen3", 36, 4096, 12288, 32, 8, 151936, 40960, 1e6, nil},
	{"Qwen/Qwen3-32B", "qwen3", 64, 5120, 25600, 64, 8, 151936, 40960, 1e6, nil},
	{"Qwen/Qwen3-30B-A3B", "qwen3_moe", 48, 2048, 6144, 32, 4, 151936, 40960, 1e6, map[string]any{"head_dim": 128.0, "norm_topk_prob": true}},
	{"Qwen/Qwen3-Next-80B-A3B-Instruct", "qwen3_next", 48, 2048, 5120, 16, 2, 151936, 262144, 1e7, nil},
	{"Qwen/Qwen3.5-27B", "qwen3_5", 64, 5120, 17408, 24, 4, 248320, 262144, 1e7, object(`"linear_num_value_heads": 48`)},
	{"Qwen/Qwen3.5-35B-A3B", "qwen3_5_moe", 40, 2048, 8192, 16, 2, 248320, 262144, 1e7, nil},
	{"deepseek-ai/DeepSeek-V3 deepseek-ai/DeepSeek-R1", "deepseek_v3", 61, 7168, 18432, 128, 128, 129280, 163840, 1e4, object(deepSeekV3)},
	{"deepseek-ai/DeepSeek-V3.2", "deepseek_v32", 61, 7168, 18432, 128, 128, 129280, 163840, 1e4, object(deepSeekV3)},
	{"deepseek-ai/DeepSeek-V4-Flash", "deepseek_v4", 43, 4096, 2048, 64, 1, 129280, 1048576, 1e4, deepSeekV4Flash},
	{"zai-org/GLM-5.2", "glm_moe_dsa", 78, 6144, 12288, 64, 64, 154880, 1048576, 8e6, object(`"index_topk_freq": 4, "index_skip_topk_offset": 3`)},
	{"openai/gpt-oss-20b", "gpt_oss", 24, 2880, 2880, 64, 8, 201088, 131072, 1.5e5, object(gptOSS, `"num_local_experts": 32`)},
	{"openai/gpt-oss-120b", "gpt_oss", 36, 2880, 2880, 64, 8, 201088, 131072, 1.5e5, object(gptOSS, `"num_local_experts": 128`)},
	{"google/gemma-3-1b-it", "gemma3_text", 26, 1152, 6912, 4, 1, 262144, 32768, 1e6, map[string]any{"sliding_window": 512.0, "rms_norm_eps": 1e-6}},
	{"openai-community/gpt2 gpt2", "gpt2", 12, 768, 3072, 12, 12, 50257, 1024, 0, map[string]any{"torch_dtype": "float32"}},
}

// BuiltInIDs returns the hub ids whose shapes are built in.
func BuiltInIDs() (ids []string) {
	for _, s := range shapes {
		ids = append(ids, strings.Fields(s.ids)...)
	}
	return ids
}

// builtIn returns the config of a hub id, or nil if its shape is not built in.
func builtIn(id string) map[string]any {
	for _, s := range shapes {
		if !slices.Contains(strings.Fields(strings.ToLower(s.ids)), strings.ToLower(id)) {
			continue
		}
		config := map[string]any{
			"model_type": s.architecture, "torch_dtype": "bfloat16", "num_hidden_layers": s.layers,
			"hidden_size": s.dim, "intermediate_size": s.ffn, "num_attention_heads": s.heads,
			"num_key_value_heads": s.kvHeads, "vocab_size": s.vocab, "max_position_embeddings": s.positions,
			"rope_theta": s.theta,
		}
		if !strings.HasPrefix(s.architecture, "qwen") {
			config["rms_norm_eps"] = 1e-5
		}
		maps.Copy(config, s.more)
		return config
	}
	return nil
}
