// matmul, matmul_add, norm_matmul and norm_matmul_act: one register-tiled GEMM
// for every number of rows.
//
//   x, y, residual  [rows, …]  float32
//   w               [n, k]     packed as tensor.h describes
//
// Mapping:   x is copied, normed and converted, as linear.h describes. A block
//            of rows and panels is summed in local scratch, a tile at a time.
//            With many rows the copy is a phase of its own, and a job is one
//            block. With few, each thread makes its own copy, and a job walks
//            through w as four streams, so that memory never waits.
// Bound:     memory up to about 8 rows, then multiply-adds.
// Numerics:  float32 sums in the order of k, so a row's result does not depend
//            on the other rows or on the number of threads. Integer sums span
//            128 inputs, and cannot overflow. Block-scaled weights are the exception:
//            each block's sum is scaled, or from 32 rows on each weight that can be,
//            and dots of bfloat16 sum a lone row's even and odd words apart.
// Limits:    float32 rows. A gated activation needs a width that is a multiple of 16.
// Reference: kernels/matmul.go, kernels/fused.go
#pragma once

#include "tiles.h"

enum {
  COPY_ROWS = 8,
  WARM_BYTES = 64 << 10,  // of each panel, at most, while a job waits
};

static void many_rows(const Linear *l, const Job *job) {
  int64_t rows = l->y->shape[0], height = tile_rows(l->w->type), tiles = ceil_div(rows, height);
  int64_t row_blocks = job->count / col_blocks(l), i = job->index / col_blocks(l);
  Block b = block_of(l, job->index), likely_next = block_of(l, job->index + job->threads);
  int64_t from = tiles * i / row_blocks * height, to = min(rows, tiles * (i + 1) / row_blocks * height);
  compute(l, &b, &likely_next, from, to, (char *)job->shared, job->local);
}

// With few rows a job takes a run of panels, cut into one stream for each panel of a block.
typedef struct {
  int64_t from, to, blocks;
} Run;

// A lone block cannot be shared out, so its rows are.
INLINE bool shares_rows(const Linear *l) { return col_blocks(l) == 1 && l->y->shape[0] > 1; }

// Part of a block costs as many products as all of it. Only if each thread has one job do equal runs matter
// more.
INLINE Run run_of(const Linear *l, const Job *job) {
  if (shares_rows(l)) return (Run){0, panels_of_y(l), 1};
  const int64_t unit = job->count > job->threads ? panels_in_block(l) : 1,
                units = ceil_div(panels_of_y(l), unit);
  const int64_t from = units * job->index / job->count * unit,
                to = min(units * (job->index + 1) / job->count * unit, panels_of_y(l));
  return (Run){from, to, ceil_div(to - from, panels_in_block(l))};
}

static void few_rows(const Linear *l, const Job *job) {
  int64_t from = 0, to = l->y->shape[0];
  if (shares_rows(l)) from = to * job->index / job->count, to = to * (job->index + 1) / job->count;
  if (job->first || shares_rows(l)) copy_rows(l, job->local, from, to);
  Run run = run_of(l, job);
  for (int64_t i = 0; i < run.blocks; i++) {
    Block b = block_at(l, run.from + i, run.blocks, run.to);
    compute(l, &b, NULL, from, to, (char *)job->local, job->local + copy_floats(l));
  }
}

static bool warm(const Linear *l, const Job *job, int64_t turn) {
  const int64_t stretch = 512, at = turn * stretch;
  Run run = run_of(l, job);
  Block b = block_at(l, run.from, run.blocks, run.to);
  for (int i = 0; i < BLOCK_PANELS; i++) prefetch(panel_of(l->w, b.first[i]) + at, stretch);
  return at + stretch < min(run.blocks * panel_bytes(l->w->type, l->w->shape[1]), WARM_BYTES);
}

// An op's jobs, which take a Linear out of its own arguments.
typedef struct {
  void (*copy)(const Job *), (*many_rows)(const Job *), (*few_rows)(const Job *);
  bool (*warm)(const Job *, int64_t);
} LinearJobs;

static Plan plan_linear(const Linear *l, int threads, LinearJobs jobs) {
  if (weights_misfit(l->w->type)) return (Plan){.misfit = weights_misfit(l->w->type)};
  if (rows_misfit(l)) return (Plan){.misfit = rows_misfit(l)};
  int64_t rows = l->y->shape[0], rounds = BF16_DOTS ? BF16 : 0;
  if (rows <= FEW_ROWS) {
    int64_t bytes = col_blocks(l) * BLOCK_PANELS * panel_bytes(l->w->type, l->w->shape[1]);
    int64_t runs = min(col_blocks(l), threads * max(1, bytes / threads >> 20));
    if (rows == 1) runs = max(runs, min(panels_of_y(l), threads));  // its products are too few to matter
    return (Plan){.phases = {{jobs.few_rows, shares_rows(l) ? min(rows, threads) : runs, jobs.warm}},
                  .local_floats = copy_floats(l) + FEW_ROWS * BLOCK_COLS,
                  .rounds = rounds,
                  .slow = rounds_in_vain(l->w->type, rows)};
  }
  // Enough jobs that threads finish together, as long as each has several tiles to spread its reading of w
  // over.
  int64_t row_blocks = max(ceil_div(rows, JOB_ROWS), min(ceil_div(16 * threads, col_blocks(l)), rows / 48));
  return (Plan){
      .phases = {{jobs.copy, ceil_div(rows, COPY_ROWS)}, {jobs.many_rows, row_blocks * col_blocks(l)}},
      .shared_floats = copy_floats(l),
      .local_floats = JOB_ROWS * BLOCK_COLS,
      .rounds = rounds,
  };
}

static void copy_job(const Linear *l, const Job *job) {
  copy_rows(l, job->shared, job->index * COPY_ROWS, min(l->x->shape[0], (job->index + 1) * COPY_ROWS));
}

#define LINEAR_VARIANT(op)                                                                        \
  static void op##_copy(const Job *job) { copy_job(op##_linear(&(Linear){0}, job->args), job); }  \
  static void op##_many(const Job *job) { many_rows(op##_linear(&(Linear){0}, job->args), job); } \
  static void op##_few(const Job *job) { few_rows(op##_linear(&(Linear){0}, job->args), job); }   \
  static bool op##_warm(const Job *job, int64_t turn) {                                           \
    return warm(op##_linear(&(Linear){0}, job->args), job, turn);                                 \
  }                                                                                               \
  static Plan op##_plan(const void *args, int threads) {                                          \
    return plan_linear(op##_linear(&(Linear){0}, args), threads,                                  \
                       (LinearJobs){op##_copy, op##_many, op##_few, op##_warm});                  \
  }                                                                                               \
  VARIANT(op, ISA, TIER, op##_plan)

EACH_LINEAR_OP(LINEAR_VARIANT)
