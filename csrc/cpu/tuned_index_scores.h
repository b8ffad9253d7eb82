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

// The weighted sums over some vectors of heads, for n keys. It takes the queries a part at a time, which
// stays in the first cache. Summing each part by itself also loses fewer digits.
INLINE void score_tile(int vectors, vec *sums, const float *tile, int64_t n, const Lanes *q, int64_t dim,
                       const Lanes *weights) {
  enum { PART = 64 };
  Lanes dots[KEY_TILE], part[STRIP];
  for (int64_t d = 0; d < dim; d += PART)
    for (int64_t j = 0; j < n; j += STRIP) {
      multiply_lanes(F32, vectors, part, 0, tile + j * dim + d, dim, 1, q + d, min(PART, dim - d));
      UNROLL for (int r = 0; r < STRIP; r++) {
        UNROLL for (int v = 0; v < vectors; v++) dots[j + r].v[v] =
            part[r].v[v] + (d ? dots[j + r].v[v] : splat(0));
      }
    }
  for (int64_t j = 0; j < n; j++) {
    sums[j] = splat(0);
    UNROLL for (int v = 0; v < vectors; v++) sums[j] += weights->v[v] * activate(RELU, dots[j].v[v]);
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
  Lanes *q = (Lanes *)job->local, weights;
  float *tile = (float *)(q + dim), *scores = (float *)a->scores.data + row_at(&a->scores, row);
  for (int64_t first = 0, at[QUERIES]; first < heads; first += QUERIES) {
    load_queries(q, &a->q, lane_heads(at, &a->q, row, first));
    for (int64_t v = 0, h = first; v < QUERY_VECTORS; v++, h += LANES)
      weights.v[v] = load_first(&a->weights, row_at(&a->weights, row) + h, heads - h) * (float)a->scale;
    for (int64_t key = keys.count * slice / slices, end = keys.count * (slice + 1) / slices; key < end;
         key += KEY_TILE) {
      const int64_t n = min(KEY_TILE, end - key);
      load_tile(tile, &keys, key, n, dim);
      vec sums[KEY_TILE];
      if (heads - first <= 2 * LANES)
        score_tile(2, sums, tile, n, q, dim, &weights);
      else
        score_tile(QUERY_VECTORS, sums, tile, n, q, dim, &weights);
      for (int64_t j = 0; j < n; j++) scores[key + j] = sum_of(sums[j]) + (first ? scores[key + j] : 0);
    }
  }
}

static Plan plan_index_scores(const void *args, int threads) {
  const IndexScoresArgs *a = args;
  const int64_t rows = a->q.shape[0], dim = a->q.shape[2];
  return (Plan){.misfit = latent_misfit(LATENT_OF(a)),
                .phases = {{score_slice, rows * ceil_div(2 * threads, rows)}},
                .local_floats = (QUERIES + KEY_TILE) * dim};
}

VARIANT(index_scores, ISA, TIER, plan_index_scores)
