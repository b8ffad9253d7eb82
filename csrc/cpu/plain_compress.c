// compress/plain: a job for each row pools its group; then one for each sequence keeps its last rows.
#include "compress.h"

static void pool(const Job *job) {
  const CompressArgs *a = job->args;
  const Pooling p = pooling_of(a, job->index);
  for (int64_t d = 0; d < a->y.shape[1]; d++) {
    float top = -INFINITY, total = 0, sum = 0;
    for (int64_t at = p.from; at < p.end; at++) {
      const PooledToken t = pooled_token(a, p, at);
      const float gate = get(t.in, t.gates + d) + get(&a->position_bias, t.bias + d);
      const float new_top = fmaxf(top, gate), fade = expf(top - new_top), weight = expf(gate - new_top);
      sum = sum * fade + weight * get(t.in, t.values + d), total = total * fade + weight, top = new_top;
    }
    put(&a->y, row_at(&a->y, job->index) + d, p.from < p.end ? sum / total : 0);
  }
}

static void keep(const Job *job) {
  const CompressArgs *a = job->args;
  const Segment s = SEGMENT_OF(a, job->index);
  for (int64_t span = a->state.shape[1], r = max(s.from, s.to - span); r < s.to; r++) {
    const int64_t at = kept_at(a, s, s.past + r - s.from);
    for (int64_t i = 0; i < a->x.shape[1]; i++) put(&a->state, at + i, get(&a->x, row_at(&a->x, r) + i));
  }
}

static Plan plan(const void *args, int threads) {
  const CompressArgs *a = args;
  return (Plan){.phases = {{pool, a->y.shape[0]}, {keep, a->state_slots.shape[0]}}};
}

VARIANT(compress, "plain", TIER_PLAIN, plan)
