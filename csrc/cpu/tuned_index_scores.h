// index_scores: each row's heads against the keys that it sees.
//
//   q       [rows, heads, dim]
//   scores  [rows, keys]
//
// Mapping:   a job takes a slice of a row's keys, with a head in each lane. A few
//            keys at a time meet two vectors of heads.
// Bound:     multiply-adds.
// Numerics:  float32. A unit with dots of bfloat16 rounds the queries and scaled keys to that.
// Limits:    each part of a key is a whole number of vectors.
// Reference: kernels/sparse.go
#pragma once

#include "activation.h"
#include "latent_tile.h"

enum { INDEX_HEADS = 2 * LANES, INDEX_KEYS = REGISTERS / 4 };

// Of INDEX_HEADS heads, their weights and then each word of their queries.
typedef struct {
  vec v[2];
} Heads;

INLINE int64_t heads_length(const Tensor *q) {
  return ceil_div(q->shape[1], INDEX_HEADS) * (1 + words_in(q->shape[2]));
}

// Spare lanes have zeros.
static void load_heads(Heads *to, const IndexScoresArgs *a, int64_t row, int64_t first) {
  const int64_t heads = a->q.shape[1];
  for (int v = 0; v < 2; v++, first += LANES) {
    to->v[v] = load_first(&a->weights, row_at(&a->weights, row) + first, heads - first) * (float)a->scale;
    for (int64_t d = 0; d < a->q.shape[2]; d += IN_VECTOR) {
      vec square[LANES] = {0};
      for (int i = 0; i < min(LANES, heads - first); i++)
        to_words((float *)&square[i], &a->q, head_at(&a->q, row, first + i) + d, IN_VECTOR, 1);
      transpose(square);
      UNROLL for (int i = 0; i < LANES; i++) to[1 + words_in(d) + i].v[v] = square[i];
    }
  }
}

// Adds some heads' terms to those of INDEX_KEYS of a tile's keys.
INLINE void score_heads(vec *terms, const Heads *heads, LatentTile *t, int64_t first, int64_t words) {
  const float *const *keys = t->key + first;
  vec sum[INDEX_KEYS][2];
  UNROLL for (int j = 0; j < INDEX_KEYS; j++) sum[j][0] = sum[j][1] = splat(0);
  for (int64_t at = 0; at < words; at += 2) {
    fetch_ahead(&t->ahead);
    UNROLL for (int i = 0; i < 2 * INDEX_KEYS; i++) {
      const int j = i % INDEX_KEYS, word = i / INDEX_KEYS;
      const vec key = splat_word(keys[j] + at + word);
      UNROLL for (int v = 0; v < 2; v++) sum[j][v] =
          dot(WORD_TYPE, sum[j][v], key, heads[1 + at + word].v[v]);
    }
  }
  UNROLL for (int j = 0; j < INDEX_KEYS; j++) terms[first + j] +=
      heads->v[0] * activate(RELU, sum[j][0]) + heads->v[1] * activate(RELU, sum[j][1]);
}

static void score_slice(const Job *job) {
  const IndexScoresArgs *a = job->args;
  const int64_t slices = job->count / a->q.shape[0], row = job->index / slices, slice = job->index % slices;
  const int64_t words = words_in(a->q.shape[2]), groups = ceil_div(a->q.shape[1], INDEX_HEADS);
  const Keys keys = paged_keys(LATENT_OF(a), &a->row_starts, row, a->page_tokens, a->every);
  Heads *heads = (Heads *)job->local;
  LatentTile tile;
  start_walk(&tile, &keys, keys.count * slice / slices, keys.count * (slice + 1) / slices);
  for (int64_t g = 0; g < groups; g++) load_heads(heads + g * (1 + words), a, row, g * INDEX_HEADS);
  while (next_tile(&tile, (float *)(heads + heads_length(&a->q)))) {
    vec terms[LATENT_TILE] = {0};
    pace_ahead(&tile.ahead, groups * ceil_div(tile.n, INDEX_KEYS) * words / 2);
    for (int64_t g = 0; g < groups; g++)
      for (int64_t j = 0; j < tile.n; j += INDEX_KEYS)
        score_heads(terms, heads + g * (1 + words), &tile, j, words);
    for (int64_t j = 0; j < tile.n; j += LANES)
      store_first(&a->scores, row_at(&a->scores, row) + tile.first + j, tile.n - j, sums_of(terms + j));
  }
}

static Plan plan_index_scores(const void *args, int threads) {
  const IndexScoresArgs *a = args;
  const int64_t rows = a->q.shape[0];
  return (Plan){.misfit = latent_misfit(LATENT_OF(a)),
                .phases = {{score_slice, rows * ceil_div(2 * threads, rows)}},
                .local_floats = heads_length(&a->q) * INDEX_HEADS + LATENT_TILE * words_in(a->q.shape[2]),
                .rounds = BF16_DOTS ? BF16 : 0};
}

VARIANT(index_scores, ISA, TIER, plan_index_scores)
