// index_scores: each row's heads against the keys that it sees.
//
//   q       [rows, heads, dim]
//   scores  [rows, keys]
//
// Mapping:   a job takes a slice of a row's keys, with a head in each lane.
// Bound:     multiply-adds.
// Numerics:  float32.
// Limits:    each part of a key is a whole number of vectors.
// Reference: kernels/sparse.go
#pragma once

#include "activation.h"
#include "latent_tile.h"

// It takes the queries a part at a time, which stays in the first cache. Summing each part by itself also
// loses fewer digits.
static void score_tile(Lanes *scores, const float *tile, int64_t n, const Lanes *q, int64_t dim) {
  enum { PART = 64 };
  memset(scores, 0, round_up(n, STRIP) * sizeof *scores);
  for (int64_t d = 0; d < dim; d += PART)
    for (int64_t j = 0; j < n; j += STRIP) {
      Lanes part[STRIP];
      multiply_lanes(F32, part, 0, tile + j * dim + d, dim, 1, q + d, min(PART, dim - d));
      UNROLL for (int i = 0; i < STRIP * QUERY_VECTORS; i++) scores[j + i / QUERY_VECTORS]
          .v[i % QUERY_VECTORS] += part[i / QUERY_VECTORS].v[i % QUERY_VECTORS];
    }
}

// The offsets of a row's heads from `first` on, one for each lane. Spare lanes repeat the last.
INLINE const int64_t *lane_heads(int64_t at[QUERIES], const Tensor *t, int64_t row, int64_t first) {
  for (int i = 0; i < QUERIES; i++) at[i] = head_at(t, row, min(first + i, t->shape[1] - 1));
  return at;
}

static void score_slice(const Job *job) {
  const IndexScoresArgs *a = job->args;
  const int64_t slices = job->count / a->q.shape[0], row = job->index / slices, slice = job->index % slices;
  const int64_t heads = a->q.shape[1], dim = a->q.shape[2];
  const Keys keys = paged_keys(LATENT_OF(a), &a->row_starts, row, a->page_tokens, a->every);
  Lanes *q = (Lanes *)job->local, *dots = q + dim, weights;
  float *tile = (float *)(dots + KEY_TILE), *scores = (float *)a->scores.data + row_at(&a->scores, row);
  for (int64_t first = 0, at[QUERIES]; first < heads; first += QUERIES) {
    load_queries(q, &a->q, lane_heads(at, &a->q, row, first));
    for (int64_t v = 0, h = first; v < QUERY_VECTORS; v++, h += LANES)
      weights.v[v] = load_first(&a->weights, row_at(&a->weights, row) + h, heads - h) * (float)a->scale;
    for (int64_t key = keys.count * slice / slices, end = keys.count * (slice + 1) / slices; key < end;
         key += KEY_TILE) {
      const int64_t n = min(KEY_TILE, end - key);
      load_tile(tile, &keys, key, n, dim);
      score_tile(dots, tile, n, q, dim);
      for (int64_t j = 0; j < n; j++) {
        vec sum = {0};
        UNROLL for (int v = 0; v < QUERY_VECTORS; v++) sum += weights.v[v] * activate(RELU, dots[j].v[v]);
        scores[key + j] = sum_of(sum) + (first ? scores[key + j] : 0);
      }
    }
  }
}

static Plan plan_index_scores(const void *args, int threads) {
  const IndexScoresArgs *a = args;
  const int64_t rows = a->q.shape[0], dim = a->q.shape[2];
  return (Plan){.misfit = latent_misfit(LATENT_OF(a)),
                .phases = {{score_slice, rows * ceil_div(2 * threads, rows)}},
                .local_floats = (dim + KEY_TILE) * QUERIES + KEY_TILE * dim};
}

VARIANT(index_scores, ISA, TIER, plan_index_scores)
