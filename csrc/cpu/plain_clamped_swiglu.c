// clamped_swiglu/plain: y = gate·sigmoid(alpha·gate)·(up + shift), once both are clamped.
#include "scalar.h"

static void run(const Job *job) {
  const ClampedSwigluArgs *a = job->args;
  const int64_t width = a->y.shape[1], x = row_at(&a->x, job->index);
  const float limit = a->limit, alpha = a->alpha, shift = a->shift;
  for (int64_t i = 0; i < width; i++) {
    float gate = get(&a->x, x + (a->interleaved ? 2 * i : i));
    float up = get(&a->x, x + (a->interleaved ? 2 * i + 1 : width + i));
    gate = gate > limit ? limit : gate;  // so that a NaN stays one
    up = up > limit ? limit : up < -limit ? -limit : up;
    put(&a->y, row_at(&a->y, job->index) + i, gate * logistic(alpha * gate) * (up + shift));
  }
}

PLAIN_BY_ROW(clamped_swiglu, ClampedSwigluArgs, y, run)
