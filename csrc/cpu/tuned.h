// The tuned variants. They are written once over vec.h, and each isa_*.c
// compiles them under its own name. One for dots of integers or bfloat16 has fewer.
#include "tuned_ceilings.h"

#if INT16_DOTS
#include "tuned_int16.h"
#else
#include "tuned_experts.h"
#include "tuned_linear.h"
#endif

#if !INT8_DOTS && !INT16_DOTS
#include "tuned_add.h"
#include "tuned_attn_decode.h"
#include "tuned_attn_prefill.h"
#include "tuned_combine.h"
#include "tuned_index_scores.h"
#include "tuned_latent.h"
#include "tuned_norm.h"
#include "tuned_rope_kv_write.h"
#include "tuned_sample.h"
#include "tuned_score.h"
#endif

#if !INT8_DOTS && !INT16_DOTS && !BF16_DOTS
#include "tuned_causal_conv.h"
#include "tuned_clamped_swiglu.h"
#include "tuned_compress.h"
#include "tuned_delta_rule.h"
#include "tuned_gated_norm.h"
#include "tuned_hyper_post.h"
#include "tuned_hyper_pre.h"
#include "tuned_rope.h"
#include "tuned_select_keys.h"
#endif
