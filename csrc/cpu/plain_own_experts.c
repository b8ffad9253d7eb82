// own_experts/plain: own = routed - first for the experts that are held, and NO_EXPERT for the others.
#include "tensor.h"

static void run(const Job *job) {
  const OwnExpertsArgs *a = job->args;
  int32_t *own = (int32_t *)a->own.data + row_at(&a->own, job->index);
  for (int64_t i = 0; i < a->own.shape[1]; i++) {
    const int64_t expert = get_int(&a->routed, row_at(&a->routed, job->index) + i) - (int64_t)a->first;
    own[i] = expert >= 0 && expert < a->count ? expert : NO_EXPERT;
  }
}

PLAIN_BY_ROW(own_experts, OwnExpertsArgs, own, run)
