// Small functions of one element or one row. Users' files include tensor.h, so a new name there could clash
// with theirs.
#pragma once

#include "tensor.h"

INLINE float get_or_zero(const Tensor *t, int64_t i) { return t->data ? get(t, i) : 0; }

INLINE int64_t sequence_of(const Tensor *row_starts, int64_t row) {
  int64_t seq = 0;
  while (get_int(row_starts, seq + 1) <= row) seq++;
  return seq;
}

INLINE float logistic(float x) { return 1 / (1 + expf(-x)); }
INLINE float softplus(float x) { return (x < 0 ? 0 : x) + log1pf(expf(-fabsf(x))); }

INLINE float activation_of(int activation, float x) {
  switch (activation) {
    case SILU:
      return x / (1 + expf(-x));
    case GELU:
      return x / 2 * (1 + erff(x * sqrtf(0.5f)));
    case GELU_TANH:
      return x / 2 * (1 + tanhf(sqrtf(2 / M_PI) * (x + 0.044715f * x * x * x)));
    default:
      return x < 0 ? 0 : x;
  }
}
