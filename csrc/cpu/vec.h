// Vectors of LANES floats: all that the tuned variants know of the instruction set.
#pragma once

#include "tensor.h"

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef uint16_t hvec __attribute__((vector_size(2 * LANES)));

// For loops over registers, whose bounds are constants once inlined.
#define UNROLL _Pragma("GCC unroll 32")

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"  // it tries to unroll before some bounds are constants
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (ivec){__VA_ARGS__})
#endif

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec choose(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }

#if LANES == 16
#define EVEN 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#define ODD 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31
INLINE vec larger(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE uvec widen(hvec h) { return (uvec)_mm512_cvtepu16_epi32((__m256i)h); }
INLINE vec widen_f16(hvec h) { return _mm512_cvtph_ps((__m256i)h); }
INLINE hvec narrow_f16(vec v) { return (hvec)_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT); }
INLINE void store_bytes(void *to, ivec v) { _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)v)); }
#elif LANES == 8
#define EVEN 0, 2, 4, 6, 8, 10, 12, 14
#define ODD 1, 3, 5, 7, 9, 11, 13, 15
INLINE vec larger(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE uvec widen(hvec h) { return (uvec)_mm256_cvtepu16_epi32((__m128i)h); }
INLINE vec widen_f16(hvec h) { return _mm256_cvtph_ps((__m128i)h); }
INLINE hvec narrow_f16(vec v) { return (hvec)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT); }
INLINE void store_bytes(void *to, ivec v) {
  __m128i halves =
      _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
  _mm_storel_epi64(to, _mm_packs_epi16(halves, halves));
}
#else
#define EVEN 0, 2, 4, 6
#define ODD 1, 3, 5, 7
INLINE void store_bytes(void *to, ivec v) { memcpy(to, (int8_t[]){v[0], v[1], v[2], v[3]}, LANES); }
#if NEON
INLINE vec larger(vec a, vec b) { return vmaxq_f32(a, b); }
INLINE uvec widen(hvec h) { return vmovl_u16(h); }
INLINE vec widen_f16(hvec h) { return vcvt_f32_f16((float16x4_t)h); }
INLINE hvec narrow_f16(vec v) { return (hvec)vcvt_f16_f32(v); }
#else
INLINE vec larger(vec a, vec b) { return choose(a > b, a, b); }
INLINE uvec widen(hvec h) { return __builtin_convertvector(h, uvec); }
INLINE vec widen_f16(hvec h) {
  uvec rest = (widen(h) & 0x7fff) << 13;  // as a float this is 2^112 too small, unless it is not finite
  return (vec)((uvec)((vec)rest * 0x1p112f) | ((uvec)((ivec)rest >= 0x7c00 << 13) & 0x7f800000) |
               (widen(h) & 0x8000) << 16);
}
static __attribute__((noinline, unused)) hvec narrow_f16(vec v) {
  return (hvec){to_f16(v[0]), to_f16(v[1]), to_f16(v[2]), to_f16(v[3])};
}
#endif
#endif

// Makes the compiler put x in a register at this point, and forget what it holds.
#if defined __x86_64__
#define KEEP(x) __asm__ volatile("" : "+v"(x))
#elif defined __aarch64__
#define KEEP(x) __asm__ volatile("" : "+w"(x))
#else
#define KEEP(x) __asm__ volatile("" : "+m"(x))
#endif

// sum + a·b, here and now. Left to itself GCC reorders a tile's multiply-adds until they spill.
INLINE vec multiply_add(vec sum, vec a, vec b) {
  sum += a * b;
  KEEP(sum);
  return sum;
}

INLINE vec load(const void *p) {
  vec v;
  memcpy(&v, p, sizeof v);
  return v;
}

INLINE void store(void *p, vec v) { memcpy(p, &v, sizeof v); }

// LANES signed bytes, as 16 bits each.
INLINE hvec extend_bytes(const void *from) {
#if LANES == 16
  return (hvec)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
#elif LANES == 8
  return (hvec)_mm_cvtepi8_epi16(_mm_loadl_epi64(from));
#elif NEON
  uint32_t word;
  memcpy(&word, from, sizeof word);
  return (hvec)vget_low_s16(vmovl_s8(vcreate_s8(word)));
#else
  const int8_t *bytes = from;
  return (hvec){bytes[0], bytes[1], bytes[2], bytes[3]};
#endif
}

// Elements of one byte, in their type's unit.
INLINE vec load_float8(int64_t type, const void *from) {
  if (type == E5M2) return widen_f16(extend_bytes(from) << 8);
  hvec h = extend_bytes(from) << 7;  // bit 14 repeats the sign, and only a NaN carries into it
  return widen_f16(h ^ ((h + 0x80) & 0x4000));
}

// As to_float8.
static __attribute__((noinline, unused)) void store_float8(int64_t type, void *to, vec v) {
  const Float8 f = float8_of(type);
  vec whole = (vec)((uvec)v & 0x7fffffff), size = choose(whole < f.largest, whole, splat(f.largest));
  uvec exponent = (uvec)larger(size, splat(from_bits(f.least << 23))) >> 23,
       shift = (exponent + 23 - f.digits) << 23;
  ivec code = (ivec)(((exponent - f.least) << f.digits) + (uvec)(size + (vec)shift) - shift);
  ivec finite = whole < INFINITY;
  code = (code & finite) | (f.infinity & ~finite) | (FLOAT8_NAN & (v != v));
  store_bytes(to, code | ((ivec)v >> 31 & -128));
}

