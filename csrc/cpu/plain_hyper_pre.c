// hyper_pre/plain: the weights of each row's hyper-connection, and the sum of its streams.
#include "hyper.h"

static void run(const Job *job) {
  const HyperPreArgs *a = job->args;
  const int64_t row = job->index, streams = a->x.shape[1];
  const float *weights = weigh_streams(a, row);
  for (int64_t j = 0; j < a->y.shape[1]; j++) {
    float sum = 0;
    for (int64_t i = 0; i < streams; i++) sum += weights[i] * get(&a->x, head_at(&a->x, row, i) + j);
    put(&a->y, row_at(&a->y, row) + j, sum);
  }
}

PLAIN_BY_ROW(hyper_pre, HyperPreArgs, y, run)
