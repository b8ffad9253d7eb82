// route_grouped/plain: each row's best experts among those of its best groups, and their shares.
#include "routing.h"
#include "scalar.h"

static void choose(const RouteGroupedArgs *a, Best *best, const float *scores, float *room) {
  const int64_t groups = max(a->groups, 1), size = a->logits.shape[1] / groups;
  Best open = {room, (int32_t *)room + groups, max(a->top_groups, 1)};
  for (int64_t g = 0; g < groups; g++) {
    Best two = {(float[2]){0}, (int32_t[2]){0}, 2};
    for (int64_t e = g * size; groups > 1 && e < (g + 1) * size; e++)
      consider(&two, e, scores[e] + get_or_zero(&a->bias, e));
    consider(&open, g, two.merits[0] + two.merits[1]);
  }
  for (int64_t g = 0; g < groups; g++)
    for (int64_t i = 0; i < open.top; i++)
      for (int64_t e = g * size; open.ids[i] == g && e < (g + 1) * size; e++)
        consider(best, e, scores[e] + get_or_zero(&a->bias, e));
}

static void run(const Job *job) {
  const RouteGroupedArgs *a = job->args;
  const int64_t row = job->index, experts = a->logits.shape[1], top = a->chosen.shape[1];
  float *scores = job->local, sum = 1e-20f;
  Best best = {scores + experts, (int32_t *)a->chosen.data + row_at(&a->chosen, row), top};
  for (int64_t e = 0; e < experts; e++) {
    const float logit = get(&a->logits, row_at(&a->logits, row) + e);
    scores[e] = a->softplus ? sqrtf(softplus(logit)) : logistic(logit);
  }
  if (a->draws.data)
    for (int64_t e = 0; e < experts; e++)
      consider(&best, e, lot_of(get_int(&a->draws, row), a->salt, a->skewed, e));
  else if (a->table.data)
    for (int64_t i = 0; i < top; i++)
      best.ids[i] = get_int(&a->table, row_at(&a->table, get_int(&a->tokens, row)) + i);
  else
    choose(a, &best, scores, scores + 2 * experts);

  for (int64_t i = 0; i < top; i++) sum += scores[best.ids[i]];
  for (int64_t i = 0; i < top; i++)
    put(&a->shares, row_at(&a->shares, row) + i, scores[best.ids[i]] / (a->normalize ? sum : 1) * a->scale);
}

static Plan plan(const void *args, int threads) {
  const Tensor *logits = &((const RouteGroupedArgs *)args)->logits;
  return (Plan){.phases = {{run, logits->shape[0]}}, .local_floats = 4 * logits->shape[1]};
}

VARIANT(route_grouped, "plain", TIER_PLAIN, plan)
