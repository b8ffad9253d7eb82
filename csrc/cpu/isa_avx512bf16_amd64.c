// The tuned variants that use AVX-512's dot products of bfloat16 pairs.
#include <immintrin.h>

#include "tensor.h"

#define ISA "avx512bf16"
#define TIER TIER_AVX512_BF16
#define LANES 16
#define REGISTERS 32
#define BF16_DOTS 1

BEGIN_TARGET("avx512bf16,avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,f16c")
#include "tuned.h"
END_TARGET
