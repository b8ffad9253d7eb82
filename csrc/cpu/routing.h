// What the ops that route share.
#pragma once

#include "tensor.h"

INLINE uint32_t mix_bits(uint32_t z) {
  z = (z ^ z >> 16) * 0x85ebca6b;
  z = (z ^ z >> 13) * 0xc2b2ae35;
  return z ^ z >> 16;
}

// An expert's merit under a random routing.
INLINE float lot_of(uint32_t draw, uint32_t salt, bool skewed, int expert) {
  return -(float)((mix_bits(mix_bits(mix_bits(draw) + salt) + expert) >> 8) + 1) * (skewed ? expert + 1 : 1);
}

// The best so many of some candidates, by insertion. Of equal ones the first is the better.
typedef struct {
  float *merits;
  int32_t *ids;
  int64_t top, seen;
} Best;

INLINE void consider(Best *b, int32_t id, float merit) {
  merit = merit != merit ? INFINITY : merit;
  int64_t i = min(b->seen++, b->top);
  for (; i > 0 && merit > b->merits[i - 1]; i--)
    if (i < b->top) b->merits[i] = b->merits[i - 1], b->ids[i] = b->ids[i - 1];
  if (i < b->top) b->merits[i] = merit, b->ids[i] = id;
}
