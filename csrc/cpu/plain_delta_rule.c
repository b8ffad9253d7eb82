// delta_rule/plain: a job takes one head of a sequence through its rows.
#include "state.h"

static void read_unit(float *to, const Tensor *t, int64_t at, float scale) {
  float squares = 1e-6f;
  for (int64_t i = 0; i < t->shape[2]; i++) to[i] = get(t, at + i), squares += to[i] * to[i];
  for (int64_t i = 0; i < t->shape[2]; i++) to[i] *= scale / sqrtf(squares);
}

static void run(const Job *job) {
  const DeltaRuleArgs *a = job->args;
  const int64_t heads = a->y.shape[1], h = job->index % heads, shared = h / (heads / a->k.shape[1]);
  const int64_t k_dim = a->k.shape[2], v_dim = a->v.shape[2];
  const Segment s = SEGMENT_OF(a, job->index / heads);
  const int64_t state = s.state + h * a->state.stride[1];
  float *q = job->local, *k = q + k_dim, *memory = k + k_dim;  // [k_dim][v_dim]
  for (int64_t i = 0; i < k_dim * v_dim; i++) memory[i] = s.past ? get(&a->state, state + i) : 0;
  for (int64_t r = s.from; r < s.to; r++) {
    read_unit(q, &a->q, head_at(&a->q, r, shared), 1 / sqrtf(k_dim));
    read_unit(k, &a->k, head_at(&a->k, r, shared), 1);
    const float decay = delta_decay(a, r, h), rate = delta_rate(a, r, h);
    for (int64_t j = 0; j < v_dim; j++) {
      float *column = memory + j, delta = get(&a->v, head_at(&a->v, r, h) + j), sum = 0;
      for (int64_t i = 0; i < k_dim; i++) delta -= k[i] * (column[i * v_dim] *= decay);
      for (int64_t i = 0; i < k_dim; i++) sum += q[i] * (column[i * v_dim] += k[i] * rate * delta);
      put(&a->y, head_at(&a->y, r, h) + j, sum);
    }
  }
  for (int64_t i = 0; i < k_dim * v_dim; i++) put(&a->state, state + i, memory[i]);
}

static Plan plan(const void *args, int threads) {
  const DeltaRuleArgs *a = args;
  return (Plan){.phases = {{run, a->state_slots.shape[0] * a->y.shape[1]}},
                .local_floats = a->k.shape[2] * (2 + a->v.shape[2])};
}

VARIANT(delta_rule, "plain", TIER_PLAIN, plan)
