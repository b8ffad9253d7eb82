// compress: pools each group of rows by the softmax of its gates, with a column in each lane.
//
// Mapping:   a job takes a row, and walks the group that it ends, if it ends one. In a
//            second phase a job keeps a sequence's last rows.
// Bound:     the exponentials.
// Numerics:  float32, with a running softmax.
// Reference: kernels/compress.go
#pragma once

#include <float.h>

#include "compress.h"
#include "vec.h"

typedef struct {
  vec top, total, sum;
} Pooled;

INLINE void pool_in(Pooled *p, vec value, vec gate) {
  const vec top = larger(p->top, gate);
  const vec fade = exp2_of((p->top - top) * (float)M_LOG2E, EXACT);
  const vec weight = exp2_of((gate - top) * (float)M_LOG2E, EXACT);
  *p = (Pooled){top, p->total * fade + weight, p->sum * fade + weight * value};
}

static void pool_group(const Job *job) {
  const CompressArgs *a = job->args;
  const int64_t row = job->index, dim = a->y.shape[1];
  const Pooling p = pooling_of(a, row);
  Pooled *pooled = (Pooled *)job->local;
  for (int64_t d = 0; d < dim; d += LANES) pooled[d / LANES] = (Pooled){splat(-FLT_MAX)};
  for (int64_t at = p.from; at < p.end; at++) {
    const PooledToken t = pooled_token(a, p, at);
    for (int64_t d = 0; d < dim; d += LANES)
      pool_in(pooled + d / LANES, load_first(t.in, t.values + d, dim - d),
              load_first(t.in, t.gates + d, dim - d) + load_first(&a->position_bias, t.bias + d, dim - d));
  }
  for (int64_t d = 0; d < dim; d += LANES, pooled++)
    store_first(&a->y, row_at(&a->y, row) + d, dim - d,
                p.from < p.end ? pooled->sum / pooled->total : splat(0));
}

static void keep_last_rows(const Job *job) {
  const CompressArgs *a = job->args;
  const Segment s = SEGMENT_OF(a, job->index);
  const int64_t span = a->state.shape[1], n = a->x.shape[1];
  for (int64_t r = max(s.from, s.to - span); r < s.to; r++) {
    const int64_t at = kept_at(a, s, s.past + r - s.from);
    for (int64_t i = 0; i < n; i += LANES)
      store_first(&a->state, at + i, n - i, load_first(&a->x, row_at(&a->x, r) + i, n - i));
  }
}

static Plan plan_compress(const void *args, int threads) {
  const CompressArgs *a = args;
  return (Plan){.phases = {{pool_group, a->y.shape[0]}, {keep_last_rows, a->state_slots.shape[0]}},
                .local_floats = ceil_div(a->y.shape[1], LANES) * sizeof(Pooled) / sizeof(float)};
}

VARIANT(compress, ISA, TIER, plan_compress)
