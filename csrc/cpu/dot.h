// Products of weights and inputs, by the best instructions that a unit has.
//
// A word of 32 bits holds one float32 input, two of bfloat16 or four of int8.
// With INT16_DOTS, bfloat16 is first turned into integers of the same width.
// A dot adds, in each lane, the products of two such words.
#pragma once

#include "vec.h"

#ifndef BF16_DOTS
#define BF16_DOTS 0
#endif
#ifndef INT8_DOTS
#define INT8_DOTS 0
#endif
#ifndef INT16_DOTS
#define INT16_DOTS 0
#endif

// Where a stream's prefetches go. Dots of bfloat16 are the default only on AMD's processors, on which the
// first cache is quicker; other units ask for the second.
enum { STREAM_LOCALITY = BF16_DOTS ? 3 : 2 };

// Why this unit's dots do not take weights of a type as they lie, or nothing if they do.
INLINE const char *dot_misfit(int64_t type) {
  if (BF16_DOTS || INT16_DOTS) return type != BF16 ? "needs bfloat16" : 0;
  if (INT8_DOTS) return type != I8 ? "needs int8" : 0;
  return is_scaled(type) ? "needs weights without block scales" : 0;
}

// The type that inputs are given before they meet weights of a type.
INLINE int64_t input_type(int64_t type) { return type == I8 ? I8 : BF16_DOTS || INT16_DOTS ? BF16 : F32; }

// VNNI takes one side unsigned, so its weights are raised by this, and the sums start lower to match.
enum { WEIGHT_OFFSET = INT8_DOTS && LANES == 16 ? 128 : 0 };

#if INT8_DOTS && NEON
__asm__(
    ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    ".set .Lnumber_v\\n, \\n\n"
    ".endr");
#endif

// All bytes lie within ±127, so a sum of two products fits the 16 bits that some of these pass through.
INLINE ivec dot_int8(ivec sum, ivec x, ivec w) {
#if INT8_DOTS && LANES == 16
  return (ivec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)w, (__m512i)x);
#elif LANES == 16
  __m512i flipped =
      _mm512_mask_sub_epi8((__m512i)w, _mm512_movepi8_mask((__m512i)x), (__m512i){0}, (__m512i)w);
  return sum + (ivec)_mm512_madd_epi16(_mm512_maddubs_epi16(_mm512_abs_epi8((__m512i)x), flipped),
                                       _mm512_set1_epi16(1));
#elif LANES == 8
  __m256i flipped = _mm256_sign_epi8((__m256i)w, (__m256i)x);
  return sum + (ivec)_mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)x), flipped),
                                       _mm256_set1_epi16(1));
#elif INT8_DOTS
  // This is sdot, by its encoding: no way of asking for it in one function suits all compilers.
  __asm__(".inst 0x4e809400 | .Lnumber_%0 | .Lnumber_%1 << 5 | .Lnumber_%2 << 16"
          : "+w"(sum)
          : "w"(w), "w"(x));
  return sum;
#elif NEON
  int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)w), vget_low_s8((int8x16_t)x));
  return (ivec)vpadalq_s16((int32x4_t)sum, vpaddq_s16(low, vmull_high_s8((int8x16_t)w, (int8x16_t)x)));
#else
  typedef int16_t pairs __attribute__((vector_size(4 * LANES)));
  typedef uint16_t bits __attribute__((vector_size(4 * LANES)));
  pairs even = ((pairs)((bits)w << 8) >> 8) * ((pairs)((bits)x << 8) >> 8);
  ivec both = (ivec)(even + ((pairs)w >> 8) * ((pairs)x >> 8));
  return sum + ((ivec)((uvec)both << 16) >> 16) + (both >> 16);
#endif
}

// sum + x·w for words of a type, here and now. Sums of integers are integers in a vec's bits.
INLINE vec dot(int type, vec sum, vec x, vec w) {
  if (type == F32) return multiply_add(sum, x, w);
  if (type == I8) sum = (vec)dot_int8((ivec)sum, (ivec)x, (ivec)w);
#if BF16_DOTS
  if (type == BF16) sum = _mm512_dpbf16_ps(sum, (__m512bh)x, (__m512bh)w);
#elif INT16_DOTS && LANES == 16
  if (type == BF16) sum = (vec)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)x, (__m512i)w);
#elif INT16_DOTS
  if (type == BF16) sum = (vec)((ivec)sum + (ivec)_mm256_madd_epi16((__m256i)x, (__m256i)w));
#endif
  KEEP(sum);
  return sum;
}

// A word in every lane.
INLINE vec splat_word(const void *word) {
  uint32_t bits;
  memcpy(&bits, word, sizeof bits);
  return (vec)(bits + (uvec){0});
}

// Words of two bfloat16, from two numbers that are from 0 to 1, or need no rounding.
INLINE vec pair_bf16(vec first, vec second) {
  return (vec)(((uvec)first + 0x8000) >> 16 | (((uvec)second + 0x8000) & 0xffff0000));
}
