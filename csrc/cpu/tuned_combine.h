// combine: the sum of a row's experts, a vector at a time.
//
// Mapping:   a job takes a row.
// Bound:     memory.
// Numerics:  float32 sums, in the order of the row's experts.
// Reference: kernels/experts.go
#pragma once

#include "vec.h"

static void combine_row(const Job *job) {
  const CombineArgs args = *(const CombineArgs *)job->args, *a = &args;  // a copy, which no store can change
  const int64_t row = job->index, n = a->y.shape[1];
  const float *shares = (float *)a->shares.data + row_at(&a->shares, row);
  for (int64_t j = 0; j < n; j += LANES) {
    vec sum = load_first(&a->residual, row_at(&a->residual, row) + j, n - j);
    for (int64_t i = 0; i < a->x.shape[1]; i++)
      sum += shares[i] * load_first(&a->x, head_at(&a->x, row, i) + j, n - j);
    store_first(&a->y, row_at(&a->y, row) + j, n - j, sum);
  }
}

static Plan plan_combine(const void *args, int threads) {
  return (Plan){.phases = {{combine_row, ((const CombineArgs *)args)->y.shape[0]}}};
}

VARIANT(combine, ISA, TIER, plan_combine)
