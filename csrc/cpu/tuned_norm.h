// norm and norm_add: RMSNorm or LayerNorm of each head of each row, or of each row onto the residual stream.
//
// Mapping:   a job takes a row, and reads each head two or three times.
// Bound:     memory.
// Numerics:  float32, with one rounding on store.
// Reference: kernels/norm.go, kernels/fused.go
#pragma once

#include "normed.h"

static void norm_row(const Job *job) {
  const NormArgs *a = job->args;
  const Tensor y = a->y;
  for (int64_t h = 0, n = y.shape[2]; h < y.shape[1]; h++) {
    const Normed v =
        normed((Normed){a->x, a->weight, a->bias, head_at(&a->x, job->index, h), n}, a->center, a->eps);
    for (int64_t i = 0; i < n; i += LANES)
      store_first(&y, head_at(&y, job->index, h) + i, n - i, normed_at(&v, i));
  }
}

static void norm_add_row(const Job *job) {
  const NormAddArgs *a = job->args;
  const Tensor y = a->y, residual = a->residual;
  const int64_t row = job->index, n = y.shape[1];
  const Normed v = normed((Normed){a->x, a->weight, a->bias, row_at(&a->x, row), n}, a->center, a->eps);
  for (int64_t i = 0; i < n; i += LANES)
    store_first(&y, row_at(&y, row) + i, n - i,
                load_first(&residual, row_at(&residual, row) + i, n - i) + normed_at(&v, i));
}

static Plan plan_norm(const void *args, int threads) {
  return (Plan){.phases = {{norm_row, ((const NormArgs *)args)->y.shape[0]}}};
}

static Plan plan_norm_add(const void *args, int threads) {
  return (Plan){.phases = {{norm_add_row, ((const NormAddArgs *)args)->y.shape[0]}}};
}

VARIANT(norm, ISA, TIER, plan_norm)
VARIANT(norm_add, ISA, TIER, plan_norm_add)
