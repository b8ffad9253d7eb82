// CUDA's arithmetic and conversions. Its approximate functions are exact here.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <immintrin.h>
#include <math.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <type_traits>

// As in CUDA, mixed arguments go through the usual arithmetic conversions, and a NaN loses.
template <class A, class B, class T = decltype(A() + B())>
constexpr T min(A a, B b) {
  if constexpr (std::is_floating_point_v<T>) return std::fmin(T(a), T(b));
  return T(a) < T(b) ? T(a) : T(b);
}

template <class A, class B, class T = decltype(A() + B())>
constexpr T max(A a, B b) {
  if constexpr (std::is_floating_point_v<T>) return std::fmax(T(a), T(b));
  return T(a) > T(b) ? T(a) : T(b);
}

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

// Conversions to integers saturate. A NaN gives 0 in 32 bits and the top bit in 64.
inline unsigned __float2uint_rn(float x) {
  if (!(x > 0)) return 0;
  return x >= 0x1p32f ? UINT_MAX : static_cast<unsigned>(rintf(x));
}

inline unsigned long long __float2ull_ru(float x) {
  if (isnan(x)) return 1ull << 63;
  if (x <= 0) return 0;
  return x >= 0x1p64f ? ULLONG_MAX : static_cast<unsigned long long>(ceilf(x));
}

// A divisor beyond 2^126 acts as an infinite one.
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126f ? x * copysignf(0, y) : x / y; }

namespace sim {

inline float reciprocal_sqrt(float x) { return 1 / sqrtf(x); }

// The toolkit's host versions of these conversions branch on the value, which is slow.

constexpr unsigned short NAN_16 = 0x7fff;

inline __nv_bfloat16 to_bf16(float x) {
  unsigned bits = __float_as_uint(x);
  unsigned short rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return __nv_bfloat16_raw{isnan(x) ? NAN_16 : rounded};
}

inline __half to_f16(float x) {
  unsigned short rounded = _cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT);
  return __half_raw{isnan(x) ? NAN_16 : rounded};
}

inline float from_f16(__half x) { return _cvtsh_ss(__half_raw(x).x); }
inline __nv_bfloat162 to_bf16_pair(float low, float high) { return {to_bf16(low), to_bf16(high)}; }
inline __half2 to_f16_pair(float low, float high) { return {to_f16(low), to_f16(high)}; }
inline float2 from_f16_pair(__half2 pair) { return {from_f16(pair.x), from_f16(pair.y)}; }

// The first two of four floats.
inline uint32_t to_halves(__m128 x) { return _mm_cvtsi128_si32(_mm_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

// The float16 that is 2^-8 of an e4m3.
inline uint32_t small_half(uint8_t code) {
  return code % 128 == 127 ? NAN_16 : (code & 128) << 8 | (code & 127) << 7;
}

inline uint32_t to_e4m3(float x) {
  if (isnan(x)) return 0x7f;
  const float size = fminf(fabsf(x), 448);
  const int exponent = ilogbf(fmaxf(size, 0x1p-6f));
  return (signbit(x) ? 128 : 0) + 8 * (exponent + 6) + int(rintf(ldexpf(size, 3 - exponent)));
}

// Loads eight f16 or bf16 elements.
inline __m256 widen_eight(const uint16_t *from, bool is_f16) {
  __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i *>(from));
  if (is_f16) return _mm256_cvtph_ps(halves);
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

}  // namespace sim

// Macros, because the toolkit or the C library has declared these names.
#define __expf expf
#define __logf logf
#define __sincosf sincosf
#define rsqrtf ::sim::reciprocal_sqrt
#define __float2bfloat16 ::sim::to_bf16
#define __floats2bfloat162_rn ::sim::to_bf16_pair
#define __float2half ::sim::to_f16
#define __floats2half2_rn ::sim::to_f16_pair
#define __half2float ::sim::from_f16
#define __half22float2 ::sim::from_f16_pair
