// RMSNorm and LayerNorm of some elements, a vector at a time.
#pragma once

#include "vec.h"

// A norm's gains, and the statistics of n elements of x from `at` on.
typedef struct {
  Tensor x, weight, bias;
  int64_t at, n;
  float mean, scale;
} Normed;

INLINE Normed normed(Normed v, bool center, float eps) {
  vec sum = {0}, squares = {0};
  for (int64_t i = 0; center && i < v.n; i += LANES) sum += load_first(&v.x, v.at + i, v.n - i);
  v.mean = sum_of(sum) / v.n;
  for (int64_t i = 0; i < v.n; i += LANES) {
    const vec centered = keep_first(v.n - i, load_first(&v.x, v.at + i, v.n - i) - v.mean);
    squares += centered * centered;
  }
  v.scale = 1 / sqrtf(sum_of(squares) / v.n + eps);
  return v;
}

INLINE vec normed_at(const Normed *v, int64_t i) {
  const vec y =
      (load_first(&v->x, v->at + i, v->n - i) - v->mean) * v->scale * load_first(&v->weight, i, v->n - i);
  return v->bias.data ? y + load_first(&v->bias, i, v->n - i) : y;
}
