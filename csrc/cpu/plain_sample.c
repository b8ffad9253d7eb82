// sample/plain: a job for each row.
#include "sampling.h"

// The first of the largest logits.
static int64_t greedy(const float *logits, int64_t n) {
  int64_t best = 0;
  float top = -INFINITY;
  for (int64_t i = 0; i < n; i++) {
    if (!isfinite(logits[i])) return NO_TOKEN;
    if (__builtin_expect(logits[i] > top, 0)) top = logits[best = i];
  }
  return best;
}

static void run(const Job *job) { sample(job, greedy); }

static Plan plan(const void *args, int threads) { return sampling_plan(args, run); }

VARIANT(sample, "plain", TIER_PLAIN, plan)
