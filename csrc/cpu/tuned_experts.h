// expert_matmul, norm_experts_act and head_matmul: each expert's rows as one linear op, in a single
// phase. To head_matmul a head is an expert that every row has.
//
//   x       [rows, 1 or top, k]  float32
//   w       [experts·n, k]       packed as tensor.h describes
//   chosen  [rows, top]          the expert of each pair of a row and an expert, or NO_EXPERT
//
// Mapping:   each thread sorts the pairs by expert for itself, and cuts them into
//            groups. The blocks of all groups lie on one line, by their cost, and
//            a job takes an equal stretch of it, whatever the routing. It copies
//            a group's rows, and walks through the weights as four streams.
// Bound:     memory up to about 8 rows an expert, then multiply-adds.
// Numerics:  those of tuned_linear.h.
// Limits:    float32 rows, and experts whose width is a multiple of 16.
// Reference: kernels/experts.go
//
//: takes bias
#pragma once

#include "tiles.h"

enum {
  READING_COST = 8,    // of a block's weights, in rows that could be multiplied meanwhile
  JOBS_A_THREAD = 24,  // at most
};

typedef struct {
  Tensor y, x, w;                             // y has a row for each pair, and x is [rows, 1 or top, k]
  const Tensor *chosen, *norm_weight, *bias;  // each may be null
  float eps;
  int activation;
  int64_t top, count;  // of a row's experts and of all; w has the shape of one
} Experts;

INLINE Experts experts_of(const Tensor *y, Tensor x, const Tensor *w, const Tensor *chosen, int halves) {
  Experts e = {
      {y->data, y->type, {y->shape[0] * y->shape[1], y->shape[2]}, {y->stride[1], 1}}, x, *w, chosen};
  e.top = y->shape[1], e.w.shape[0] = halves * y->shape[2], e.count = w->shape[0] / e.w.shape[0],
  e.activation = NO_ACTIVATION;
  return e;
}

// Up to JOB_ROWS pairs of one expert.
typedef struct {
  int32_t expert, from, to;  // in the sorted pairs
} Group;

// What a thread keeps between its jobs, at the end of its scratch.
typedef struct {
  int64_t cost;         // of a block of every group
  const Group *copied;  // whose rows the scratch holds
  Group *groups, *end;
  int32_t pairs[];  // then a count for each expert, then the groups
} Sorted;

INLINE int64_t cost_of(const Group *g) { return max(g->to - g->from, READING_COST); }
INLINE int64_t expert_of(const Experts *e, int64_t row, int64_t i) {
  const int64_t id = e->chosen ? get_int(e->chosen, row_at(e->chosen, row) + i) : i;
  return id >= 0 && id < e->count ? id : NO_EXPERT;
}

static void sort_pairs(Sorted *s, const Experts *e) {
  const int64_t rows = e->x.shape[0], top = e->top;
  int32_t *next = memset(s->pairs + rows * top, 0, e->count * sizeof *next);
  for (int64_t r = 0; r < rows; r++)
    for (int64_t i = 0; i < top; i++)
      if (expert_of(e, r, i) != NO_EXPERT) next[expert_of(e, r, i)]++;
  s->cost = 0, s->copied = 0, s->groups = s->end = (Group *)(next + e->count);
  for (int64_t expert = 0, at = 0; expert < e->count; expert++) {
    const int64_t n = next[expert], groups = ceil_div(n, JOB_ROWS);
    for (int64_t g = 0; g < groups; g++) {
      *s->end = (Group){expert, at + n * g / groups, at + n * (g + 1) / groups};
      s->cost += cost_of(s->end++);
    }
    next[expert] = at, at += n;
  }
  for (int64_t r = 0; r < rows; r++)
    for (int64_t i = 0; i < top; i++)
      if (expert_of(e, r, i) != NO_EXPERT) s->pairs[next[expert_of(e, r, i)]++] = r * top + i;
}

// Of the job's share of the pairs, gives zeros to those without an expert.
static void clear_pairs(const Experts *e, const Job *job) {
  const int64_t pairs = e->y.shape[0], n = e->y.shape[1], top = e->top;
  for (int64_t p = pairs * job->index / job->count; p < pairs * (job->index + 1) / job->count; p++)
    if (expert_of(e, p / top, p % top) == NO_EXPERT)
      for (int64_t j = 0; j < n; j += LANES) store_first(&e->y, row_at(&e->y, p) + j, n - j, (vec){0});
}

// The linear op of one row of x and one expert, which are to be moved to the right ones.
INLINE Linear linear_of(const Experts *e, Tensor *x, Tensor *w) {
  static const Tensor none;
  *x = (Tensor){e->x.data, e->x.type, {1, e->w.shape[1]}}, *w = e->w;
  return (Linear){
      &e->y, x, w, &none, .norm_weight = e->norm_weight, .eps = e->eps, .activation = e->activation};
}

