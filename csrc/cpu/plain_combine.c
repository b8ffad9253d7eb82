// combine/plain: y = residual + the sum of a row's experts, each times its share.
#include "tensor.h"

static void run(const Job *job) {
  const CombineArgs *a = job->args;
  const int64_t row = job->index;
  for (int64_t j = 0; j < a->y.shape[1]; j++) {
    float sum = get(&a->residual, row_at(&a->residual, row) + j);
    for (int64_t i = 0; i < a->x.shape[1]; i++)
      sum += get(&a->shares, row_at(&a->shares, row) + i) * get(&a->x, head_at(&a->x, row, i) + j);
    put(&a->y, row_at(&a->y, row) + j, sum);
  }
}

PLAIN_BY_ROW(combine, CombineArgs, y, run)
