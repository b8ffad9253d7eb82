// expert_matmul/plain: y = x·wᵀ for each row's experts, with a job for each row and expert.
//
//: takes bias
#include "scalar.h"

static void run(const Job *job) {
  const ExpertMatmulArgs *a = job->args;
  const int64_t top = a->y.shape[1], n = a->y.shape[2], row = job->index / top, i = job->index % top;
  const int64_t id = get_int(&a->chosen, row_at(&a->chosen, row) + i), expert = EXPERT_IN(a->w, n, id),
                first = n * expert;
  const int64_t depth = expert == NO_EXPERT ? 0 : a->w.shape[1];
  read_inputs(job->local, &a->x, head_at(&a->x, row, i % a->x.shape[1]), &a->w);
  for (int64_t j = 0; j < n; j++) {
    float sum = expert == NO_EXPERT ? 0 : get_or_zero(&a->bias, first + j);
    for (int64_t k = 0; k < depth; k++) sum += job->local[k] * weight_of(&a->w, first + j, k);
    put(&a->y, head_at(&a->y, row, i) + j, sum);
  }
}

static Plan plan(const void *args, int threads) {
  const ExpertMatmulArgs *a = args;
  return (Plan){.phases = {{run, a->y.shape[0] * a->y.shape[1]}}, .local_floats = a->w.shape[1]};
}

VARIANT(expert_matmul, "plain", TIER_PLAIN, plan)
