// index_scores/plain: a job for each row.
#include "latent.h"
#include "scalar.h"

static void run(const Job *job) {
  const IndexScoresArgs *a = job->args;
  const int64_t row = job->index;
  const Keys keys = paged_keys(LATENT_OF(a), &a->row_starts, row, a->page_tokens, a->every);
  for (int64_t k = 0; k < keys.count; k++) {
    read_latent(job->local, keys.latent, key_slot(&keys, k));
    float sum = 0;
    for (int64_t h = 0; h < a->q.shape[1]; h++) {
      float dot = 0;
      for (int64_t i = 0; i < a->q.shape[2]; i++)
        dot += get(&a->q, head_at(&a->q, row, h) + i) * job->local[i];
      sum += get(&a->weights, row_at(&a->weights, row) + h) * activation_of(RELU, dot);
    }
    put(&a->scores, row_at(&a->scores, row) + k, sum * a->scale);
  }
}

static Plan plan(const void *args, int threads) {
  const Tensor *q = &((const IndexScoresArgs *)args)->q;
  return (Plan){.phases = {{run, q->shape[0]}}, .local_floats = q->shape[2]};
}

VARIANT(index_scores, "plain", TIER_PLAIN, plan)
