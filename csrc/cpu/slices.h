// What the variants share that cut a sequence's keys into slices, and give heads turns along the lanes.
#pragma once

#include "dot.h"

// Each thread gets a slice or more, and about as many as the others.
INLINE int64_t slices_for_each(int64_t count, int threads) {
  return threads % count == 0 ? threads / count : ceil_div(4 * threads, count);
}

// Each lane becomes the largest of those that are a multiple of `apart` from it.
INLINE vec max_across(vec v, int apart) {
  UNROLL for (int by = apart; by < LANES; by *= 2) v = larger(v, rotate(v, by));
  return v;
}
