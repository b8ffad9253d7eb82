// norm_add: adds the RMS norm of each row to the residual stream.
//
//   x, residual, y  [rows, n]
//
// Mapping:   a job takes NORM_ROWS rows, and reads each twice.
// Bound:     memory.
// Numerics:  float32, with one rounding on store.
// Limits:    RMS norm only, of rows that are a whole number of vectors.
// Reference: kernels/fused.go
#pragma once

#include "vec.h"

enum { NORM_ROWS = 8 };

INLINE vec load_at(const Tensor *t, int64_t row, int64_t i) {
  return load_as(t->type, t->data, row_at(t, row) + i);
}

static void norm_add_rows(const Job *job) {
  const NormAddArgs *a = job->args;
  int64_t n = a->y.shape[1];
  for (int64_t r = job->index * NORM_ROWS; r < min(a->y.shape[0], (job->index + 1) * NORM_ROWS); r++) {
    vec squares = {0};
    for (int64_t i = 0; i < n; i += LANES) squares += load_at(&a->x, r, i) * load_at(&a->x, r, i);
    float scale = 1 / sqrtf(sum_of(squares) / n + a->eps);
    for (int64_t i = 0; i < n; i += LANES)
      store_as(a->y.type, a->y.data, row_at(&a->y, r) + i,
               load_at(&a->residual, r, i) + load_at(&a->x, r, i) * scale * load_at(&a->weight, 0, i));
  }
}

static Plan plan_norm_add(const void *args, int threads) {
  const NormAddArgs *a = args;
  if (a->center || a->bias.data) return (Plan){.misfit = "needs an RMS norm"};
  if (a->y.shape[1] % LANES) return (Plan){.misfit = "needs a width that is a whole number of vectors"};
  return (Plan){.phases = {{norm_add_rows, ceil_div(a->y.shape[0], NORM_ROWS)}}};
}

VARIANT(norm_add, ISA, TIER, plan_norm_add)
