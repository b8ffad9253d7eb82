// scale/plain: y = factor·x.
#include "tensor.h"

static void run(const Job *job) {
  const ScaleArgs *a = job->args;
  for (int64_t r = job->index, i = 0; i < a->y.shape[1]; i++)
    put(&a->y, row_at(&a->y, r) + i, (float)a->factor * get(&a->x, row_at(&a->x, r) + i));
}

PLAIN_BY_ROW(scale, ScaleArgs, y, run)
