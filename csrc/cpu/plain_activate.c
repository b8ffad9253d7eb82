// activate/plain: y = f(x), or f(gate)·up if x is twice as wide as y.
#include "scalar.h"

static void run(const Job *job) {
  const ActivateArgs *a = job->args;
  int64_t width = a->y.shape[1], x = row_at(&a->x, job->index), y = row_at(&a->y, job->index);
  for (int64_t i = 0; i < width; i++) {
    float up = a->x.shape[1] > width ? get(&a->x, x + width + i) : 1;
    put(&a->y, y + i, activation_of(a->activation, get(&a->x, x + i)) * up);
  }
}

PLAIN_BY_ROW(activate, ActivateArgs, y, run)
