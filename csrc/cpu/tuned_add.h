// add: y = a + b, a vector at a time.
//
// Mapping:   a job takes whole rows, with about ADD_ELEMENTS in all.
// Bound:     memory.
// Numerics:  float32, with one rounding on store.
// Reference: kernels/move.go
#pragma once

#include "vec.h"

enum { ADD_ELEMENTS = 1 << 14 };

static void add_rows(const Job *job) {
  const AddArgs args = *(const AddArgs *)job->args, *a = &args;  // a copy, which no store can change
  const int64_t rows = a->y.shape[0], n = a->y.shape[1];
  for (int64_t r = rows * job->index / job->count; r < rows * (job->index + 1) / job->count; r++)
    for (int64_t j = 0; j < n; j += LANES)
      store_first(
          &a->y, row_at(&a->y, r) + j, n - j,
          load_first(&a->a, row_at(&a->a, r) + j, n - j) + load_first(&a->b, row_at(&a->b, r) + j, n - j));
}

static Plan plan_add(const void *args, int threads) {
  const int64_t *shape = ((const AddArgs *)args)->y.shape;
  return (Plan){.phases = {{add_rows, min(shape[0], ceil_div(shape[0] * shape[1], ADD_ELEMENTS))}}};
}

VARIANT(add, ISA, TIER, plan_add)
