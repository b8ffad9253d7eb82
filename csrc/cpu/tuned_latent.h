// attn_latent and attn_sparse: all of a row's heads over the same keys.
//
//   q      [rows, heads, dim]
//   y      [rows, heads, v_dim]
//   cache  [pages, page_size, 1, latent], perhaps with scales and rope_cache
//
// Mapping:   a job takes a row and a slice of its keys, a tile at a time. A squad of
//            heads shares each load: a few words of a key for the scores, and
//            whole vectors of it as a value. The squads take turns with what is
//            in the first cache. Few rows have several slices, which a second
//            phase merges.
// Bound:     multiply-adds, from about 16 heads with dots of bfloat16 and 8 without.
// Numerics:  float32, with a running softmax. A unit with dots of bfloat16
//            rounds the queries, the weights and scaled keys to that.
// Limits:    each part of a vector is a whole number of the processor's vectors.
// Reference: kernels/latent.go, kernels/sparse.go
#pragma once

#include <float.h>

#include "latent_tile.h"
#include "slices.h"

enum {
  SQUAD = LANES / 2,                      // heads
  SQUAD_KEYS = REGISTERS / 4,             // that are scored at once
  SQUAD_VECTORS = REGISTERS / 2 / SQUAD,  // of each head's sum, that are mixed at once
};

// A squad's result over some keys, before the division by its total weight.
typedef struct {
  vec top, total;  // lane i is for head i % SQUAD; those of total are still to be summed
  float out[];     // [SQUAD][v_dim]
} SquadSums;

INLINE int64_t squads_of(const Tensor *t) { return ceil_div(t->shape[1], SQUAD); }
INLINE int64_t squad_floats(const Tensor *y) { return 2 * LANES + SQUAD * y->shape[2]; }
INLINE int64_t row_floats(const Tensor *y) { return squads_of(y) * squad_floats(y); }

// What a squad needs for a tile.
typedef struct {
  const float *q;  // of those scored together: [words / n][their heads][n], with n words at once
  SquadSums *sums;
  vec fade;                      // what its sums so far must be scaled by
  vec weights[LATENT_TILE / 2];  // [key][SQUAD], and before that the scores
} Squad;

// A row with few keys leaves its later slices empty.
INLINE int64_t slices_in_use(const LatentRow *a, int64_t slices) {
  return max(min(slices, (a->keys[0].count + a->keys[1].count) / LATENT_TILE), 1);
}

// Two or four words, over and over. A load does that alone for two, and four take a shuffle too.
INLINE vec splat_words(int n, const float *words) {
  typedef uint64_t longs __attribute__((vector_size(sizeof(vec))));
  uint64_t two;
  memcpy(&two, words, sizeof two);
  if (n == 2) return (vec)(two + (longs){0});
#if LANES == 16
  return _mm512_broadcast_f32x4(_mm_loadu_ps(words));
#elif LANES == 8
  return _mm256_broadcast_ps((const void *)words);
#else
  return load(words);
#endif
}

// Squads are scored in pairs, but for an odd one at the end. So many words of their heads fill two vectors.
INLINE int words_at_once(int squads) { return 4 / squads; }

// Scores SQUAD_KEYS of a tile's keys for one squad or two.
INLINE void score_squads(int squads, Squad *s, LatentTile *t, int64_t first, int64_t words) {
  const float *keys[SQUAD_KEYS], *q = s->q;
  vec sum[SQUAD_KEYS][2];
  UNROLL for (int j = 0; j < SQUAD_KEYS; j++) keys[j] = t->key[first + j], sum[j][0] = sum[j][1] = splat(0);
  for (int64_t at = 0; at < words; at += words_at_once(squads), q += 2 * LANES) {
    const vec query[2] = {load(q), load(q + LANES)};
    fetch_ahead(&t->ahead);
    UNROLL for (int j = 0; j < SQUAD_KEYS; j++) {
      const vec key = splat_words(words_at_once(squads), keys[j] + at);
      UNROLL for (int v = 0; v < 2; v++) sum[j][v] = dot(WORD_TYPE, sum[j][v], key, query[v]);
    }
  }
  if (squads == 1) UNROLL for (int j = 0; j < SQUAD_KEYS; j++) sum[j][0] = pair_sums(sum[j][0], sum[j][1]);
  UNROLL for (int i = 0; i < squads; i++) {
    UNROLL for (int j = 0; j < SQUAD_KEYS; j += 2) s[i].weights[(first + j) / 2] =
        pair_sums(sum[j][i], sum[j + 1][i]);
  }
}

