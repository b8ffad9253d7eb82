// Block-scaled weights, from the panels that tensor.h describes into registers.
//
// Codes become floats that are off by a power of two, which their block's scale makes good.
// None is a subnormal float32, which some processors multiply a hundred times more slowly.
#pragma once

#include "dot.h"

// How many inputs have a panel's codes in one cache line, and where a lane's first lie in it.
INLINE int inputs_in_line(int type) { return type == FP8 ? 4 : 8; }
INLINE int lane_at(int type, int lane) { return lane * (type == FP8 ? 2 : 4); }

// The first or second e4m3 of each lane's 16 bits, over E4M3_FACTOR.
INLINE vec e4m3_of(const char *line, int second) {
  typedef int16_t signed_hvec __attribute__((vector_size(2 * LANES)));
  hvec pairs;
  memcpy(&pairs, line, sizeof pairs);
  return widen_f16((hvec)((signed_hvec)(second ? pairs : pairs << 8) >> 1) & 0xbf80);
}

// Code i of the eight e2m1 in each lane, over E2M1_FACTOR.
#if LANES == 16
#define E2M1_FACTOR 1
INLINE vec e2m1_of(const char *line, int i) {
  const vec values = {E2M1_VALUES, -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
  return _mm512_permutexvar_ps((__m512i)((uvec)load(line) >> 4 * i), values);
}
#elif LANES == 8 || NEON
// Twice each value is an integer, which a table of bytes holds. The lane's other bytes look up zero.
#define E2M1_FACTOR 0x1p-25f
#define DOUBLED 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12
INLINE vec e2m1_of(const char *line, int i) {
  uvec words = (uvec)load(line), index = (i == 7 ? words >> 4 : words << (24 - 4 * i)) & 0x0f000000;
#if NEON
  return __builtin_convertvector((ivec)vqtbl1q_s8((int8x16_t){DOUBLED}, (uint8x16_t)index), vec);
#else
  return __builtin_convertvector(
      (ivec)_mm256_shuffle_epi8(_mm256_setr_epi8(DOUBLED, DOUBLED), (__m256i)index), vec);
#endif
}
#else
#define E2M1_FACTOR -1
INLINE vec e2m1_of(const char *line, int i) {
  uvec top = (uvec)load(line) << (28 - 4 * i);
  vec normal = (vec)((top >> 6 & 7 << 22) + to_bits(-0.5f));  // which has -0.5 and -0.75 for 0 and -0.5
  return (vec)((uvec)larger(normal, 2 * normal + 1) ^ (top & 0x80000000));
}
#endif

// Word i of the weights that lie side by side in a line, without their scales.
#if BF16_DOTS
typedef int16_t pairs __attribute__((vector_size(4 * LANES)));

// The entries of a table of 128 bytes that the low 7 bits of each code name. This is VBMI, which a few
// processors with dots lack: as assembly, it gives the compiler no leave to use that anywhere else.
INLINE __m512i e4m3_entries(const uint8_t table[128], __m512i codes) {
  __asm__("vpermi2b %2, %1, %0" : "+v"(codes) : "v"(load(table)), "v"(load(table + 64)));
  return codes;
}
INLINE bool can_read_e4m3(void) { return __builtin_cpu_supports("avx512vbmi"); }

// Pair i of the two that each lane has in a line, over E4M3_FACTOR. Shifts would leave the first eight codes
// subnormal, which dots take as zero, so both bytes of each bfloat16 come from tables.
INLINE vec e4m3_pair(const char *line, int i) {
#define EIGHT_FROM(n) n, n + 0x10, n + 0x20, n + 0x30, n + 0x40, n + 0x50, n + 0x60, n + 0x70
#define SIXTEEN EIGHT_FROM(0), EIGHT_FROM(0x80)
  // clang-format off
  static const uint8_t lows[128] = {0, 0, 0x80, 0xc0, 0, 0x20, 0x40, 0x60, EIGHT_FROM(0x80),
                                    SIXTEEN, SIXTEEN, SIXTEEN, SIXTEEN, SIXTEEN, SIXTEEN, SIXTEEN};
  static const uint8_t highs[128] = {0, 0x37, 0x37, 0x37, [4 ... 15] = 0x38, [16 ... 31] = 0x39,
                                     [32 ... 47] = 0x3a, [48 ... 63] = 0x3b, [64 ... 79] = 0x3c,
                                     [80 ... 95] = 0x3d, [96 ... 111] = 0x3e, [112 ... 127] = 0x3f};
  // clang-format on
  const __m512i codes = _mm512_permutexvar_epi64((__m512i){0, 4, 1, 5, 2, 6, 3, 7}, (__m512i)load(line));
  const __m512i low = e4m3_entries(lows, codes),
                high = e4m3_entries(highs, codes) | (codes & _mm512_set1_epi8(INT8_MIN));
  return (vec)(i ? _mm512_unpackhi_epi8(low, high) : _mm512_unpacklo_epi8(low, high));
}

// Codes i and i + 4 of the eight e2m1 in each lane, which one shift brings to the ends of its halves. The
// table stands twice, as a fifth bit is left in each index.
INLINE vec e2m1_pair(const char *line, int i) {
#define SIZES(sign)                                                                               \
  sign, sign | 0x3f00, sign | 0x3f80, sign | 0x3fc0, sign | 0x4000, sign | 0x4040, sign | 0x4080, \
      sign | 0x40c0
  const pairs values = {SIZES(0), SIZES(INT16_MIN), SIZES(0), SIZES(INT16_MIN)};
  return (vec)_mm512_permutexvar_epi16((__m512i)((uvec)load(line) >> 4 * i), (__m512i)values);
}

// Inputs in the order in which the codes of a type meet them.
INLINE vec in_order_of(int64_t type, vec x) {
  return is_scaled(type) && type != FP8 ? SHUFFLE(x, x, 0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15)
                                        : x;
}

INLINE vec codes_of(int type, const char *line, int i) {
  return type == FP8 ? e4m3_pair(line, i) : e2m1_pair(line, i);
}
#else
INLINE bool can_read_e4m3(void) { return true; }
INLINE vec in_order_of(int64_t type, vec x) { return x; }

INLINE vec codes_of(int type, const char *line, int i) {
  return type == FP8 ? e4m3_of(line + i / 2 * 2 * PANEL, i % 2) : e2m1_of(line, i);
}
#endif

// What the codes of the block that starts at input k are multiplied by, from a lane of a panel on.
INLINE vec scales_of(int type, const char *panel, int lane, uint64_t k) {
  const uint64_t block = k % SCALED_PIECE / scale_block(type);
  const char *at = panel + block_scale_at(type, lane, k);
  if (type == FP8) return load(at) * E4M3_FACTOR;
  if (type == MXFP4) return (vec)(((uvec)load(at - block) >> 8 * block & 0xff) << 23) * E2M1_FACTOR;
  return e4m3_of(at - block % 2, block % 2) * (E4M3_FACTOR * E2M1_FACTOR);
}

// Whether a weight times its block's scale fits the type that it is multiplied in.
INLINE bool can_widen(int64_t type) { return is_scaled(type) && !(BF16_DOTS && type == FP8); }

INLINE vec scaled_word(int type, const char *line, int i, vec scale) {
  if (BF16_DOTS) return pair_bf16(e2m1_of(line, i) * scale, e2m1_of(line, i + 4) * scale);
  return codes_of(type, line, i) * scale;
}

INLINE void widen_as(int type, float *to, const char *panel, int64_t from, int64_t end) {
  const int together = inputs_in_line(type), in_word = inputs_in_word(input_type(type));
  for (int64_t block = from; block < end; block += scale_block(type))
    UNROLL for (int lane = 0; lane < PANEL; lane += LANES) {
      const vec scale = scales_of(type, panel, lane, block);
      const char *line = panel + code_at(type, lane, block);
      for (int64_t k = block; k < min(block + scale_block(type), end);
           k += together, line += code_bytes(type, together))
        UNROLL for (int i = 0; i < together / in_word; i++)
            store(to + ((k - from) / in_word + i) * PANEL + lane, scaled_word(type, line, i, scale));
    }
}

// Writes a panel's weights for the inputs from `from`, where a piece starts, to `end` as a panel
// of the inputs' type has them, and up to 7 more. They still lack the scales of their rows.
static __attribute__((unused)) void widen_scaled(int64_t type, float *to, const char *panel, int64_t from,
                                                 int64_t end) {
  if (type == FP8 && can_widen(FP8) && wanted(FP8)) widen_as(FP8, to, panel, from, end);
  if (type == MXFP4 && wanted(MXFP4)) widen_as(MXFP4, to, panel, from, end);
  if (type == NVFP4 && wanted(NVFP4)) widen_as(NVFP4, to, panel, from, end);
}
