// copy/plain: y = x.
#include "tensor.h"

static void run(const Job *job) {
  const CopyArgs *a = job->args;
  const int64_t y = row_at(&a->y, job->index), x = row_at(&a->x, job->index), n = a->y.shape[1];
  if (a->y.type == F32 && a->x.type == F32)
    memmove((float *)a->y.data + y, (float *)a->x.data + x, n * sizeof(float));
  else
    for (int64_t i = 0; i < n; i++) put(&a->y, y + i, get(&a->x, x + i));
}

PLAIN_BY_ROW(copy, CopyArgs, y, run)
