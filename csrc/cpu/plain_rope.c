// rope/plain: rotates the pairs of each head.
//
//: takes interleaved inverse
#include "tensor.h"

static void run(const Job *job) {
  const RopeArgs *a = job->args;
  int64_t half = a->y.shape[2] / 2, angles = row_at(&a->angles, job->index);
  for (int64_t h = 0; h < a->y.shape[1]; h++) {
    int64_t x = head_at(&a->x, job->index, h), y = head_at(&a->y, job->index, h);
    for (int64_t i = 0; i < half; i++) {
      float c = get(&a->angles, angles + i), s = get(&a->angles, angles + half + i);
      int64_t first = a->interleaved ? 2 * i : i, second = a->interleaved ? first + 1 : half + i;
      float lo = get(&a->x, x + first), hi = get(&a->x, x + second);
      if (a->inverse) s = -s;
      put(&a->y, y + first, lo * c - hi * s);
      put(&a->y, y + second, hi * c + lo * s);
    }
  }
}

PLAIN_BY_ROW(rope, RopeArgs, y, run)
