// What the four linear ops have in common, and their two ends: the copy of x
// before the product, and what follows it. tiles.h has the product.
#pragma once

#include "activation.h"
#include "normed.h"
#include "scaled.h"

enum { NO_ACTIVATION = -1 };

typedef struct {
  const Tensor *y, *x, *w, *bias, *residual, *norm_weight, *norm_bias;
  float eps;
  bool center;
  int activation;
  const int32_t *y_rows;  // if set, the row of y for each row of the copy of x
} Linear;

INLINE int64_t y_row_at(const Linear *l, int64_t r) { return row_at(l->y, l->y_rows ? l->y_rows[r] : r); }

INLINE bool is_gated(const Linear *l) { return l->w->shape[0] != l->y->shape[1]; }

// Copies of a tensor that the compiler can keep in registers, and whose type it knows if they are floats.
INLINE Tensor or_none(const Tensor *t) { return t ? *t : (Tensor){0}; }
INLINE Tensor floats(const Tensor *t) {
  Tensor copy = or_none(t);
  copy.type = F32;
  return copy;
}

// A row of the copy of x is pieces of this many inputs. Zeros pad the last.
enum { PIECE = QUANT_BLOCK };

typedef struct {
  int8_t steps[PIECE];
  float scale;
  int32_t start;  // of the sums: what undoes WEIGHT_OFFSET
} Int8Piece;

INLINE int64_t piece_bytes(int input) { return input == I8 ? sizeof(Int8Piece) : PIECE * size_of(input); }

// An odd number of cache lines, so that neighbouring rows fall in different sets.
INLINE int64_t row_bytes(const Linear *l) {
  return (ceil_div(ceil_div(l->x->shape[1], PIECE) * piece_bytes(input_type(l->w->type)), 64) | 1) * 64;
}

INLINE int64_t copy_floats(const Linear *l) { return l->x->shape[0] * row_bytes(l) / sizeof(float); }

INLINE void quantize_piece(Int8Piece *piece, const vec *values) {
  vec largest = {0}, nan = {0}, sum = {0};
  UNROLL for (int i = 0; i < PIECE / LANES; i++) {
    largest = larger(largest, (vec)((uvec)values[i] & 0x7fffffff));
    nan += 0 * values[i];
  }
  Quantizer q = quantizer_for(max_of(largest) + sum_of(nan));
  UNROLL for (int i = 0; i < PIECE / LANES; i++) {
    vec scaled = values[i] * q.inverse;
    KEEP(scaled);  // rounded as a product first, as the reference has it
    vec shifted = scaled + TO_INTEGER;
    store_bytes(piece->steps + i * LANES, (ivec)shifted - (ivec)splat(TO_INTEGER));
    sum += shifted - TO_INTEGER;
  }
  piece->scale = q.scale;
  piece->start = q.inverse ? -WEIGHT_OFFSET * (int32_t)sum_of(sum) : 0;
}

INLINE void copy_row(const Linear *l, int input, char *copy, int64_t r) {
  const int64_t n = l->x->shape[1], type = l->w->type;
  Normed row = {floats(l->x), or_none(l->norm_weight), or_none(l->norm_bias), row_at(l->x, r), n};
  if (row.weight.data) row = normed(row, l->center, l->eps);
  for (int64_t from = 0; from < n; from += PIECE) {
    char *piece = copy + r * row_bytes(l) + from / PIECE * piece_bytes(input);
    vec values[PIECE / LANES];
    for (int64_t i = 0, k = from; i < PIECE / LANES; i++, k += LANES) {
      const vec v = row.weight.data ? normed_at(&row, k) : load_first(&row.x, row.at + k, n - k);
      if (input == I8)
        values[i] = v;
      else
        store_as(input, piece, i * LANES, in_order_of(type, v));
    }
    if (input == I8) quantize_piece((Int8Piece *)piece, values);
  }
}

// Copies some rows of x, normed if asked, in the type that they are multiplied in.
static __attribute__((unused)) void copy_rows(const Linear *l, void *copy, int64_t from, int64_t to) {
  for (int64_t r = from; r < to; r++)
    if (INT8_DOTS || (!BF16_DOTS && l->w->type == I8))
      copy_row(l, I8, copy, r);
    else
      copy_row(l, input_type(BF16), copy, r);
}

// The sums of some rows with BLOCK_PANELS panels of w, which need not be neighbours.
// If the op is gated, the first half are the gate's and the second half up's.
enum { BLOCK_PANELS = 4, BLOCK_COLS = BLOCK_PANELS * PANEL };

typedef struct {
  int64_t first[BLOCK_PANELS];  // the row of w that each panel starts with
  int panels;                   // of y; the others repeat the last, and are dropped
} Block;

// What each of a block's columns is multiplied by, and then given.
typedef struct {
  float scale[BLOCK_COLS], bias[BLOCK_COLS];
} Ending;

INLINE void load_ending(Ending *e, const Linear *l, const Block *b) {
  for (int c = 0; c < BLOCK_COLS; c += LANES) {
    int64_t n = b->first[c / PANEL] + c % PANEL;
    store(e->scale + c, has_row_scales(l->w->type) ? load(scale_of(l->w, n)) : splat(1));
    store(e->bias + c, l->bias->data ? load_first(l->bias, n, l->w->shape[0] - n) : splat(0));
  }
}

INLINE void finish_as(int activation, bool gated, const Linear *l, const Block *b, const Ending *e,
                      int64_t from, int64_t rows, const float *sums) {
  const Tensor y = floats(l->y), residual = floats(l->residual);
  for (int c = 0, up = BLOCK_COLS / 2; c < b->panels * PANEL; c += LANES, up += LANES) {
    int64_t col = b->first[c / PANEL] + c % PANEL, left = y.shape[1] - col;
    for (int64_t r = 0; r < rows; r++) {
      vec v = activate(activation, load(sums + r * BLOCK_COLS + c) * load(e->scale + c) + load(e->bias + c));
      if (gated) v *= load(sums + r * BLOCK_COLS + up) * load(e->scale + up) + load(e->bias + up);
      if (residual.data) v += load_first(&residual, row_at(&residual, from + r) + col, left);
      store_first(&y, y_row_at(l, from + r) + col, left, v);
    }
  }
}

// Applies the scales, bias, activation and residual to the sums of some rows, and stores them.
static void finish(const Linear *l, const Block *b, const Ending *e, int64_t from, int64_t rows,
                   const float *sums) {
  if (l->activation == NO_ACTIVATION)  // the usual ones get loops of their own
    finish_as(NO_ACTIVATION, false, l, b, e, from, rows, sums);
  else if (l->activation == SILU && is_gated(l))
    finish_as(SILU, true, l, b, e, from, rows, sums);
  else
    finish_as(l->activation, is_gated(l), l, b, e, from, rows, sums);
}
