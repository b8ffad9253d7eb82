// add: y = a + b, a vector at a time.
//
// Mapping:   a job takes ADD_ROWS rows.
// Bound:     memory.
// Numerics:  float32, with one rounding on store.
// Reference: kernels/move.go
#pragma once

#include "vec.h"

enum { ADD_ROWS = 8 };

static void add_rows(const Job *job) {
  const AddArgs args = *(const AddArgs *)job->args, *a = &args;  // a copy, which no store can change
  const int64_t n = a->y.shape[1];
  for (int64_t r = job->index * ADD_ROWS; r < min(a->y.shape[0], (job->index + 1) * ADD_ROWS); r++)
    for (int64_t j = 0; j < n; j += LANES)
      store_first(
          &a->y, row_at(&a->y, r) + j, n - j,
          load_first(&a->a, row_at(&a->a, r) + j, n - j) + load_first(&a->b, row_at(&a->b, r) + j, n - j));
}

static Plan plan_add(const void *args, int threads) {
  return (Plan){.phases = {{add_rows, ceil_div(((const AddArgs *)args)->y.shape[0], ADD_ROWS)}}};
}

VARIANT(add, ISA, TIER, plan_add)