// Turns the scores of n keys into words of weights, of which only the first `seen` count. A word of two pairs
// a key of the first half with that of the second.
static void weigh_squad(Squad *s, int64_t n, int64_t seen, float unit) {
  vec top = s->sums->top, total = {0}, *scores = s->weights;
  for (int64_t v = seen / 2; v < n / 2; v++)
    scores[v] = choose(lane_numbers() < (float)(seen * SQUAD - v * LANES), scores[v], splat(-INFINITY));
  for (int64_t v = 0; v < n / 2; v++) top = larger(top, scores[v]);
  top = max_across(top, SQUAD);
  for (int64_t v = 0; v < n / 2; v++)
    total += scores[v] = exp2_of((scores[v] - top) * unit, BF16_DOTS ? ROUGH : EXACT);
  for (int64_t v = 0; BF16_DOTS && v < n / 4; v++) scores[v] = pair_bf16(scores[v], scores[n / 4 + v]);
  s->fade = exp2_of((s->sums->top - top) * unit, EXACT);
  s->sums->top = top, s->sums->total = s->sums->total * s->fade + total;
}

// Vector v of the values from element d on, in words that go with word j of the weights of n keys.
INLINE vec values_at(const LatentTile *t, int64_t n, int64_t j, int64_t d, int v) {
#if BF16_DOTS
  const ivec places = ((ivec){EVEN} / 2 + v * LANES) * 0x10001 + (IN_VECTOR << 16);
  return (vec)_mm512_permutex2var_epi16((__m512i)load(t->key[j] + words_in(d)), (__m512i)places,
                                        (__m512i)load(t->key[n / 2 + j] + words_in(d)));
#else
  return load(t->key[j] + d + v * LANES);
#endif
}

// Adds n weighted values to some vectors of each head's sum, from element d on.
INLINE void mix_squad(int vectors, Squad *s, LatentTile *t, int64_t n, int64_t d, int64_t v_dim) {
  float *out = s->sums->out + d;
  vec sum[SQUAD][SQUAD_VECTORS];
  UNROLL for (int i = 0; i < SQUAD * vectors; i++) sum[i / vectors][i % vectors] =
      load(out + i / vectors * v_dim + i % vectors * LANES) * s->fade[i / vectors];
  for (int64_t j = 0; j < words_in(n); j++) {
    vec values[SQUAD_VECTORS];
    fetch_ahead(&t->ahead);
    UNROLL for (int v = 0; v < vectors; v++) values[v] = values_at(t, n, j, d, v);
    UNROLL for (int h = 0; h < SQUAD; h++) {
      const vec weight = splat_word((float *)s->weights + j * SQUAD + h);
      UNROLL for (int v = 0; v < vectors; v++) sum[h][v] = dot(WORD_TYPE, sum[h][v], weight, values[v]);
    }
  }
  UNROLL for (int i = 0; i < SQUAD * vectors; i++)
      store(out + i / vectors * v_dim + i % vectors * LANES, sum[i / vectors][i % vectors]);
}