// A thread's scratch has the sums of a group, then its rows, then what is Sorted.
INLINE int64_t group_floats(const Linear *l) {
  return min(l->y->shape[0], JOB_ROWS) * copy_floats(l) + JOB_ROWS * BLOCK_COLS;
}

static void run_experts(const Experts *e, const Job *job) {
  Tensor x, w, bias = or_none(e->bias);
  Linear l = linear_of(e, &x, &w);
  l.bias = &bias;
  char *copy = (char *)(job->local + JOB_ROWS * BLOCK_COLS);
  Sorted *s = (Sorted *)(job->local + group_floats(&l));
  if (job->first) sort_pairs(s, e);
  clear_pairs(e, job);

  // A block belongs to the job in whose stretch it starts.
  const int64_t blocks = col_blocks(&l), line = s->cost * blocks, top = e->top;
  int64_t begin = line * job->index / job->count, end = line * (job->index + 1) / job->count;
  for (const Group *g = s->groups; g < s->end && end > 0; g++) {
    const int64_t cost = cost_of(g), first = ceil_div(max(begin, 0), cost),
                  last = min(ceil_div(end, cost), blocks);
    begin -= cost * blocks, end -= cost * blocks;
    if (first >= last) continue;
    l.y_rows = s->pairs + g->from, w.data = panel_of(&e->w, g->expert * w.shape[0]);
    if (bias.data) bias.data = (char *)e->bias->data + g->expert * w.shape[0] * size_of(bias.type);
    for (int64_t r = 0; s->copied != g && r < g->to - g->from; r++) {
      x.data = (float *)e->x.data + head_at(&e->x, l.y_rows[r] / top, l.y_rows[r] % top % e->x.shape[1]);
      copy_rows(&l, copy + r * row_bytes(&l), 0, 1);
    }
    s->copied = g;
    const int64_t from = first * panels_in_block(&l), to = min(last * panels_in_block(&l), panels_of_y(&l));
    for (int64_t i = 0; i < last - first; i++) {
      Block b = block_at(&l, from + i, last - first, to);
      compute(&l, &b, NULL, 0, g->to - g->from, copy, job->local);
    }
  }
}

static Plan plan_experts(const Experts *e, int threads, void (*run)(const Job *)) {
  Tensor x, w;
  const Linear l = linear_of(e, &x, &w);
  if (weights_misfit(w.type)) return (Plan){.misfit = weights_misfit(w.type)};
  if (rows_misfit(&l)) return (Plan){.misfit = rows_misfit(&l)};
  if (w.shape[0] % PANEL) return (Plan){.misfit = "needs a width that is a multiple of 16"};
  const int64_t pairs = e->y.shape[0], groups = min(pairs, e->count) + pairs / JOB_ROWS;
  const int64_t bytes = groups * w.shape[0] / PANEL * panel_bytes(w.type, w.shape[1]);
  const int64_t sorted = sizeof(Sorted) + (pairs + e->count) * sizeof(int32_t) + groups * sizeof(Group);
  return (Plan){.phases = {{run, threads * min(max(1, bytes / threads >> 20), JOBS_A_THREAD)}},
                .local_floats = group_floats(&l) + sorted / sizeof(float),
                .rounds = BF16_DOTS ? BF16 : 0,
                .slow = rounds_in_vain(w.type, pairs / e->count)};
}

INLINE Experts expert_matmul_experts(const ExpertMatmulArgs *a) {
  Experts e = experts_of(&a->y, a->x, &a->w, &a->chosen, 1);
  e.bias = &a->bias;
  return e;
}

INLINE Experts head_matmul_experts(const HeadMatmulArgs *a) { return experts_of(&a->y, a->x, &a->w, 0, 1); }

INLINE Experts norm_experts_act_experts(const NormExpertsActArgs *a) {
  const Tensor x = {a->x.data, a->x.type, {a->x.shape[0], 1, a->x.shape[1]}, {a->x.stride[0]}};
  Experts e = experts_of(&a->y, x, &a->w, &a->chosen, 2);
  e.norm_weight = &a->norm_weight, e.eps = a->eps, e.activation = a->activation;
  return e;
}

#define EXPERTS_VARIANT(op, Args)                                                                           \
  static void op##_run(const Job *job) {                                                                    \
    const Experts e = op##_experts(job->args);                                                              \
    run_experts(&e, job);                                                                                   \
  }                                                                                                         \
  static Plan op##_plan(const void *args, int threads) {                                                    \
    const Tensor *y = &((const Args *)args)->y;                                                             \
    if (y->stride[0] != y->shape[1] * y->stride[1]) return (Plan){.misfit = "needs evenly spaced outputs"}; \
    const Experts e = op##_experts(args);                                                                   \
    return plan_experts(&e, threads, op##_run);                                                             \
  }                                                                                                         \
  VARIANT(op, ISA, TIER, op##_plan)

EXPERTS_VARIANT(expert_matmul, ExpertMatmulArgs)
EXPERTS_VARIANT(head_matmul, HeadMatmulArgs)
EXPERTS_VARIANT(norm_experts_act, NormExpertsActArgs)
