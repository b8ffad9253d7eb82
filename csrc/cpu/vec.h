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
#elif LANES == 8
#define EVEN 0, 2, 4, 6, 8, 10, 12, 14
#define ODD 1, 3, 5, 7, 9, 11, 13, 15
INLINE vec larger(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE uvec widen(hvec h) { return (uvec)_mm256_cvtepu16_epi32((__m128i)h); }
INLINE vec widen_f16(hvec h) { return _mm256_cvtph_ps((__m128i)h); }
INLINE hvec narrow_f16(vec v) { return (hvec)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT); }
#else
#define EVEN 0, 2, 4, 6
#define ODD 1, 3, 5, 7
INLINE vec larger(vec a, vec b) { return choose(a > b, a, b); }
INLINE uvec widen(hvec h) { return __builtin_convertvector(h, uvec); }
INLINE vec widen_f16(hvec h) { return (vec){from_f16(h[0]), from_f16(h[1]), from_f16(h[2]), from_f16(h[3])}; }
INLINE hvec narrow_f16(vec v) { return (hvec){to_f16(v[0]), to_f16(v[1]), to_f16(v[2]), to_f16(v[3])}; }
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

INLINE vec load_as(int64_t type, const void *data, int64_t i) {
  if (type == F32) return load((const float *)data + i);
  hvec h;
  memcpy(&h, (const uint16_t *)data + i, sizeof h);
  return type == F16 ? widen_f16(h) : (vec)(widen(h) << 16);
}

INLINE hvec narrow_bf16(vec v) {
  uvec bits = (uvec)v, rounded = bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_convertvector((uvec)choose(v == v, (vec)rounded, splat(NAN)) >> 16, hvec);
}

INLINE void store_as(int64_t type, void *data, int64_t i, vec v) {
  if (type == F32) {
    store((float *)data + i, v);
  } else {
    hvec h = type == F16 ? narrow_f16(v) : narrow_bf16(v);
    memcpy((uint16_t *)data + i, &h, sizeof h);
  }
}

// The first n lanes from offset i of a tensor, and zeros in the others.
INLINE vec load_first(const Tensor *t, int64_t i, int64_t n) {
  if (__builtin_expect(n >= LANES, 1)) return load_as(t->type, t->data, i);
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

// e^x to about 2e-7, for x up to 88. It is exactly zero below -87, and a NaN stays one.
INLINE vec exp_of(vec x) {
  const float shift = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  vec shifted = x * (float)M_LOG2E + shift, n = shifted - shift;
  vec r = x - n * 0.693359375f + n * 2.12194440e-4f;  // x - n·ln 2, in two exact pieces
  vec series = splat(1 / 720.f);
  UNROLL for (int i = 0; i < 6; i++) series =
      series * r + (float[]){1 / 120.f, 1 / 24.f, 1 / 6.f, 0.5f, 1, 1}[i];
  return choose(x < -87, splat(0), series * (vec)(((uvec)shifted + 127) << 23));
}
