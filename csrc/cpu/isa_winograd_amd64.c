// The linear ops for AMD's AVX-512, which has adders beside its multipliers.
#include <immintrin.h>

#include "tensor.h"

#define ISA "winograd"
#define TIER TIER_AVX512_ADDERS
#define LANES 16
#define REGISTERS 32

BEGIN_TARGET("avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,f16c")
#include "tuned_winograd.h"
END_TARGET
