// penalize/plain: copies a row of logits, then changes the few that its entries name.
#include <float.h>

#include "tensor.h"

static void run(const Job *job) {
  const PenalizeArgs *a = job->args;
  int64_t r = job->index;
  float *y = (float *)a->y.data + row_at(&a->y, r);
  memcpy(y, (const float *)a->logits.data + row_at(&a->logits, r), a->y.shape[1] * sizeof *y);
  for (int64_t e = get_int(&a->starts, r); e < get_int(&a->starts, r + 1); e++) {
    int64_t id = get_int(&a->ids, e);
    double logit = y[id], factor = get(&a->factor, e);  // so that only the result can overflow
    double penalized = (logit > 0 ? logit / factor : logit * factor) + get(&a->shift, e);
    if (isfinite(logit)) y[id] = fmin(fmax(penalized, -FLT_MAX), FLT_MAX);
  }
}

PLAIN_BY_ROW(penalize, PenalizeArgs, y, run)
