// sigmoid_mul/plain: y = x·sigmoid(gate).
#include "scalar.h"

static void run(const Job *job) {
  const SigmoidMulArgs *a = job->args;
  const int64_t row = job->index, gates = row_at(&a->gate, row);
  for (int64_t i = 0; i < a->y.shape[1]; i++) {
    const float gate = get(&a->gate, gates + min(i, a->gate.shape[1] - 1));
    put(&a->y, row_at(&a->y, row) + i, get(&a->x, row_at(&a->x, row) + i) * logistic(gate));
  }
}

PLAIN_BY_ROW(sigmoid_mul, SigmoidMulArgs, y, run)
