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
