// score: two passes over each row, a vector at a time. The first finds the largest logit, and shows
// the ranking only the stretches that hold one past its bar. The second sums the exponentials.
//
// Mapping:   a job takes a row.
// Bound:     the exponentials.
// Numerics:  a stretch is summed in float32, and the stretches in float64.
// Reference: kernels/logits.go
#pragma once

#include "scoring.h"
#include "vec.h"

static Softmax scan_logits(const float *logits, int64_t n, Ranking *best) {
  const int64_t stretch = 8 * LANES, whole = n / stretch * stretch;
  float top = -INFINITY;
  for (int64_t from = 0; from < whole; from += stretch) {
    vec most = load(logits + from);
    UNROLL for (int64_t i = LANES; i < stretch; i += LANES) most = larger(most, load(logits + from + i));
    float largest = max_of(most);
    if (largest > top) top = largest;
    if (largest > best->bar)
      for (int64_t i = from; i < from + stretch; i++) offer(best, i, logits[i]);
  }
  for (int64_t i = whole; i < n; i++) {
    if (logits[i] > top) top = logits[i];
    offer(best, i, logits[i]);
  }

  double sum = 0;  // which 0 * logit makes NaN, unless the logit is finite
  for (int64_t from = 0; from < whole; from += stretch) {
    vec some = {0};
    for (int64_t i = from; i < from + stretch; i += LANES)
      some += exp2_of((load(logits + i) - top) * (float)M_LOG2E, EXACT) + 0 * load(logits + i);
    sum += sum_of(some);
  }
  for (int64_t i = whole; i < n; i++) sum += expf(logits[i] - top) + 0 * logits[i];
  return (Softmax){top, sum};
}

static void score_row(const Job *job) { score(job, scan_logits); }

static Plan plan_score(const void *args, int threads) {
  return (Plan){.phases = {{score_row, ((const ScoreArgs *)args)->logits.shape[0]}}};
}

VARIANT(score, ISA, TIER, plan_score)
