// route/plain: each row's best experts, found by insertion, and the softmax of their logits.
#include "routing.h"

static void run(const Job *job) {
  const RouteArgs *a = job->args;
  const int64_t row = job->index, experts = a->logits.shape[1], top = a->chosen.shape[1];
  const float *logits = (float *)a->logits.data + row_at(&a->logits, row);
  int32_t *chosen = (int32_t *)a->chosen.data + row_at(&a->chosen, row);
  float *shares = (float *)a->shares.data + row_at(&a->shares, row);

  Best best = {job->local, chosen, top};
  for (int64_t e = 0; e < experts; e++)
    consider(&best, e, a->draws.data ? lot_of(get_int(&a->draws, row), a->salt, a->skewed, e) : logits[e]);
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
