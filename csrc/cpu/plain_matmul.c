// matmul/plain: y = x·wᵀ + bias, with a job for each panel of w.
#include "tensor.h"

// Reads a row of x as it is multiplied: beside int8 weights, quantised block by block.
static void read_row(float *x, const MatmulArgs *a, int64_t row) {
  int64_t n = a->x.shape[1];
  for (int64_t k = 0; k < n; k++) x[k] = get(&a->x, row_at(&a->x, row) + k);
  for (int64_t block = 0; a->w.type == I8 && block < n; block += QUANT_BLOCK) {
    int64_t end = min(block + QUANT_BLOCK, n);
    Quantizer q = quantizer(x + block, end - block);
    for (int64_t k = block; k < end; k++) x[k] = quantize(q, x[k]) * q.scale;
  }
}

static void run(const Job *job) {
  const MatmulArgs *a = job->args;
  for (int64_t r = 0; r < a->y.shape[0]; r++) {
    read_row(job->local, a, r);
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
