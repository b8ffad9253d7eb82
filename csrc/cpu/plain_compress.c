// compress/plain: a job for each row pools its group; then one for each sequence keeps its last rows.
#include "scalar.h"
#include "state.h"

static void pool(const Job *job) {
  const CompressArgs *a = job->args;
  const int64_t row = job->index, dim = a->y.shape[1], span = a->state.shape[1];
  const int64_t every = a->position_bias.shape[0], width = a->position_bias.shape[1];
  const Segment s = SEGMENT_OF(a, sequence_of(&a->row_starts, row));
  const int64_t end = s.past + row - s.from + 1;
  for (int64_t d = 0; d < dim; d++) {
    float top = -INFINITY, total = 0, sum = 0;
    for (int64_t at = max(end - span, 0); end % every == 0 && at < end; at++) {
      const Tensor *from = at < s.past ? &a->state : &a->x;
      const int64_t column = (at - (end - span)) / every * dim + d;
      const int64_t i = column + (at < s.past ? s.state + at % span * a->state.stride[1]
                                              : row_at(&a->x, s.from + at - s.past));
      const float gate =
          get(from, i + width) + get(&a->position_bias, row_at(&a->position_bias, at % every) + column);
      const float new_top = fmaxf(top, gate), fade = expf(top - new_top), weight = expf(gate - new_top);
      sum = sum * fade + weight * get(from, i), total = total * fade + weight, top = new_top;
    }
    put(&a->y, row_at(&a->y, row) + d, end % every ? 0 : sum / total);
  }
}

static void keep(const Job *job) {
  const CompressArgs *a = job->args;
  const Segment s = SEGMENT_OF(a, job->index);
  for (int64_t span = a->state.shape[1], r = max(s.from, s.to - span); r < s.to; r++) {
    const int64_t at = s.state + (s.past + r - s.from) % span * a->state.stride[1];
    for (int64_t i = 0; i < a->x.shape[1]; i++) put(&a->state, at + i, get(&a->x, row_at(&a->x, r) + i));
  }
}

static Plan plan(const void *args, int threads) {
  const CompressArgs *a = args;
  return (Plan){.phases = {{pool, a->y.shape[0]}, {keep, a->state_slots.shape[0]}}};
}

VARIANT(compress, "plain", TIER_PLAIN, plan)
