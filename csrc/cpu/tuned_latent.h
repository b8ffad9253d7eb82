// attn_latent and attn_sparse: all of a row's heads over the same keys.
//
//   q      [rows, heads, dim]
//   y      [rows, heads, v_dim]
//   cache  [pages, page_size, 1, latent], perhaps with scales and rope_cache
//
// Mapping:   a job takes QUERIES of a row's heads, one to a lane, and a slice of
//            its keys, which it unpacks a tile at a time to serve as keys and as
//            values. Few rows have several slices, which a second phase merges.
// Bound:     multiply-adds. Fewer heads than QUERIES leave lanes idle.
// Numerics:  float32, with a running softmax.
// Limits:    each part of a vector is a whole number of the processor's vectors.
// Reference: kernels/latent.go, kernels/sparse.go
#pragma once

#include "latent_tile.h"

typedef struct {
  Lanes top, total, out[];
} LatentSums;

INLINE int64_t head_blocks(const Tensor *q) { return ceil_div(q->shape[1], QUERIES); }
INLINE int64_t latent_sums_floats(const Tensor *y) { return (2 + y->shape[2]) * QUERIES; }

INLINE int64_t latent_slices(const Tensor *q, int threads) {
  const int64_t jobs = q->shape[0] * head_blocks(q);
  return jobs % threads == 0 ? 1 : ceil_div(4 * threads, jobs);
}

static void store_latent(const LatentRow *a, int64_t block, LatentSums *sums) {
  const int64_t row = block / head_blocks(a->q), first = block % head_blocks(a->q) * QUERIES,
                heads = a->q->shape[1];
  for (int i = 0; a->sinks && i < QUERIES; i++)
    sums->total.v[i / LANES][i % LANES] +=
        expf(get(a->sinks, min(first + i, heads - 1)) - sums->top.v[i / LANES][i % LANES] * a->scale);
  int64_t at[QUERIES];
  store_results(a->y, lane_heads(at, a->y, row, first), min(QUERIES, heads - first), sums->out, &sums->total);
}

static void attend_latent(const Job *job, const LatentRow *a, int64_t slices) {
  const int64_t block = job->index / slices, slice = job->index % slices, dim = a->q->shape[2],
                v_dim = a->y->shape[2];
  Lanes *q = (Lanes *)job->local, *scores = q + dim;
  float *tile = (float *)(scores + KEY_TILE);
  LatentSums *sums = (LatentSums *)(slices > 1 ? job->shared + job->index * latent_sums_floats(a->y)
                                               : tile + KEY_TILE * dim);
  memset(sums, 0, latent_sums_floats(a->y) * sizeof(float));
  for (int v = 0; v < QUERY_VECTORS; v++) sums->top.v[v] = splat(-FLT_MAX);
  int64_t at[QUERIES];
  load_queries(q, a->q, lane_heads(at, a->q, block / head_blocks(a->q), block % head_blocks(a->q) * QUERIES));

  for (const Keys *keys = a->keys; keys < a->keys + 2; keys++)
    for (int64_t key = keys->count * slice / slices, end = keys->count * (slice + 1) / slices; key < end;
         key += KEY_TILE) {
      const int64_t n = min(KEY_TILE, end - key);
      load_tile(tile, keys, key, n, dim);
      score_tile(scores, tile, n, q, dim);
      const Lanes fade = update_softmax(scores, n, a->scale * M_LOG2E, &sums->top, &sums->total);
      for (int64_t d = 0; d < v_dim; d += STRIP)
        multiply_lanes(F32, sums->out + d, &fade, tile + d, 1, dim, scores, n);
    }
  if (slices == 1) store_latent(a, block, sums);
}

static void merge_latent(const Job *job, const LatentRow *a, int64_t slices) {
  LatentSums *all = (LatentSums *)(job->shared + job->index * slices * latent_sums_floats(a->y));
  for (int64_t s = 1; s < slices; s++) {
    const LatentSums *more = (LatentSums *)((float *)all + s * latent_sums_floats(a->y));
    for (int v = 0; v < QUERY_VECTORS; v++) {
      const vec top = larger(all->top.v[v], more->top.v[v]), unit = splat(a->scale * M_LOG2E);
      const vec old = exp2_of((all->top.v[v] - top) * unit, EXACT),
                new = exp2_of((more->top.v[v] - top) * unit, EXACT);
      all->top.v[v] = top, all->total.v[v] = all->total.v[v] * old + more->total.v[v] * new;
      for (int64_t d = 0; d < a->y->shape[2]; d++)
        all->out[d].v[v] = all->out[d].v[v] * old + more->out[d].v[v] * new;
    }
  }
  store_latent(a, job->index, all);
}

static Plan plan_latent(const Tensor *y, const Tensor *q, Latent l, double scale, int threads, Phase attend,
                        Phase merge) {
  if (latent_misfit(l)) return (Plan){.misfit = latent_misfit(l)};
  if (y->shape[2] % LANES) return (Plan){.misfit = "needs values that are whole vectors"};
  if (scale <= 0) return (Plan){.misfit = "needs a positive scale"};
  const int64_t slices = latent_slices(q, threads), dim = q->shape[2];
  merge.jobs = q->shape[0] * head_blocks(q), attend.jobs = merge.jobs * slices;
  return (Plan){.phases = {attend, slices > 1 ? merge : (Phase){0}},
                .shared_floats = slices > 1 ? attend.jobs * latent_sums_floats(y) : 0,
                .local_floats = (dim + KEY_TILE) * QUERIES + KEY_TILE * dim + latent_sums_floats(y)};
}

#define LATENT_VARIANT(op, Args)                                                            \
  static void op##_attend(const Job *job) {                                                 \
    const Args *a = job->args;                                                              \
    const int64_t slices = latent_slices(&a->q, job->threads);                              \
    const LatentRow row = op##_row(a, job->index / slices / head_blocks(&a->q));            \
    attend_latent(job, &row, slices);                                                       \
  }                                                                                         \
  static void op##_merge(const Job *job) {                                                  \
    const Args *a = job->args;                                                              \
    const LatentRow row = op##_row(a, job->index / head_blocks(&a->q));                     \
    merge_latent(job, &row, latent_slices(&a->q, job->threads));                            \
  }                                                                                         \
  static Plan op##_plan(const void *args, int threads) {                                    \
    const Args *a = args;                                                                   \
    return plan_latent(&a->y, &a->q, LATENT_OF(a), a->scale, threads, (Phase){op##_attend}, \
                       (Phase){op##_merge});                                                \
  }                                                                                         \
  VARIANT(op, ISA, TIER, op##_plan)

LATENT_VARIANT(attn_latent, AttnLatentArgs)
LATENT_VARIANT(attn_sparse, AttnSparseArgs)
