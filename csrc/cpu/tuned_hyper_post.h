// hyper_post: a block's result and the old streams, mixed into the new ones.
//
// Mapping:   a job takes some columns of a row, and reads all their streams before it writes one.
// Bound:     memory.
// Numerics:  float32.
// Reference: kernels/hyper.go
#pragma once

#include "vec.h"

enum { MIXED_COLUMNS = 1024 };

INLINE void mix_as(int streams, const Job *job) {
  const HyperPostArgs args = *(const HyperPostArgs *)job->args,
                      *a = &args;  // a copy, which no store can change
  const int64_t parts = job->count / a->y.shape[0], row = job->index / parts,
                first = job->index % parts * MIXED_COLUMNS;
  float weights[MAX_STREAMS * (1 + MAX_STREAMS)];  // of x, and then of each old stream
  for (int64_t i = 0; i < streams * (1 + streams); i++)
    weights[i] = get(&a->weights, row_at(&a->weights, row) + streams + i);
  for (int64_t c = first; c < min(first + MIXED_COLUMNS, a->y.shape[2]); c += LANES) {
    vec from[1 + MAX_STREAMS] = {0};
    from[0] = load_as(a->x.type, a->x.data, row_at(&a->x, row) + c);
    UNROLL for (int i = 0; i < streams; i++) from[1 + i] =
        load_as(a->residual.type, a->residual.data, head_at(&a->residual, row, i) + c);
    UNROLL for (int j = 0; j < streams; j++) {
      vec sum = {0};
      UNROLL for (int i = 0; i <= streams; i++) sum += weights[i * streams + j] * from[i];
      store_as(a->y.type, a->y.data, head_at(&a->y, row, j) + c, sum);
    }
  }
}

// Published models have four streams, which get a loop of their own.
static void mix_streams(const Job *job) {
  const int streams = ((const HyperPostArgs *)job->args)->y.shape[1];
  streams == 4 ? mix_as(4, job) : mix_as(streams, job);
}

static Plan plan_hyper_post(const void *args, int threads) {
  const Tensor *y = &((const HyperPostArgs *)args)->y;
  if (y->shape[2] % LANES) return (Plan){.misfit = "needs rows that are whole vectors"};
  return (Plan){.phases = {{mix_streams, y->shape[0] * ceil_div(y->shape[2], MIXED_COLUMNS)}}};
}

VARIANT(hyper_post, ISA, TIER, plan_hyper_post)
