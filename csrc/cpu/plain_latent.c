// attn_latent/plain and attn_sparse/plain: a job for each head of each row, with a running softmax.
#include "latent.h"

static void attend(const Job *job, LatentRow a, int64_t row, int64_t head) {
  const int64_t dim = a.q->shape[2], v_dim = a.y->shape[2], q = head_at(a.q, row, head);
  float *key = job->local, *sum = memset(key + dim, 0, v_dim * sizeof(float));
  float top = a.sinks ? get(a.sinks, head) : -INFINITY, total = a.sinks != 0;
  for (const Keys *keys = a.keys; keys < a.keys + 2; keys++)
    for (int64_t k = 0; k < keys->count; k++) {
      read_latent(key, keys->latent, key_slot(keys, k));
      double dot = 0;
      for (int64_t i = 0; i < dim; i++) dot += get(a.q, q + i) * key[i];
      const float score = dot * a.scale;
      const float new_top = fmaxf(top, score), fade = expf(top - new_top), weight = expf(score - new_top);
      for (int64_t i = 0; i < v_dim; i++) sum[i] = sum[i] * fade + weight * key[i];
      total = total * fade + weight, top = new_top;
    }
  for (int64_t i = 0; i < v_dim; i++) put(a.y, head_at(a.y, row, head) + i, sum[i] / total);
}

#define PLAIN_LATENT(op, Args)                                                                \
  static void op##_run(const Job *job) {                                                      \
    const int64_t heads = ((const Args *)job->args)->q.shape[1], row = job->index / heads;    \
    attend(job, op##_row(job->args, row), row, job->index % heads);                           \
  }                                                                                           \
  static Plan op##_plan(const void *args, int threads) {                                      \
    const int64_t *shape = ((const Args *)args)->q.shape;                                     \
    return (Plan){.phases = {{op##_run, shape[0] * shape[1]}}, .local_floats = 2 * shape[2]}; \
  }                                                                                           \
  VARIANT(op, "plain", TIER_PLAIN, op##_plan)

PLAIN_LATENT(attn_latent, AttnLatentArgs)
PLAIN_LATENT(attn_sparse, AttnSparseArgs)