INLINE vec load_as(int64_t type, const void *data, int64_t i) {
  if (type == F32) return load((const float *)data + i);
  if (is_float8(type)) return load_float8(type, (const char *)data + i) * float8_of(type).unit;
  hvec h;
  memcpy(&h, (const uint16_t *)data + i, sizeof h);
  return type == F16 ? widen_f16(h) : (vec)(widen(h) << 16);
}

INLINE hvec narrow_bf16(vec v) {
#if BF16_DOTS
  return (hvec)_mm512_cvtneps_pbh(v);
#else
  uvec bits = (uvec)v, rounded = bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_convertvector((uvec)choose(v == v, (vec)rounded, splat(NAN)) >> 16, hvec);
#endif
}

INLINE void store_as(int64_t type, void *data, int64_t i, vec v) {
  if (type == F32) {
    store((float *)data + i, v);
  } else if (is_float8(type)) {
    store_float8(type, (char *)data + i, v);
  } else {
    hvec h = type == F16 ? narrow_f16(v) : narrow_bf16(v);
    memcpy((uint16_t *)data + i, &h, sizeof h);
  }
}

// The first n lanes from offset i of a tensor, and zeros in the others.
INLINE vec load_first(const Tensor *t, int64_t i, int64_t n) {
  if (__builtin_expect(n >= LANES, 1)) return load_as(t->type, t->data, i);
  if (n <= 0) return splat(0);
  float some[LANES] = {0};
  for (int64_t l = 0; l < n; l++) some[l] = get(t, i + l);
  return load(some);
}

INLINE void store_first(const Tensor *t, int64_t i, int64_t n, vec v) {
  if (__builtin_expect(n >= LANES, 1)) {
    store_as(t->type, t->data, i, v);
  } else {
    float some[LANES];
    store(some, v);
    for (int64_t l = 0; l < n; l++) put(t, i + l, some[l]);
  }
}

// Converts n elements, a multiple of LANES, from offset i of a tensor.
INLINE void unpack(float *to, const Tensor *t, int64_t i, int64_t n) {
  int64_t type = t->type;
  const void *data = t->data;
  for (int64_t j = 0; j < n; j += LANES) store(to + j, load_as(type, data, i + j));
}

INLINE vec lane_numbers(void) { return (vec){EVEN} / 2; }

INLINE vec keep_first(int64_t n, vec v) { return choose(lane_numbers() < (float)n, v, splat(0)); }

// Asks for some bytes in the second cache.
INLINE void prefetch(const void *from, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += 64) __builtin_prefetch((const char *)from + i, 0, 2);
}

// Exchanges the rows and columns of a square.
INLINE void transpose(vec v[LANES]) {
  UNROLL for (int n = LANES; n > 1; n /= 2) {
    vec dealt[LANES];
    UNROLL for (int i = 0; i < LANES / 2; i++) {
      dealt[i] = SHUFFLE(v[2 * i], v[2 * i + 1], EVEN);
      dealt[LANES / 2 + i] = SHUFFLE(v[2 * i], v[2 * i + 1], ODD);
    }
    UNROLL for (int i = 0; i < LANES; i++) v[i] = dealt[i];
  }
}

// The sums of neighbouring lanes: those of a, then those of b.
INLINE vec pair_sums(vec a, vec b) { return SHUFFLE(a, b, EVEN) + SHUFFLE(a, b, ODD); }

INLINE float sum_of(vec v) {
  UNROLL for (int n = LANES; n > 1; n /= 2) v = pair_sums(v, v);
  return v[0];
}

INLINE float max_of(vec v) {
  UNROLL for (int n = LANES; n > 1; n /= 2) v = larger(SHUFFLE(v, v, EVEN), SHUFFLE(v, v, ODD));
  return v[0];
}

// A vector whose lane i is the sum of v[i], which is overwritten.
INLINE vec sums_of(vec v[LANES]) {
  UNROLL for (int n = LANES / 2; n > 0; n /= 2) {
    UNROLL for (int i = 0; i < n; i++) v[i] = pair_sums(v[2 * i], v[2 * i + 1]);
  }
  return v[0];
}

// Lane i gets what was in lane i + by, which wraps around.
INLINE vec rotate(vec v, int by) {
#ifndef __clang__
  return __builtin_shuffle(v, (ivec){EVEN} / 2 + by);
#else
  vec turned;
  UNROLL for (int i = 0; i < LANES; i++) turned[i] = v[(i + by) % LANES];
  return turned;
#endif
}

// Puts even elements and odd ones back in order.
INLINE void interleave(vec v[2]) {
  UNROLL for (int n = LANES; n > 1; n /= 2) {  // dealing them out this often comes full circle
    vec even = SHUFFLE(v[0], v[1], EVEN);
    v[1] = SHUFFLE(v[0], v[1], ODD), v[0] = even;
  }
}

// Adding this leaves the nearest integer in a float's low bits.
#define TO_INTEGER 0x1.8p23f

// Terms of a series, for a result that is good to about 2e-7, or to well within a bfloat16.
enum { EXACT = 7, ROUGH = 4 };

// 2^x, for x up to 127. It is exactly zero below -126, and a NaN stays one.
INLINE vec exp2_of(vec x, int terms) {
  // Those of Taylor's: (ln 2)^i / i!
  const float c[] = {1, 0.69314718f, 0.24022651f, 0.055504109f, 0.0096181291f, 0.0013333558f, 0.00015403530f};
  vec shifted = x + TO_INTEGER, r = x - (shifted - TO_INTEGER), series = splat(c[terms - 1]);
  UNROLL for (int i = terms - 2; i >= 0; i--) series = series * r + c[i];
  return choose(x < -126, splat(0), series * (vec)(((uvec)shifted + 127) << 23));
}
