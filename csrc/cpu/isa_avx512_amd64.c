// The tuned variants for AVX-512.
#include <immintrin.h>

#include "tensor.h"

#define ISA "avx512"
#define TIER TIER_AVX512
#define LANES 16
#define REGISTERS 32

BEGIN_TARGET("avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,f16c")
#include "tuned.h"
END_TARGET
