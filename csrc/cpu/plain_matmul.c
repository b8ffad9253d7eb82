// matmul/plain: y = x·wᵀ + bias, with a job for each panel of w.
#include "tensor.h"

static void run(const Job *job) {
  const MatmulArgs *a = job->args;
  for (int64_t r = 0; r < a->y.shape[0]; r++) {
    read_inputs(job->local, &a->x, row_at(&a->x, r), &a->w);
    for (int64_t j = job->index * PANEL; j < min((job->index + 1) * PANEL, a->y.shape[1]); j++) {
      float sum = a->bias.data ? get(&a->bias, j) : 0;
      for (int64_t k = 0; k < a->x.shape[1]; k++) sum += job->local[k] * weight_of(&a->w, j, k);
      put(&a->y, row_at(&a->y, r) + j, sum);
    }
  }
}

static Plan plan(const void *args, int threads) {
  const MatmulArgs *a = args;
  return (Plan){.phases = {{run, ceil_div(a->y.shape[1], PANEL)}}, .local_floats = a->x.shape[1]};
}

VARIANT(matmul, "plain", TIER_PLAIN, plan)
