// Attention with a query in each lane, so that both its products broadcast from the keys as they lie.
#pragma once

#include <float.h>

#include "dot.h"

enum {
  QUERY_VECTORS = REGISTERS == 32 ? 4 : 3,
  QUERIES = QUERY_VECTORS * LANES,
  KEY_TILE = 64,
  STRIP = 4,                    // rows of a product that are summed at once
  IN_WORD = BF16_DOTS ? 2 : 1,  // weights
};

// A number or a word for each of a job's queries.
typedef struct {
  vec v[QUERY_VECTORS];
} Lanes;

// c[r] = c[r]·fade + Σ a[r·row_step + k·k_step]·b[k] for STRIP rows of some vectors; without fade, just the
// sum.
INLINE void multiply_lanes(int type, int vectors, Lanes *c, const Lanes *fade, const float *a,
                           int64_t row_step, int64_t k_step, const Lanes *b, int64_t depth) {
  vec sum[STRIP][QUERY_VECTORS];
  UNROLL for (int r = 0; r < STRIP; r++) {
    UNROLL for (int v = 0; v < vectors; v++) sum[r][v] = fade ? c[r].v[v] * fade->v[v] : splat(0);
  }
  for (int64_t k = 0; k < depth; k++, a += k_step) {
    UNROLL for (int r = 0; r < STRIP; r++) {
      vec word = splat_word(a + r * row_step);
      UNROLL for (int v = 0; v < vectors; v++) sum[r][v] = dot(type, sum[r][v], word, b[k].v[v]);
    }
  }
  UNROLL for (int r = 0; r < STRIP; r++) { UNROLL for (int v = 0; v < vectors; v++) c[r].v[v] = sum[r][v]; }
}

// Turns n keys' scores into words of weights, in place, and returns what the sums so far must be scaled by.
static __attribute__((unused)) Lanes update_softmax(Lanes *scores, int64_t n, float scale, Lanes *top,
                                                    Lanes *total) {
  Lanes fade, new_top = *top, sum = {0};
  for (int64_t j = 0; j < n; j++) {
    UNROLL for (int v = 0; v < QUERY_VECTORS; v++) new_top.v[v] = larger(new_top.v[v], scores[j].v[v]);
  }
  for (int64_t j = 0; j < n; j += IN_WORD) {
    UNROLL for (int v = 0; v < QUERY_VECTORS; v++) {
      vec word = exp2_of((scores[j].v[v] - new_top.v[v]) * scale, BF16_DOTS ? ROUGH : EXACT);
      sum.v[v] += word;
      if (BF16_DOTS) {
        vec second = exp2_of((scores[j + 1].v[v] - new_top.v[v]) * scale, ROUGH);
        sum.v[v] += second;
        word = pair_bf16(word, second);
      }
      scores[j / IN_WORD].v[v] = word;
    }
  }
  UNROLL for (int v = 0; v < QUERY_VECTORS; v++) {
    fade.v[v] = exp2_of((top->v[v] - new_top.v[v]) * scale, EXACT);
    total->v[v] = total->v[v] * fade.v[v] + sum.v[v];
  }
  *top = new_top;
  return fade;
}

// Lays the heads at some offsets of q along the lanes.
static void load_queries(Lanes *to, const Tensor *q, const int64_t heads[QUERIES]) {
  const int64_t dim = q->shape[2], size = size_of(q->type);
  for (int i = 0; i < QUERIES; i++) prefetch((char *)q->data + heads[i] * size, dim * size);
  for (int v = 0; v < QUERY_VECTORS; v++)
    for (int64_t d = 0; d < dim; d += LANES) {
      vec square[LANES];
      for (int i = 0; i < LANES; i++) square[i] = load_as(q->type, q->data, heads[v * LANES + i] + d);
      transpose(square);
      UNROLL for (int i = 0; i < LANES; i++) to[d + i].v[v] = square[i];
    }
}

// Stores the first `count` lanes' results as such heads of y. Those past them, in the same vector, must
// repeat the last.
static __attribute__((unused)) void store_results(const Tensor *y, const int64_t heads[QUERIES],
                                                  int64_t count, const Lanes *out, const Lanes *total) {
  for (int v = 0; v * LANES < count; v++) {
    vec share = 1 / total->v[v];
    for (int64_t d = 0; d < y->shape[2]; d += LANES) {
      vec square[LANES];
      UNROLL for (int i = 0; i < LANES; i++) square[i] = out[d + i].v[v] * share;
      transpose(square);
      for (int i = 0; i < LANES; i++) store_as(y->type, y->data, heads[v * LANES + i] + d, square[i]);
    }
  }
}
