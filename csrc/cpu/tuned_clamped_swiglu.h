// clamped_swiglu: y = gate·sigmoid(alpha·gate)·(up + shift), once both are clamped.
//
// Mapping:   a job takes a row.
// Bound:     memory.
// Numerics:  float32.
// Reference: kernels/activation.go
#pragma once

#include "activation.h"

static void gate_row(const Job *job) {
  const ClampedSwigluArgs *a = job->args;
  const int64_t width = a->y.shape[1], x = row_at(&a->x, job->index), y = row_at(&a->y, job->index);
  const vec limit = splat(a->limit), alpha = splat(a->alpha), shift = splat(a->shift);
  for (int64_t i = 0; i < width; i += LANES) {
    const int64_t at = x + (a->interleaved ? 2 * i : i), apart = a->interleaved ? LANES : width;
    const vec first = load_as(a->x.type, a->x.data, at), second = load_as(a->x.type, a->x.data, at + apart);
    vec gate = a->interleaved ? SHUFFLE(first, second, EVEN) : first;
    vec up = a->interleaved ? SHUFFLE(first, second, ODD) : second;
    gate = choose(gate > limit, limit, gate);  // so that a NaN stays one
    up = choose(up > limit, limit, choose(up < -limit, -limit, up));
    store_as(a->y.type, a->y.data, y + i, gate * sigmoid(alpha * gate) * (up + shift));
  }
}

static Plan plan_clamped_swiglu(const void *args, int threads) {
  const Tensor *y = &((const ClampedSwigluArgs *)args)->y;
  if (y->shape[1] % LANES) return (Plan){.misfit = "needs rows that are whole vectors"};
  return (Plan){.phases = {{gate_row, y->shape[0]}}};
}

VARIANT(clamped_swiglu, ISA, TIER, plan_clamped_swiglu)
