// hyper_pre: the weights of each row's hyper-connection, and the sum of its streams.
//
// Mapping:   a job takes a row.
// Bound:     memory.
// Numerics:  float32.
// Reference: kernels/hyper.go
#pragma once

#include "hyper.h"
#include "vec.h"

static void sum_streams(const Job *job) {
  const HyperPreArgs *a = job->args;
  const Tensor x = a->x, y = a->y;
  const int64_t row = job->index, n = y.shape[1];
  const float *weights = weigh_streams(a, row);
  for (int64_t c = 0; c < n; c += LANES) {
    vec sum = {0};
    for (int64_t i = 0; i < x.shape[1]; i++)
      sum += weights[i] * load_first(&x, head_at(&x, row, i) + c, n - c);
    store_first(&y, row_at(&y, row) + c, n - c, sum);
  }
}

static Plan plan_hyper_pre(const void *args, int threads) {
  return (Plan){.phases = {{sum_streams, ((const HyperPreArgs *)args)->y.shape[0]}}};
}

VARIANT(hyper_pre, ISA, TIER, plan_hyper_pre)
