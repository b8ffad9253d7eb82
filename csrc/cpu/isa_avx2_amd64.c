// The tuned variants for AVX2.
#include <immintrin.h>

#include "tensor.h"

#define ISA "avx2"
#define TIER TIER_AVX2
#define LANES 8
#define REGISTERS 16

BEGIN_TARGET("avx2,fma,f16c")
#include "tuned.h"
END_TARGET
