// Sampling, once the likeliest token is known. Top-k and top-p find their cuts by selection, with no sort.
#pragma once

#include "tensor.h"

// The largest of the odds such that those at or above it weigh at least `need`.
// Each weighs its value if by_value, else one.
static float cut_at(const float *odds, int64_t n, double need, bool by_value, float *scratch) {
  for (;; odds = scratch) {
    float pivot = odds[n / 2];
    double above = 0, equal = 0;
    for (int64_t i = 0; i < n; i++) {
      double weight = by_value ? odds[i] : 1;
      above += weight * (odds[i] > pivot);
      equal += weight * (odds[i] == pivot);
    }
    bool higher = above >= need;
    if (!higher && (need -= above + equal) <= 0) return pivot;
    int64_t kept = 0;
    for (int64_t i = 0; i < n; i++) {
      float p = odds[i];
      scratch[kept] = p;
      kept += higher ? p > pivot : p < pivot;
    }
    if (!(n = kept)) return pivot;
  }
}

// Zeroes the odds below `least`, and returns the sum of the rest.
static double drop_below(float *odds, int64_t n, float least) {
  double sum = 0;
  for (int64_t i = 0; i < n; i++) sum += odds[i] = odds[i] < least ? 0 : odds[i];
  return sum;
}

// Samples a job's row. greedy returns the first of its largest logits, or NO_TOKEN if one is not finite.
INLINE void sample(const Job *job, int64_t (*greedy)(const float *logits, int64_t n)) {
  const SampleArgs *a = job->args;
  int64_t r = job->index, n = a->logits.shape[1], top_k = get_int(&a->top_k, r);
  const float *logits = (const float *)a->logits.data + row_at(&a->logits, r);
  float temperature = get(&a->temperature, r), top_p = get(&a->top_p, r);

  int64_t token = greedy(logits, n);
  if (token != NO_TOKEN && temperature != 0) {
    float *odds = job->local, *scratch = odds + n, least = 0;
    for (int64_t i = 0; i < n; i++) odds[i] = expf((logits[i] - logits[token]) / temperature);
    if (top_k > 0 && top_k < n) least = cut_at(odds, n, top_k, false, scratch);
    if (top_p < 1) least = cut_at(odds, n, top_p * drop_below(odds, n, least), true, scratch);
    double target = get(&a->draw, r) * drop_below(odds, n, fmaxf(least, get(&a->min_p, r))), sum = 0;
    for (token = 0; token < n - 1 && (sum += odds[token]) <= target;) token++;
  }
  ((int32_t *)a->tokens.data)[r] = token;
}

INLINE Plan sampling_plan(const SampleArgs *a, void (*run)(const Job *)) {
  return (Plan){.phases = {{run, a->logits.shape[0]}}, .local_floats = 2 * a->logits.shape[1]};
}
