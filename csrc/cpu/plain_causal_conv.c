// causal_conv/plain: a job takes some channels of a sequence, and each through all its rows.
#include "scalar.h"
#include "state.h"

enum { CHANNELS = 256 };

static void run(const Job *job) {
  const CausalConvArgs *a = job->args;
  const int64_t n = a->y.shape[1], kept = a->state.shape[2], parts = ceil_div(n, CHANNELS);
  const Segment s = SEGMENT_OF(a, job->index / parts);
  float *inputs = job->local;
  for (int64_t first = job->index % parts * CHANNELS, c = first; c < min(first + CHANNELS, n); c++) {
    const int64_t state = s.state + c * a->state.stride[1];
    for (int64_t i = 0; i < kept; i++) inputs[i] = s.past ? get(&a->state, state + i) : 0;
    for (int64_t r = s.from; r < s.to; r++) {
      float sum = 0;
      inputs[kept] = get(&a->x, row_at(&a->x, r) + c);
      for (int64_t i = 0; i <= kept; i++) sum += inputs[i] * get(&a->weight, row_at(&a->weight, c) + i);
      for (int64_t i = 0; i < kept; i++) inputs[i] = inputs[i + 1];
      put(&a->y, row_at(&a->y, r) + c, activation_of(a->activation, sum));
    }
    for (int64_t i = 0; i < kept; i++) put(&a->state, state + i, inputs[i]);
  }
}

static Plan plan(const void *args, int threads) {
  const CausalConvArgs *a = args;
  return (Plan){.phases = {{run, a->state_slots.shape[0] * ceil_div(a->y.shape[1], CHANNELS)}},
                .local_floats = a->weight.shape[1]};
}

VARIANT(causal_conv, "plain", TIER_PLAIN, plan)
