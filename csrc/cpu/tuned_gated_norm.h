// gated_norm: the RMS norm of each head, times the SiLU of its gate.
//
// Mapping:   a job takes a row.
// Bound:     memory.
// Numerics:  float32.
// Reference: kernels/norm.go
#pragma once

#include "activation.h"
#include "vec.h"

static void norm_and_gate(const Job *job) {
  const GatedNormArgs *a = job->args;
  const int64_t row = job->index, n = a->y.shape[2];
  for (int64_t h = 0; h < a->y.shape[1]; h++) {
    const int64_t x = head_at(&a->x, row, h), gate = head_at(&a->gate, row, h), y = head_at(&a->y, row, h);
    vec squares = {0};
    for (int64_t i = 0; i < n; i += LANES)
      squares += load_first(&a->x, x + i, n - i) * load_first(&a->x, x + i, n - i);
    const float scale = 1 / sqrtf(sum_of(squares) / n + a->eps);
    for (int64_t i = 0; i < n; i += LANES) {
      const vec normed = load_first(&a->x, x + i, n - i) * scale * load_first(&a->weight, i, n - i);
      store_first(&a->y, y + i, n - i, normed * activate(SILU, load_first(&a->gate, gate + i, n - i)));
    }
  }
}

static Plan plan_gated_norm(const void *args, int threads) {
  return (Plan){.phases = {{norm_and_gate, ((const GatedNormArgs *)args)->y.shape[0]}}};
}

VARIANT(gated_norm, ISA, TIER, plan_gated_norm)
