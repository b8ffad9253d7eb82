// route/plain: each row's best experts, found by insertion, and the softmax of their logits.
#include "tensor.h"

static uint32_t mix_bits(uint32_t z) {
  z = (z ^ z >> 16) * 0x85ebca6b;
  z = (z ^ z >> 13) * 0xc2b2ae35;
  return z ^ z >> 16;
}

// The larger the better, and never NaN. Of equal experts the first is the better.
static float merit_of(const RouteArgs *a, int64_t row, int expert, float logit) {
  if (!a->draws.data) return logit != logit ? INFINITY : logit;
  uint32_t seed = mix_bits(mix_bits(((const uint32_t *)a->draws.data)[row]) + (uint32_t)a->salt);
  return -(float)((mix_bits(seed + expert) >> 8) + 1) * (a->skewed ? expert + 1 : 1);
}

static void run(const Job *job) {
  const RouteArgs *a = job->args;
  const int64_t row = job->index, experts = a->logits.shape[1], top = a->chosen.shape[1];
  const float *logits = (float *)a->logits.data + row_at(&a->logits, row);
  int32_t *chosen = (int32_t *)a->chosen.data + row_at(&a->chosen, row);
  float *shares = (float *)a->shares.data + row_at(&a->shares, row), *merits = job->local;

  for (int64_t e = 0; e < experts; e++) {
    float merit = merit_of(a, row, e, logits[e]);
    int64_t i = min(e, top);
    for (; i > 0 && merit > merits[i - 1]; i--)
      if (i < top) merits[i] = merits[i - 1], chosen[i] = chosen[i - 1];
    if (i < top) merits[i] = merit, chosen[i] = e;
  }
  for (int64_t i = 0; i < top; i++) shares[i] = logits[chosen[i]];

  const float *among = a->normalize ? shares : logits;
  const int64_t n = a->normalize ? top : experts;
  float largest = -INFINITY, sum = 0;
  for (int64_t i = 0; i < n; i++) largest = fmaxf(largest, among[i]);
  for (int64_t i = 0; i < n; i++) sum += expf(among[i] - largest);
  for (int64_t i = 0; i < top; i++) shares[i] = expf(shares[i] - largest) / sum;
}

static Plan plan(const void *args, int threads) {
  const RouteArgs *a = args;
  return (Plan){.phases = {{run, a->chosen.shape[0]}}, .local_floats = a->chosen.shape[1]};
}

VARIANT(route, "plain", TIER_PLAIN, plan)
