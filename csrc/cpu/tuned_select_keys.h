// select_keys: each row's keys with the highest scores, in order.
//
// Mapping:   a job takes a row. It finds the least rank that is taken a bit at a
//            time, by counting those that reach it, and then lists the keys
//            without a branch. Of equal scores it takes the first.
// Bound:     the 32 counts, which read the first or second cache.
// Reference: kernels/sparse.go
#pragma once

#include "latent.h"
#include "vec.h"

// Integers that rise with the scores. The sum makes both zeros one.
INLINE ivec ranks_of(vec scores) {
  const ivec bits = (ivec)choose(scores != scores, splat(INFINITY), scores + 0.0f);
  return bits ^ (ivec)((uvec)(bits >> 31) >> 1);
}

INLINE int64_t count_above(const ivec *ranks, int64_t vectors, int32_t bar) {
  ivec count = {0};
  for (int64_t v = 0; v < vectors; v++) count -= ranks[v] > bar;
  return sum_of(__builtin_convertvector(count, vec));
}

// Of n keys, moves the slots of the `top` best to the front.
static void keep_best(int32_t *slots, ivec *ranks, const Tensor *scores, int64_t row, int64_t n,
                      int64_t top) {
  const int64_t vectors = ceil_div(n, LANES);
  for (int64_t v = 0; v < vectors; v++)
    ranks[v] = ranks_of(load_first(scores, row_at(scores, row) + v * LANES, n - v * LANES));
  for (int64_t k = n; k < vectors * LANES; k++) ranks[k / LANES][k % LANES] = INT32_MIN;
  int64_t least = INT32_MIN;
  for (int64_t step = INT64_C(1) << 31; step; step /= 2)
    if (count_above(ranks, vectors, least + step - 1) >= top) least += step;
  int64_t ties = top - count_above(ranks, vectors, least);
  for (int64_t k = 0, count = 0; k < n; k++) {
    const int32_t rank = ((int32_t *)ranks)[k];
    slots[count] = slots[k];
    ties -= rank == least;
    count += rank > least - (ties >= 0);
  }
}

static void select_row(const Job *job) {
  const SelectKeysArgs *a = job->args;
  const int64_t row = job->index, top = a->picks.shape[1];
  const Keys keys = paged_keys((Latent){0}, &a->row_starts, row, a->page_tokens, a->every);
  const int64_t count = min(keys.count, top);
  int32_t *picks = (int32_t *)a->picks.data + row_at(&a->picks, row);
  if (a->scores.data && keys.count > top) {
    int32_t *slots = (int32_t *)job->local + round_up(keys.count, LANES);
    list_slots(slots, &keys, 0, keys.count);
    keep_best(slots, (ivec *)job->local, &a->scores, row, keys.count, top);
    memcpy(picks, slots, top * sizeof *picks);
  } else {
    list_slots(picks, &keys, keys.count - count, count);
  }
  for (int64_t i = count; i < top; i++) picks[i] = NO_KEY;
  ((int32_t *)a->counts.data)[row] = count;
}

static Plan plan_select_keys(const void *args, int threads) {
  const SelectKeysArgs *a = args;
  if (a->scores.shape[1] > 1 << 24)
    return (Plan){.misfit = "needs at most 2^24 keys, which float32 can count"};
  return (Plan){.phases = {{select_row, a->picks.shape[0]}},
                .local_floats = 2 * round_up(a->scores.shape[1], LANES)};
}

VARIANT(select_keys, ISA, TIER, plan_select_keys)
