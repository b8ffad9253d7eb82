// The tuned variants. They are written once over vec.h, and each isa_*.c
// compiles them under its own name.
#include "tuned_attn_decode.h"
#include "tuned_attn_prefill.h"
#include "tuned_ceilings.h"
#include "tuned_linear.h"
#include "tuned_rope_kv_write.h"
