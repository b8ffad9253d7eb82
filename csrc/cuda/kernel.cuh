// What every variant starts from: its parameter, and tensors of any type.
// docs/guide/cuda-kernel.md describes the declaration at the top of a variant's file.
#pragma once

#include "ops.h"
#include "ptx.cuh"

using bfloat16 = __nv_bfloat16;
using float16 = __half;

// A kernel's one parameter.
template <class Args>
struct Params {
  Args args;
  float *scratch;      // as many bytes as the variant declares, with undefined contents
  unsigned *counters;  // as many as it declares: zero on entry, and to be left so
};

// A thread calls this before it touches anything but weights and the step's input buffer. Block 0
// always must, or the next kernel could pass the previous one.
DEVICE void await_inputs() {
  ptx::release_next();
  ptx::await_previous();
}

constexpr unsigned ALL_LANES = ~0u;

DEVICE int lane() { return threadIdx.x % 32; }
DEVICE int warp() { return threadIdx.x / 32; }
DEVICE int64_t thread_in_grid() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

template <class I>
DEVICE constexpr I ceil_div(I a, I b) {
  return (a + b - 1) / b;
}

template <class T>
DEVICE T *data(const Tensor &t) {
  return static_cast<T *>(t.data);
}

template <class T>
DEVICE T *shared() {
  return reinterpret_cast<T *>(ptx::shared_memory());
}

// Two 16-bit elements in one register, the first in the low half.
template <class T>
DEVICE uint32_t pack(float first, float second) {
  uint32_t bits;
  if constexpr (std::is_same_v<T, bfloat16>) {
    __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    memcpy(&bits, &pair, sizeof bits);
  } else {
    __half2 pair = __floats2half2_rn(first, second);
    memcpy(&bits, &pair, sizeof bits);
  }
  return bits;
}

template <class T>
DEVICE float2 unpack(uint32_t bits) {
  if constexpr (std::is_same_v<T, bfloat16>) {
    return make_float2(__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000));
  } else {
    __half2_raw pair;
    pair.x = bits, pair.y = bits >> 16;
    return __half22float2(pair);
  }
}

// The types of one byte that a KV cache may have.
DEVICE bool is_float8(int type) { return type == E4M3 || type == E5M2; }

// Two of them, from the low 16 bits. An e5m2 is a float16 with fewer bits.
DEVICE float2 unpack_float8(int type, uint32_t bits) {
  return unpack<float16>(type == E4M3 ? ptx::widen_e4m3(bits) : (bits & 0xff) << 8 | (bits & 0xff00) << 16);
}

// Rounds as kernels.Encode does. The GPU's own conversion would hide an infinity as a finite number.
DEVICE uint32_t to_float8(int type, float x) {
  const int digits = type == E4M3 ? 3 : 2, least = type == E4M3 ? 127 - 6 : 127 - 14;
  const float size = fminf(fabsf(x), type == E4M3 ? 448 : 57344);
  const uint32_t exponent = max(int(__float_as_uint(size) >> 23), least);
  const uint32_t shift = (exponent + 23 - digits) << 23;  // a float whose last place is the result's
  uint32_t code = ((exponent - least) << digits) + __float_as_uint(size + __uint_as_float(shift)) - shift;
  if (!(fabsf(x) < INFINITY)) code = type == E5M2 && x == x ? 0x7c : 0x7f;
  return code | __float_as_uint(x) >> 31 << 7;
}

DEVICE float get(const Tensor &t, int64_t i) {
  if (t.type == F32) return data<float>(t)[i];
  if (is_float8(t.type)) return unpack_float8(t.type, data<uint8_t>(t)[i]).x;
  return t.type == F16 ? __half2float(data<float16>(t)[i]) : __bfloat162float(data<bfloat16>(t)[i]);
}

DEVICE float get_or_zero(const Tensor &t, int64_t i) { return t.data ? get(t, i) : 0; }

DEVICE void put(const Tensor &t, int64_t i, float x) {
  if (t.type == F32)
    data<float>(t)[i] = x;
  else if (t.type == F16)
    data<float16>(t)[i] = __float2half(x);
  else if (t.type == BF16)
    data<bfloat16>(t)[i] = __float2bfloat16(x);
  else
    data<uint8_t>(t)[i] = to_float8(t.type, x);
}

DEVICE int get_int(const Tensor &t, int64_t i) { return data<int>(t)[i]; }

// The offset of a row, of one head of a row, and of one head of a slot of the KV cache.
DEVICE int64_t row_at(const Tensor &t, int64_t row) { return row * t.stride[0]; }
DEVICE int64_t head_at(const Tensor &t, int64_t row, int64_t head) {
  return row_at(t, row) + head * t.stride[1];
}
DEVICE int64_t slot_at(const Tensor &cache, int64_t slot, int64_t head) {
  return slot * cache.stride[1] + head * cache.stride[2];
}

// Eight 16-bit elements, which are one 16-byte access.
template <class T>
struct Eight {
  float v[8];

  Eight() = default;
  DEVICE explicit Eight(uint4 bits) {
    const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
    UNROLL for (int i = 0; i < 4; i++) {
      float2 pair = unpack<T>(words[i]);
      v[2 * i] = pair.x, v[2 * i + 1] = pair.y;
    }
  }
  DEVICE explicit Eight(const T *from) : Eight(*reinterpret_cast<const uint4 *>(from)) {}
  DEVICE void store(T *to) const {
    *reinterpret_cast<uint4 *>(to) =
        make_uint4(pack<T>(v[0], v[1]), pack<T>(v[2], v[3]), pack<T>(v[4], v[5]), pack<T>(v[6], v[7]));
  }
};

DEVICE float activate(int activation, float x) {
  switch (activation) {
    case SILU:
      return __fdividef(x, 1 + __expf(-x));
    case GELU:
      return x / 2 * (1 + erff(x * 0.70710678f));
    case GELU_TANH:
      return x / 2 * (1 + tanhf(0.79788456f * (x + 0.044715f * x * x * x)));
    default:
      return x < 0 ? 0 : x;
  }
}

// Instantiates `define(type, more…)` for both 16-bit types, whose names are those of a declaration's {type}.
#define FOR_16_BIT_TYPES(define, ...) define(bfloat16, __VA_ARGS__) define(float16, __VA_ARGS__)
