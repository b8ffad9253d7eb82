// How each linear op's arguments become the Linear of linear.h, and its columns become blocks.
#pragma once

#include "linear.h"

// Defines op_linear, from the fields of Linear that the op's arguments `a` add to matmul's.
#define LINEAR_OF(op, Args, ...)                               \
  INLINE const Linear *op##_linear(Linear *l, const Args *a) { \
    *l = (Linear){&a->y, &a->x, &a->w, &a->bias, __VA_ARGS__}; \
    return l;                                                  \
  }

#define NORMED .norm_weight = &a->norm_weight, .norm_bias = &a->norm_bias, .eps = a->eps, .center = a->center

LINEAR_OF(matmul, MatmulArgs, .activation = NO_ACTIVATION)
LINEAR_OF(matmul_add, MatmulAddArgs, .residual = &a->residual, .activation = NO_ACTIVATION)
LINEAR_OF(norm_matmul, NormMatmulArgs, NORMED, .activation = NO_ACTIVATION)
LINEAR_OF(norm_matmul_act, NormMatmulActArgs, NORMED, .activation = a->activation)

#define EACH_LINEAR_OP(X) X(matmul) X(matmul_add) X(norm_matmul) X(norm_matmul_act)

INLINE const char *rows_misfit(const Linear *l) {
  if (l->x->type != F32 || l->y->type != F32 || (l->residual && l->residual->type != F32))
    return "needs float32 rows";
  return is_gated(l) && l->y->shape[1] % PANEL ? "needs a width that is a multiple of 16" : 0;
}

INLINE int64_t panels_of_y(const Linear *l) { return ceil_div(l->y->shape[1], PANEL); }
INLINE int64_t panels_in_block(const Linear *l) { return is_gated(l) ? BLOCK_PANELS / 2 : BLOCK_PANELS; }
INLINE int64_t col_blocks(const Linear *l) { return ceil_div(panels_of_y(l), panels_in_block(l)); }

// The block whose panels are `apart` from each other, and before `end`.
INLINE Block block_at(const Linear *l, int64_t panel, int64_t apart, int64_t end) {
  Block b = {0};
  for (int i = 0, n = panels_in_block(l); i < n; i++, panel += apart) {
    b.panels += panel < end;
    b.first[i] = b.panels > i ? panel * PANEL : b.first[i - 1];
    if (is_gated(l)) b.first[n + i] = l->y->shape[1] + b.first[i];
  }
  return b;
}

// With many rows a job takes one block of neighbouring panels, and the next job the next.
INLINE Block block_of(const Linear *l, int64_t job) {
  return block_at(l, job % col_blocks(l) * panels_in_block(l), 1, panels_of_y(l));
}
