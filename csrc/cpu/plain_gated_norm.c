// gated_norm/plain: the RMS norm of each head, times the SiLU of its gate.
#include "scalar.h"

static void run(const Job *job) {
  const GatedNormArgs *a = job->args;
  const int64_t row = job->index, n = a->y.shape[2];
  for (int64_t h = 0; h < a->y.shape[1]; h++) {
    const int64_t x = head_at(&a->x, row, h);
    double squares = 0;
    for (int64_t i = 0; i < n; i++) squares += (double)get(&a->x, x + i) * get(&a->x, x + i);
    const float scale = 1 / sqrt(squares / n + a->eps);
    for (int64_t i = 0; i < n; i++) {
      const float gate = get(&a->gate, head_at(&a->gate, row, h) + i);
      put(&a->y, head_at(&a->y, row, h) + i,
          get(&a->x, x + i) * scale * get(&a->weight, i) * gate * logistic(gate));
    }
  }
}

PLAIN_BY_ROW(gated_norm, GatedNormArgs, y, run)
