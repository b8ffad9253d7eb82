// hyper_post/plain: mixes each row's streams, and adds a block's result to them.
#include "tensor.h"

static void run(const Job *job) {
  const HyperPostArgs *a = job->args;
  const int64_t row = job->index, streams = a->y.shape[1];
  const float *post = (float *)a->weights.data + row_at(&a->weights, row) + streams, *matrix = post + streams;
  for (int64_t c = 0; c < a->y.shape[2]; c++) {
    float old[MAX_STREAMS], x = get(&a->x, row_at(&a->x, row) + c);
    for (int64_t i = 0; i < streams; i++) old[i] = get(&a->residual, head_at(&a->residual, row, i) + c);
    for (int64_t j = 0; j < streams; j++) {
      float sum = post[j] * x;
      for (int64_t i = 0; i < streams; i++) sum += matrix[i * streams + j] * old[i];
      put(&a->y, head_at(&a->y, row, j) + c, sum);
    }
  }
}

PLAIN_BY_ROW(hyper_post, HyperPostArgs, y, run)
