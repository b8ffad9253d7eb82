// attn_latent and attn_sparse: all of a row's heads over the same keys.
//
//   q      [rows, heads, dim]
//   y      [rows, heads, v_dim]
//   cache  [pages, page_size, 1, latent], perhaps with scales and rope_cache
//
// Mapping:   a job takes a row and a slice of its keys, which it unpacks a tile at
//            a time to serve as keys and as values. The vectors are long, so they
//            lie along the lanes, and a squad of four heads shares each load. Few
//            rows have several slices, which a second phase merges.
// Bound:     multiply-adds, from about 8 heads.
// Numerics:  float32, with a running softmax.
// Limits:    each part of a vector is a whole number of the processor's vectors.
// Reference: kernels/latent.go, kernels/sparse.go
#pragma once

#include "latent_tile.h"
#include "slices.h"

enum { SQUAD = 4, SQUAD_KEYS = LANES / SQUAD, LATENT_TILE = 32, SQUAD_VECTORS = REGISTERS / 8 };

// A squad's result over some keys, before the division by its total weight.
typedef struct {
  vec top, total;  // lane i is for head i % SQUAD; those of total are still to be summed
  float out[];     // [SQUAD][v_dim]
} SquadSums;

INLINE int64_t squads_of(const Tensor *t) { return ceil_div(t->shape[1], SQUAD); }
INLINE int64_t squad_floats(const Tensor *y) { return 2 * LANES + SQUAD * y->shape[2]; }
INLINE int64_t row_floats(const Tensor *y) { return squads_of(y) * squad_floats(y); }

// A row with few keys leaves its later slices empty.
INLINE int64_t slices_in_use(const LatentRow *a, int64_t slices) {
  return max(min(slices, (a->keys[0].count + a->keys[1].count) / (2 * LATENT_TILE)), 1);
}

// The scores of as many keys as fill a vector: [key][SQUAD].
INLINE vec score_squad(const float *q, const float *keys, int64_t dim) {
  vec sum[LANES] = {0};
  for (int64_t d = 0; d < dim; d += LANES) {
    UNROLL for (int i = 0; i < LANES; i++) sum[i] +=
        load(keys + i / SQUAD * dim + d) * load(q + i % SQUAD * dim + d);
  }
  return sums_of(sum);
}

// Adds n weighted values to some vectors of each head's sum.
INLINE void mix_squad(int vectors, float *out, int64_t v_dim, vec fade, const float *weights,
                      const float *values, int64_t dim, int64_t n) {
  vec sum[SQUAD][SQUAD_VECTORS];
  UNROLL for (int i = 0; i < SQUAD * vectors; i++) sum[i / vectors][i % vectors] =
      load(out + i / vectors * v_dim + i % vectors * LANES) * fade[i / vectors];
  for (int64_t j = 0; j < n; j++) {
    UNROLL for (int i = 0; i < SQUAD * vectors; i++) sum[i / vectors][i % vectors] +=
        weights[j * SQUAD + i / vectors] * load(values + j * dim + i % vectors * LANES);
  }
  UNROLL for (int i = 0; i < SQUAD * vectors; i++)
      store(out + i / vectors * v_dim + i % vectors * LANES, sum[i / vectors][i % vectors]);
}

static void attend_squad(SquadSums *s, const float *q, const float *tile, int64_t n, int64_t dim,
                         int64_t v_dim, float unit) {
  const int64_t vectors = ceil_div(n, SQUAD_KEYS);
  vec scores[LATENT_TILE / SQUAD_KEYS], top = s->top, total = {0};
  for (int64_t v = 0; v < vectors; v++) {
    const vec all = score_squad(q, tile + v * SQUAD_KEYS * dim, dim);
    scores[v] = choose(lane_numbers() < (float)(n * SQUAD - v * LANES), all, splat(-INFINITY));
    top = larger(top, scores[v]);
  }
  top = max_across(top, SQUAD);
  for (int64_t v = 0; v < vectors; v++) total += scores[v] = exp2_of((scores[v] - top) * unit, EXACT);
  const vec fade = exp2_of((s->top - top) * unit, EXACT);
  s->top = top, s->total = s->total * fade + total;
  int64_t d = 0;
  for (; d + SQUAD_VECTORS * LANES <= v_dim; d += SQUAD_VECTORS * LANES)
    mix_squad(SQUAD_VECTORS, s->out + d, v_dim, fade, (float *)scores, tile + d, dim, n);
  for (; d < v_dim; d += LANES) mix_squad(1, s->out + d, v_dim, fade, (float *)scores, tile + d, dim, n);
}

