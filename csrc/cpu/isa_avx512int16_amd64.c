// The tuned variants that use AVX-512's dot products of 16-bit integers.
#include <immintrin.h>

#include "tensor.h"

#define ISA "avx512int16"
#define TIER TIER_AVX512_VNNI
#define LANES 16
#define REGISTERS 32
#define INT16_DOTS 1

BEGIN_TARGET("avx512vnni,avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,f16c")
#include "tuned.h"
END_TARGET
