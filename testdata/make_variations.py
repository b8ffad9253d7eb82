"""Write more checkpoints like those of make_fixtures.py, in awkward sizes and other spellings.

usage: make_variations.py OUT_DIR
"""

import sys

from make_fixtures import decoder, gemma3, gpt2, llama3_rope, write_cases


def qwen3_moe(hidden, layers, experts, top, width, **more):
    sizes = {"num_experts": experts, "num_experts_per_tok": top, "moe_intermediate_size": width}
    return decoder("qwen3_moe", hidden, 88, layers, 4, 2, 390, head_dim=32, **sizes, **more)


V5 = {"v5_config": True}
LINEAR = {"type": "linear", "factor": 2.5}
CASES = {
    "group-of-3-biased": (decoder("llama", 72, 100, 3, 6, 2, 401, attention_bias=True, mlp_bias=True), [], V5),
    "group-of-7-head-96": (decoder("qwen2", 56, 208, 2, 7, 1, 390, head_dim=96, torch_dtype="float16"), [], {}),
    "head-256-linear": (decoder("llama", 48, 80, 1, 2, 2, 384, head_dim=256, rope_scaling=LINEAR), [], V5),
    "llama3-float32": (
        decoder("llama", 64, 96, 2, 4, 2, 384, rope_scaling=llama3_rope(8.0, 32), torch_dtype="float32"),
        [],
        V5 | {"shards": 3, "long": 300},
    ),
    "mistral-window-4": (decoder("mistral", 64, 128, 2, 4, 1, 384, sliding_window=4, hidden_act="gelu"), [], V5),
    "qwen2-late-window": (
        decoder("qwen2", 64, 128, 3, 2, 2, 384, use_sliding_window=True, sliding_window=8, max_window_layers=1),
        [{"max_window_layers": 2}],
        V5,
    ),
    "qwen3-biased-tied": (
        decoder("qwen3", 40, 72, 2, 3, 1, 384, head_dim=32, attention_bias=True, tie_word_embeddings=True),
        [],
        V5,
    ),
    "mixtral-3-of-5-window": (
        decoder("mixtral", 72, 104, 2, 6, 2, 401, num_local_experts=5, num_experts_per_tok=3, sliding_window=9),
        [{"num_experts_per_tok": 2}],
        V5 | {"shards": 3},
    ),
    "mixtral-1-of-3": (
        decoder("mixtral", 64, 48, 2, 2, 1, 384, num_local_experts=3, num_experts_per_tok=1, torch_dtype="float16"),
        [],
        {"long": 300},
    ),
    "qwen3-moe-dense-layers": (
        qwen3_moe(48, 4, 60, 4, 16, decoder_sparse_step=2, mlp_only_layers=[1]),
        [{"norm_topk_prob": True}],
        V5,
    ),
    "qwen3-moe-odd-window": (
        qwen3_moe(56, 2, 7, 7, 24, norm_topk_prob=True, use_sliding_window=True, sliding_window=5),
        [{"use_sliding_window": False}],
        {},
    ),
    "gpt2-scaled-untied": (
        gpt2(60, 3, 3, 397, n_inner=90, scale_attn_by_inverse_layer_idx=True, tie_word_embeddings=False),
        [{"scale_attn_by_inverse_layer_idx": False}],
        V5,
    ),
    "gemma3-linear-biased": (
        gemma3(72, 100, 4, 3, 1, 401, head_dim=24, query_pre_attn_scalar=10, sliding_window=5, sliding_window_pattern=3,
               rope_scaling={"rope_type": "linear", "factor": 8.0}, attention_bias=True),
        [{"rope_scaling": None}, {"rope_local_base_freq": 100.0}, {"sliding_window_pattern": 2}],
        {},
    ),
    "gemma3-types-untied": (
        gemma3(48, 80, 3, 4, 2, 384, sliding_window=7, layer_types=["full_attention", *2 * ["sliding_attention"]],
               rope_scaling={"rope_type": "linear", "factor": 4.0}, torch_dtype="float16")
        | {"tie_word_embeddings": False, "rope_theta": 5e4, "rope_local_base_freq": 300.0},
        [{"rope_scaling": None}, {"rope_theta": 1e6}, {"rope_local_base_freq": 1e4}],
        V5 | {"shards": 2},
    ),
}

write_cases(sys.argv[1], CASES, first_seed=100)
