// rope_kv_write: norms and rotates queries and keys, and fills the cache, in one pass.
//
//   qkv               [rows, heads + 2·kv_heads, dim]
//   q                 [rows, heads, dim]
//   k_cache, v_cache  [pages, page_size, kv_heads, dim]
//
// Mapping:   a job takes up to ROPE_ROWS rows, and each thread as many jobs.
// Bound:     memory.
// Numerics:  float32, with one rounding on store.
// Limits:    half a head is a whole number of vectors.
// Reference: kernels/fused.go
#pragma once

#include "vec.h"

enum { ROPE_ROWS = 32 };

// Converts a head of qkv, and prefetches the next row's.
INLINE void load_head(float *to, const Tensor *qkv, int64_t row, int64_t head) {
  const int64_t dim = qkv->shape[2], size = size_of(qkv->type);
  if (row + 1 < qkv->shape[0]) prefetch((char *)qkv->data + head_at(qkv, row + 1, head) * size, dim * size);
  unpack(to, qkv, head_at(qkv, row, head), dim);
}

static void rotate_head(const RopeKvWriteArgs *a, int64_t row, int64_t head, const Tensor *norm,
                        const Tensor *to, int64_t at, float *x) {
  int64_t dim = a->q.shape[2], half = dim / 2;
  load_head(x, &a->qkv, row, head);
  if (norm->data) {
    vec squares = {0};
    for (int64_t i = 0; i < dim; i += LANES) squares += load(x + i) * load(x + i);
    float scale = 1 / sqrtf(sum_of(squares) / dim + a->head_eps);
    for (int64_t i = 0; i < dim; i += LANES)
      store(x + i, load(x + i) * scale * load_as(norm->type, norm->data, i));
  }
  for (int64_t i = 0; i < half; i += LANES) {
    vec lo = load(x + i), hi = load(x + half + i);
    if (a->angles.data) {
      const float *angles = (const float *)a->angles.data + row_at(&a->angles, row);
      vec c = load(angles + i), s = load(angles + half + i), turned = lo * c - hi * s;
      hi = hi * c + lo * s;
      lo = turned;
    }
    store_as(to->type, to->data, at + i, lo);
    store_as(to->type, to->data, at + half + i, hi);
  }
}

static void rope_rows(const Job *job) {
  const RopeKvWriteArgs *a = job->args;
  int64_t rows = a->q.shape[0], heads = a->q.shape[1], kv_heads = a->k_cache.shape[2];
  for (int64_t r = rows * job->index / job->count; r < rows * (job->index + 1) / job->count; r++) {
    for (int64_t h = 0; h < heads; h++)
      rotate_head(a, r, h, &a->q_norm, &a->q, head_at(&a->q, r, h), job->local);
    for (int64_t h = 0; h < kv_heads; h++) {
      int64_t at = slot_at(&a->k_cache, get_int(&a->slots, r), h);
      rotate_head(a, r, heads + h, &a->k_norm, &a->k_cache, at, job->local);
      load_head(job->local, &a->qkv, r, heads + kv_heads + h);
      for (int64_t i = 0; i < a->q.shape[2]; i += LANES)
        store_as(a->v_cache.type, a->v_cache.data, at + i, load(job->local + i));
    }
  }
}

static Plan plan_rope(const void *args, int threads) {
  const Tensor *q = &((const RopeKvWriteArgs *)args)->q;
  if (q->shape[2] % (2 * LANES))
    return (Plan){.misfit = "needs a head size that is an even number of vectors"};
  const int64_t jobs = min(q->shape[0], round_up(ceil_div(q->shape[0], ROPE_ROWS), threads));
  return (Plan){.phases = {{rope_rows, jobs}}, .local_floats = q->shape[2]};
}

VARIANT(rope_kv_write, ISA, TIER, plan_rope)
