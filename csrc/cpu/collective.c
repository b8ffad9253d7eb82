// all_reduce and all_gather among the pools of one process, which read each other's memory.
//
// Mapping:   the ranks meet, each does its share, and they meet again, after
//            which nobody looks at another's tensors. For all_reduce a share is
//            one slice, summed once and stored for all; for all_gather, a rank's own y.
// Bound:     the two meetings for a few rows, then memory.
// Numerics:  float32 sums in the order of the ranks.
// Limits:    all_reduce takes float32.
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime.h"
#include "tensor.h"

enum {
  JOB_FLOATS = 1 << 14,
  LINE_FLOATS = 16,
  PATIENCE = 100000,  // polls, after which a waiting rank naps between them
};

typedef struct {
  Tensor y, x;
  Exchange *exchange;
  int64_t rank;
} CollectiveArgs;

typedef struct {
  _Alignas(LINE) const CollectiveArgs *args;  // of the op that the rank is in
  _Atomic int64_t meetings;                   // that it has come to
  _Alignas(LINE) _Atomic int64_t jobs_done;
} Seat;

struct Exchange {
  _Atomic ExchangeState state;
  int ranks;
  Seat seats[];
};

Exchange *tacho_exchange_new(int ranks) {
  size_t size = sizeof(Exchange) + ranks * sizeof(Seat);
  Exchange *e = aligned_alloc(LINE, size);
  if (e) ((Exchange *)memset(e, 0, size))->ranks = ranks;
  return e;
}

static void end_as(Exchange *e, ExchangeState state) {
  atomic_compare_exchange_strong(&e->state, &(ExchangeState){EXCHANGE_OPEN}, state);
}

void tacho_exchange_abort(Exchange *e) { end_as(e, EXCHANGE_ABORTED); }

ExchangeState tacho_exchange_state(const Exchange *e) { return e->state; }

static void meet(const CollectiveArgs *a) {
  Exchange *e = a->exchange;
  int64_t meeting = ++e->seats[a->rank].meetings, polls = 0;
  for (int r = 0; r < e->ranks; r++)
    while (e->seats[r].meetings < meeting && e->state == EXCHANGE_OPEN)
      ++polls > PATIENCE ? (void)usleep(50) : tacho_relax(polls);
}

static bool alike(const Tensor *a, const Tensor *b) {
  return a->type == b->type && !memcmp(a->shape, b->shape, sizeof a->shape);
}

static void arrive(const Job *job) {
  const CollectiveArgs *a = job->args;
  Exchange *e = a->exchange;
  e->seats[a->rank].args = a;
  e->seats[a->rank].jobs_done = 0;
  meet(a);
  for (int r = 0; r < e->ranks && e->state == EXCHANGE_OPEN; r++)
    if (!alike(&e->seats[r].args->y, &a->y)) end_as(e, EXCHANGE_MISMATCHED);
}

static void leave(const Job *job) {
  const CollectiveArgs *a = job->args;
  if (++a->exchange->seats[a->rank].jobs_done == job->count) meet(a);
}

static int64_t length(const CollectiveArgs *a) { return a->x.shape[0] * a->x.shape[1]; }

static void *x_of(const CollectiveArgs *a, int rank) { return a->exchange->seats[rank].args->x.data; }

typedef float Four __attribute__((vector_size(16), aligned(4)));

static void add_to(float *sum, const float *x, int64_t n) {
  int64_t i = 0;
  for (; i + 4 <= n; i += 4) *(Four *)(sum + i) += *(const Four *)(x + i);
  for (; i < n; i++) sum[i] += x[i];
}

static void reduce(const Job *job) {
  const CollectiveArgs *a = job->args;
  const int ranks = a->exchange->ranks;
  const int64_t each = round_up(ceil_div(length(a), ranks * job->count), LINE_FLOATS);
  const int64_t from = (a->rank * job->count + job->index) * each, n = min(each, length(a) - from);
  if (n > 0 && a->exchange->state == EXCHANGE_OPEN) {
    memcpy(job->local, (float *)x_of(a, 0) + from, n * sizeof(float));
    for (int r = 1; r < ranks; r++) add_to(job->local, (float *)x_of(a, r) + from, n);
    for (int r = 0; r < ranks; r++) memcpy((float *)x_of(a, r) + from, job->local, n * sizeof(float));
  }
  leave(job);
}

static void gather(const Job *job) {
  const CollectiveArgs *a = job->args;
  const int64_t bytes = length(a) * size_of(a->x.type);
  if (a->exchange->state == EXCHANGE_OPEN)
    memcpy((char *)a->y.data + job->index * bytes, x_of(a, job->index), bytes);
  leave(job);
}

static Plan plan_reduce(const void *args, int threads) {
  const CollectiveArgs *a = args;
  if (a->x.type != F32) return (Plan){.misfit = "needs float32 rows"};
  return (Plan){.phases = {{arrive, 1}, {reduce, ceil_div(length(a), a->exchange->ranks * JOB_FLOATS)}},
                .local_floats = JOB_FLOATS};
}

static Plan plan_gather(const void *args, int threads) {
  const CollectiveArgs *a = args;
  if (a->y.shape[0] != a->exchange->ranks || a->y.type != a->x.type)
    return (Plan){.misfit = "needs room in y for each rank's x"};
  return (Plan){.phases = {{arrive, 1}, {gather, a->y.shape[0]}}};
}

VARIANT(all_reduce, "plain", TIER_PLAIN, plan_reduce)
VARIANT(all_gather, "plain", TIER_PLAIN, plan_gather)
