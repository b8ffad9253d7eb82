// The tuned variants that use AVX2's products of 16-bit integers.
#include <immintrin.h>

#include "tensor.h"

#define ISA "avx2int16"
#define TIER TIER_AVX2_INT16
#define LANES 8
#define REGISTERS 16
#define INT16_DOTS 1

BEGIN_TARGET("avx2,fma,f16c")
#include "tuned.h"
END_TARGET
