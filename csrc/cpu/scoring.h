// What the variants of score share: all but their passes over the logits.
#pragma once

#include "tensor.h"

// The k largest logits so far, best first.
typedef struct {
  int32_t *ids;
  float *logits;
  int64_t k, count;
  float bar;  // that a logit must pass to get in
} Ranking;

// Ids must come in rising order, which puts the lower first among equals.
INLINE void offer(Ranking *r, int64_t id, float logit) {
  if (!(logit > r->bar)) return;
  r->count = min(r->count + 1, r->k);
  int64_t at = r->count - 1;
  for (; at > 0 && r->logits[at - 1] < logit; at--)
    r->logits[at] = r->logits[at - 1], r->ids[at] = r->ids[at - 1];
  r->logits[at] = logit, r->ids[at] = id;
  if (r->count == r->k) r->bar = r->logits[r->k - 1];
}

typedef struct {
  double top;  // the largest logit
  double sum;  // of exp(logit - top), or NaN if a logit is not finite
} Softmax;

// Scores a job's row. scan offers the ranking every logit that may pass its bar.
INLINE void score(const Job *job, Softmax (*scan)(const float *logits, int64_t n, Ranking *)) {
  const ScoreArgs *a = job->args;
  int64_t r = job->index, token = get_int(&a->tokens, r), k = a->top_ids.shape[1];
  const float *logits = (const float *)a->logits.data + row_at(&a->logits, r);
  Ranking best = {.bar = INFINITY};
  if (k > 0)
    best = (Ranking){(int32_t *)a->top_ids.data + row_at(&a->top_ids, r),
                     (float *)a->top_log_probs.data + row_at(&a->top_log_probs, r), k, 0, -INFINITY};

  Softmax s = scan(logits, a->logits.shape[1], &best);
  double log_sum = log(s.sum);
  put(&a->log_probs, r, token == NO_TOKEN ? NAN : logits[token] - s.top - log_sum);
  for (int64_t i = 0; i < k; i++) {
    best.logits[i] = best.logits[i] - s.top - log_sum;
    if (isnan(log_sum)) best.ids[i] = NO_TOKEN;
  }
}