static void attend_latent_tile(const LatentRow *a, Squad *squads, LatentTile *t) {
  const int64_t words = words_in(a->q->shape[2]), v_dim = a->y->shape[2], strip = SQUAD_VECTORS * LANES;
  const int64_t n = round_up(t->n, SQUAD_KEYS), strips = v_dim / strip + v_dim % strip / LANES;
  Squad *const end = squads + squads_of(a->q);
  pace_ahead(&t->ahead, (end - squads) * (n / SQUAD_KEYS * words / 4 + strips * words_in(n)));
  for (int64_t j = 0; j < n; j += SQUAD_KEYS)
    for (Squad *s = squads; s < end; s += 2)
      s + 1 < end ? score_squads(2, s, t, j, words) : score_squads(1, s, t, j, words);
  for (Squad *s = squads; s < end; s++) weigh_squad(s, n, t->n, a->scale * M_LOG2E);
  int64_t d = 0;
  for (; d + strip <= v_dim; d += strip)
    for (Squad *s = squads; s < end; s++) mix_squad(SQUAD_VECTORS, s, t, n, d, v_dim);
  for (; !BF16_DOTS && d < v_dim; d += LANES)
    for (Squad *s = squads; s < end; s++) mix_squad(1, s, t, n, d, v_dim);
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

// Lays out the queries of one squad or two, from a head on. Spare heads repeat the last.
INLINE void load_squads(int squads, float *to, const Tensor *q, int64_t row, int64_t first, float *spare) {
  const int n = words_at_once(squads), heads = squads * SQUAD;
  for (int64_t h = 0; h < heads; h++) {
    to_words(spare, q, head_at(q, row, min(first + h, q->shape[1] - 1)), q->shape[2], 1);
    for (int64_t at = 0; at < words_in(q->shape[2]); at += n)
      memcpy(to + at * heads + h * n, spare + at, n * sizeof(float));
  }
}

static void attend_latent(const Job *job, const LatentRow *a, int64_t slices) {
  const int64_t row = job->index / slices, slice = job->index % slices, used = slices_in_use(a, slices);
  const int64_t words = words_in(a->q->shape[2]), count = squads_of(a->q);
  if (slice >= used) return;
  Squad *squads = (Squad *)job->local;
  float *q = (float *)(squads + count), *spare = q + count * SQUAD * words;
  float *sums = slices > 1 ? job->shared + job->index * row_floats(a->y) : spare + LATENT_TILE * words;
  memset(sums, 0, row_floats(a->y) * sizeof(float));
  for (int64_t i = 0; i < count; i++, q += SQUAD * words) {
    if (i % 2 == 0)
      i + 1 < count ? load_squads(2, q, a->q, row, i * SQUAD, spare)
                    : load_squads(1, q, a->q, row, i * SQUAD, spare);
    squads[i].q = q, squads[i].sums = (SquadSums *)(sums + i * squad_floats(a->y));
    squads[i].sums->top = splat(-FLT_MAX);
  }
  for (const Keys *keys = a->keys; keys < a->keys + 2; keys++) {
    if (!keys->count) continue;
    LatentTile tile;
    start_walk(&tile, keys, keys->count * slice / used, keys->count * (slice + 1) / used);
    while (next_tile(&tile, spare)) attend_latent_tile(a, squads, &tile);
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
  if (y->shape[2] % IN_VECTOR) return (Plan){.misfit = "needs values that are whole vectors"};
  if (scale <= 0) return (Plan){.misfit = "needs a positive scale"};
  const int64_t slices = slices_for_each(q->shape[0], threads);
  merge.jobs = q->shape[0], attend.jobs = merge.jobs * slices;
  return (Plan){.phases = {attend, slices > 1 ? merge : (Phase){0}},
                .shared_floats = slices > 1 ? attend.jobs * row_floats(y) : 0,
                .local_floats = squads_of(q) * sizeof(Squad) / sizeof(float) +
                                (squads_of(q) * SQUAD + LATENT_TILE) * words_in(q->shape[2]) + row_floats(y),
                .rounds = BF16_DOTS ? BF16 : 0};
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
