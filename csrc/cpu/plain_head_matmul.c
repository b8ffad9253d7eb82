// head_matmul/plain: y = x·wᵀ for each head, with a job for each head of each row.
#include "tensor.h"

static void run(const Job *job) {
  const HeadMatmulArgs *a = job->args;
  const int64_t heads = a->y.shape[1], n = a->y.shape[2], row = job->index / heads, h = job->index % heads;
  read_inputs(job->local, &a->x, head_at(&a->x, row, h), &a->w);
  for (int64_t j = 0; j < n; j++) {
    float sum = 0;
    for (int64_t k = 0; k < a->w.shape[1]; k++) sum += job->local[k] * weight_of(&a->w, h * n + j, k);
    put(&a->y, head_at(&a->y, row, h) + j, sum);
  }
}

static Plan plan(const void *args, int threads) {
  const HeadMatmulArgs *a = args;
  return (Plan){.phases = {{run, a->y.shape[0] * a->y.shape[1]}}, .local_floats = a->w.shape[1]};
}

VARIANT(head_matmul, "plain", TIER_PLAIN, plan)
