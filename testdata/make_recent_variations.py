"""Write more checkpoints like those of make_recent_fixtures.py, with other settings.

usage: make_recent_variations.py OUT_DIR [NAME...]
"""

import sys

from make_recent_fixtures import (
    GROUPS,
    SMALL_DELTA,
    SMALL_INDEX,
    SMALL_LATENT,
    SMALL_MOE,
    deepseek_v3,
    deepseek_v4,
    glm_dsa,
    gpt_oss,
    qwen3_5,
    qwen3_next,
    write_cases,
)


def unquantized(config):
    return {k: v for k, v in config.items() if k not in ("quantization_config", "expert_dtype")}


YARN = dict(rope_type="yarn", rope_theta=1e4, factor=4.0, original_max_position_embeddings=32,
            partial_rotary_factor=0.5)
CASES = {
    "qwen3.5-tied-yarn": (
        qwen3_5(40, 3, 3, 1, 390, interval=3, intermediate_size=56, tie_word_embeddings=True, attention_bias=True,
                rope_parameters=YARN, **SMALL_DELTA | dict(linear_num_value_heads=6, linear_conv_kernel_dim=3)),
        [], 150),
    "qwen3-next": (
        qwen3_next(48, 2, 2, 1, 384, full_attention_interval=2, intermediate_size=40, mlp_only_layers=[1],
                   norm_topk_prob=False, **SMALL_DELTA, **SMALL_MOE),
        [dict(norm_topk_prob=True)], 40),
    "deepseek-v3-no-query-latent": (
        unquantized(deepseek_v3(40, 2, 3, 390, **SMALL_LATENT | dict(q_lora_rank=None), **GROUPS, n_shared_experts=2,
                                first_k_dense_replace=0, rope_interleave=False, attention_bias=True,
                                norm_topk_prob=False, rms_norm_eps=1e-2)),
        [], 40),
    "deepseek-v3.2": (deepseek_v3(48, 2, 2, 384, **SMALL_LATENT, **SMALL_INDEX, **GROUPS), [dict(index_topk=25)], 70),
    "glm-dsa-two-indexers": (
        glm_dsa(40, 3, 3, 390, offset=1, freq=2, **SMALL_LATENT, **SMALL_INDEX, **GROUPS, attention_bias=True), [], 50),
    "deepseek-v4-three-streams": (
        unquantized(deepseek_v4(24, [4, 0], 3, 390, head_dim=20, qk_rope_head_dim=8, q_lora_rank=16, o_groups=3,
                                o_lora_rank=8, **SMALL_INDEX | dict(index_topk=5), sliding_window=7, num_hash_layers=0,
                                hc_mult=3, n_routed_experts=5, num_experts_per_tok=2, moe_intermediate_size=24,
                                scoring_func="sigmoid")),
        [], 50),
    "gpt-oss-bfloat16": (
        unquantized(gpt_oss(40, 2, 3, 1, 390, active=3, head_dim=24, intermediate_size=24, num_local_experts=5,
                            sliding_window=5, attention_bias=False)),
        [], 40),
}

write_cases(sys.argv[1], CASES, sys.argv[2:], first_seed=200)
