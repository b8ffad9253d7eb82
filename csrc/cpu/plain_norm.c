// norm/plain: RMSNorm or LayerNorm of each head of each row.
#include "scalar.h"

static void run(const Job *job) {
  const NormArgs *a = job->args;
  int64_t n = a->y.shape[2];
  for (int64_t h = 0; h < a->y.shape[1]; h++) {
    int64_t x = head_at(&a->x, job->index, h), y = head_at(&a->y, job->index, h);
    double mean = 0, squares = 0;
    for (int64_t i = 0; a->center && i < n; i++) mean += get(&a->x, x + i) / (double)n;
    for (int64_t i = 0; i < n; i++) squares += (get(&a->x, x + i) - mean) * (get(&a->x, x + i) - mean);
    double scale = 1 / sqrt(squares / n + a->eps);
    for (int64_t i = 0; i < n; i++) {
      float bias = get_or_zero(&a->bias, i);
      put(&a->y, y + i, (get(&a->x, x + i) - mean) * scale * get(&a->weight, i) + bias);
    }
  }
}

PLAIN_BY_ROW(norm, NormArgs, y, run)
