// The norm of one row by one block, with 16-byte accesses.
#pragma once

#include "reduce.cuh"

// A norm's weight: of the activations' type, or float32 where that would lose bits, as in Gemma.
struct Gains {
  const void *data;
  bool wide = false;

  DEVICE Gains(const void *narrow) : data(narrow) {}
  DEVICE Gains(const Tensor &t) : data(t.data), wide(t.type == F32) {}

  // The first 16 bytes of the eight from k on. Any others lie in the same sector, so they come along.
  DEVICE uint4 head(int k) const { return static_cast<const uint4 *>(data)[k / 8 << wide]; }

  template <class T>
  DEVICE Eight<T> eight(int k, uint4 head) const {
    if (!wide) return Eight<T>(head);
    const uint4 tail = static_cast<const uint4 *>(data)[k / 4 + 1];
    const uint32_t words[] = {head.x, head.y, head.z, head.w, tail.x, tail.y, tail.z, tail.w};
    Eight<T> e;
    UNROLL for (int i = 0; i < 8; i++) e.v[i] = __uint_as_float(words[i]);
    return e;
  }

  template <class T>
  DEVICE Eight<T> eight(int k) const {
    return eight<T>(k, head(k));
  }
};

// n is a multiple of 8, and bias and residual may be null. It needs 128 bytes of shared memory.
template <class T>
DEVICE void norm_row(T *y, const T *x, Gains weight, const T *bias, int n, float eps, bool center,
                     const T *residual = nullptr) {
  float mean = 0, squares = 0;
  if (center) {
    for (int k = 8 * threadIdx.x; k < n; k += 8 * blockDim.x) {
      Eight<T> e(x + k);
      UNROLL for (int i = 0; i < 8; i++) mean += e.v[i];
    }
    mean = block_sum(mean, shared<float>()) / n;
  }
  for (int k = 8 * threadIdx.x; k < n; k += 8 * blockDim.x) {
    Eight<T> e(x + k);
    UNROLL for (int i = 0; i < 8; i++) squares += (e.v[i] - mean) * (e.v[i] - mean);
  }
  float scale = rsqrtf(block_sum(squares, shared<float>()) / n + eps);
  for (int k = 8 * threadIdx.x; k < n; k += 8 * blockDim.x) {
    Eight<T> e(x + k), w = weight.eight<T>(k), b = bias ? Eight<T>(bias + k) : Eight<T>{};
    UNROLL for (int i = 0; i < 8; i++) e.v[i] = (e.v[i] - mean) * scale * w.v[i] + b.v[i];
    if (residual) {
      Eight<T> r(residual + k);
      UNROLL for (int i = 0; i < 8; i++) e.v[i] += r.v[i];
    }
    e.store(y + k);
  }
}
