// rope: rotates the pairs of each head, a vector of pairs at a time.
//
//   x, y    [rows, heads, dim]
//   angles  [rows, dim]         cosines, then sines
//
// Mapping:   a job takes a row. Interleaved pairs are dealt into two vectors.
// Bound:     memory.
// Numerics:  float32, with one rounding on store.
// Limits:    half a head is a whole number of vectors.
// Reference: kernels/rope.go
//
//: takes interleaved inverse
#pragma once

#include "vec.h"

// Gives a the even lanes of the two, and b the odd.
INLINE void deal(vec *a, vec *b) {
  const vec even = SHUFFLE(*a, *b, EVEN);
  *b = SHUFFLE(*a, *b, ODD), *a = even;
}

static void rotate_pairs(const Job *job) {
  const RopeArgs args = *(const RopeArgs *)job->args, *a = &args;  // a copy, which no store can change
  const int64_t row = job->index, half = a->y.shape[2] / 2, angles = row_at(&a->angles, row);
  for (int64_t i = 0; i < half; i += LANES) {
    const vec c = load_as(a->angles.type, a->angles.data, angles + i),
              s = load_as(a->angles.type, a->angles.data, angles + half + i) * (a->inverse ? -1.0f : 1.0f);
    const int64_t first = a->interleaved ? 2 * i : i, second = first + (a->interleaved ? LANES : half);
    for (int64_t h = 0; h < a->y.shape[1]; h++) {
      const int64_t x = head_at(&a->x, row, h), y = head_at(&a->y, row, h);
      vec lo = load_as(a->x.type, a->x.data, x + first), hi = load_as(a->x.type, a->x.data, x + second);
      if (a->interleaved) deal(&lo, &hi);
      const vec turned = lo * c - hi * s;
      hi = hi * c + lo * s, lo = turned;
      if (a->interleaved) UNROLL for (int n = LANES; n > 1; n /= 2) deal(&lo, &hi);  // back to their order
      store_as(a->y.type, a->y.data, y + first, lo);
      store_as(a->y.type, a->y.data, y + second, hi);
    }
  }
}

static Plan plan_rotate_pairs(const void *args, int threads) {
  const Tensor *y = &((const RopeArgs *)args)->y;
  if (y->shape[2] % (2 * LANES))
    return (Plan){.misfit = "needs a head size that is an even number of vectors"};
  return (Plan){.phases = {{rotate_pairs, y->shape[0]}}};
}

VARIANT(rope, ISA, TIER, plan_rotate_pairs)
