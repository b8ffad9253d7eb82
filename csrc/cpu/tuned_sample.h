// sample: finds each row's largest logit a vector at a time, and leaves the rest to sampling.h.
//
// Mapping:   a job takes a row.
// Bound:     the second cache, where the head has just left the logits.
// Reference: kernels/sample.go
#pragma once

#include "sampling.h"
#include "vec.h"

// The first of the largest logits.
static int64_t likeliest(const float *logits, int64_t n) {
  int64_t whole = n / LANES * LANES, stretch = 16 * LANES, best = 0;
  float top = -INFINITY;
  vec nan = {0};
  for (int64_t from = 0; from < whole; from += stretch) {
    vec most = splat(-INFINITY), sum = {0};
    for (int64_t i = from; i < min(from + stretch, whole); i += LANES) {
      most = larger(most, load(logits + i));
      sum += 0 * load(logits + i);
    }
    nan += sum;
    if (max_of(most) > top) top = max_of(most), best = from;
  }
  for (int64_t i = whole; i < n; i++) {
    nan += 0 * logits[i];
    if (logits[i] > top) top = logits[best = i];
  }
  if (sum_of(nan) != 0) return NO_TOKEN;
  while (logits[best] != top) best++;
  return best;
}

static void sample_row(const Job *job) { sample(job, likeliest); }

static Plan plan_sample(const void *args, int threads) { return sampling_plan(args, sample_row); }

VARIANT(sample, ISA, TIER, plan_sample)
