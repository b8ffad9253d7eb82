// score/plain: a job for each row.
#include "scoring.h"

static Softmax scan(const float *logits, int64_t n, Ranking *best) {
  Softmax s = {-INFINITY, 0};
  for (int64_t i = 0; i < n; i++) {
    s.top = fmax(s.top, logits[i]);
    offer(best, i, logits[i]);
  }
  for (int64_t i = 0; i < n; i++) s.sum += isfinite(logits[i]) ? expf(logits[i] - s.top) : NAN;
  return s;
}

static void run(const Job *job) { score(job, scan); }

PLAIN_BY_ROW(score, ScoreArgs, logits, run)