static void store_latent(const LatentRow *a, int64_t row, const float *sums) {
  const int64_t v_dim = a->y->shape[2];
  for (int64_t head = 0; head < a->y->shape[1]; head++) {
    const SquadSums *s = (SquadSums *)(sums + head / SQUAD * squad_floats(a->y));
    const int h = head % SQUAD;
    float total = a->sinks ? expf(get(a->sinks, head) - s->top[h] * a->scale) : 0;
    for (int i = h; i < LANES; i += SQUAD) total += s->total[i];
    for (int64_t d = 0; d < v_dim; d += LANES)
      store_as(a->y->type, a->y->data, head_at(a->y, row, head) + d,
               load(s->out + h * v_dim + d) * (1 / total));
  }
}

static void attend_latent(const Job *job, const LatentRow *a, int64_t slices) {
  const int64_t row = job->index / slices, slice = job->index % slices, dim = a->q->shape[2],
                squads = squads_of(a->q);
  const int64_t used = slices_in_use(a, slices);
  if (slice >= used) return;
  float *q = job->local, *tile = q + squads * SQUAD * dim;
  float *sums = slices > 1 ? job->shared + job->index * row_floats(a->y) : tile + LATENT_TILE * dim;
  memset(sums, 0, row_floats(a->y) * sizeof(float));
  for (int64_t i = 0; i < squads; i++) store(sums + i * squad_floats(a->y), splat(-FLT_MAX));
  for (int64_t h = 0; h < squads * SQUAD; h++)
    unpack(q + h * dim, a->q, head_at(a->q, row, min(h, a->q->shape[1] - 1)), dim);

  for (const Keys *keys = a->keys; keys < a->keys + 2; keys++)
    for (int64_t key = keys->count * slice / used, end = keys->count * (slice + 1) / used; key < end;
         key += LATENT_TILE) {
      const int64_t n = min(LATENT_TILE, end - key);
      load_tile(tile, keys, key, n, dim);
      for (int64_t i = 0; i < squads; i++)
        attend_squad((SquadSums *)(sums + i * squad_floats(a->y)), q + i * SQUAD * dim, tile, n, dim,
                     a->y->shape[2], a->scale * M_LOG2E);
    }
  if (slices == 1) store_latent(a, row, sums);
}

static void merge_latent(const Job *job, const LatentRow *a, int64_t slices) {
  const int64_t v_dim = a->y->shape[2], each = row_floats(a->y);
  const float unit = a->scale * M_LOG2E;
  float *sums = job->shared + job->index * slices * each;
  for (int64_t at = each; at < slices_in_use(a, slices) * each; at += squad_floats(a->y)) {
    SquadSums *all = (SquadSums *)(sums + at % each), *more = (SquadSums *)(sums + at);
    const vec top = larger(all->top, more->top);
    const vec old = exp2_of((all->top - top) * unit, EXACT), new = exp2_of((more->top - top) * unit, EXACT);
    all->top = top, all->total = all->total * old + more->total * new;
    for (int h = 0; h < SQUAD; h++)
      for (int64_t i = h * v_dim; i < (h + 1) * v_dim; i += LANES)
        store(all->out + i, load(all->out + i) * old[h] + load(more->out + i) * new[h]);
  }
  store_latent(a, job->index, sums);
}

static Plan plan_latent(const Tensor *y, const Tensor *q, Latent l, double scale, int threads, Phase attend,
                        Phase merge) {
  if (latent_misfit(l)) return (Plan){.misfit = latent_misfit(l)};
  if (y->shape[2] % LANES) return (Plan){.misfit = "needs values that are whole vectors"};
  if (scale <= 0) return (Plan){.misfit = "needs a positive scale"};
  const int64_t slices = slices_for_each(q->shape[0], threads);
  merge.jobs = q->shape[0], attend.jobs = merge.jobs * slices;
  return (Plan){.phases = {attend, slices > 1 ? merge : (Phase){0}},
                .shared_floats = slices > 1 ? attend.jobs * row_floats(y) : 0,
                .local_floats = (squads_of(q) * SQUAD + LATENT_TILE) * q->shape[2] + row_floats(y)};
}

#define LATENT_VARIANT(op, Args)                                                            \
  static void op##_attend(const Job *job) {                                                 \
    const Args *a = job->args;                                                              \
    const int64_t slices = slices_for_each(a->q.shape[0], job->threads);                    \
    const LatentRow row = op##_row(a, job->index / slices);                                 \
    attend_latent(job, &row, slices);                                                       \
  }                                                                                         \
  static void op##_merge(const Job *job) {                                                  \
    const Args *a = job->args;                                                              \
    const LatentRow row = op##_row(a, job->index);                                          \
    merge_latent(job, &row, slices_for_each(a->q.shape[0], job->threads));                  \
  }                                                                                         \
  static Plan op##_plan(const void *args, int threads) {                                    \
    const Args *a = args;                                                                   \
    return plan_latent(&a->y, &a->q, LATENT_OF(a), a->scale, threads, (Phase){op##_attend}, \
                       (Phase){op##_merge});                                                \
  }                                                                                         \
  VARIANT(op, ISA, TIER, op##_plan)

LATENT_VARIANT(attn_latent, AttnLatentArgs)
LATENT_VARIANT(attn_sparse, AttnSparseArgs)
