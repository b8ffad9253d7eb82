// attn_prefill, attn_decode and attn_verify, plain: a job for each head of each row, with a running softmax.
//
//: takes sinks
#include "scalar.h"

static void run(const Job *job) {
  const AttnArgs *a = job->args;
  int64_t heads = a->q.shape[1], dim = a->q.shape[2], row = job->index / heads, head = job->index % heads;
  int64_t kv_head = head / (heads / a->k_cache.shape[2]), seq = sequence_of(&a->row_starts, row);
  int64_t position = get_int(&a->lengths, seq) - (get_int(&a->row_starts, seq + 1) - row);

  float top = a->sinks.data ? get(&a->sinks, head) : -INFINITY, total = a->sinks.data != 0;
  float *sum = memset(job->local, 0, dim * sizeof(float));
  for (int64_t p = window_start(a, position); p <= position; p++) {
    int64_t q = head_at(&a->q, row, head), kv = slot_at(&a->k_cache, slot_of(a, seq, p), kv_head);
    float score = 0;
    for (int64_t i = 0; i < dim; i++) score += get(&a->q, q + i) * get(&a->k_cache, kv + i);
    score *= a->scale;

    float new_top = fmaxf(top, score), fade = expf(top - new_top), weight = expf(score - new_top);
    for (int64_t i = 0; i < dim; i++) sum[i] = sum[i] * fade + weight * get(&a->v_cache, kv + i);
    total = total * fade + weight;
    top = new_top;
  }
  for (int64_t i = 0; i < dim; i++) put(&a->y, head_at(&a->y, row, head) + i, sum[i] / total);
}

static Plan plan(const void *args, int threads) {
  const Tensor *q = &((const AttnArgs *)args)->q;
  return (Plan){.phases = {{run, q->shape[0] * q->shape[1]}}, .local_floats = q->shape[2]};
}

VARIANT(attn_prefill, "plain", TIER_PLAIN, plan)
VARIANT(attn_verify, "plain", TIER_PLAIN, plan)
VARIANT(attn_decode, "plain", TIER_PLAIN, plan)
