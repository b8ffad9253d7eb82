// delta_rule: the recurrence itself, on a state that stays in the first cache.
//
//   q, k   [rows, k_heads, k_dim]
//   v, y   [rows, heads, v_dim]
//   state  [slots, heads, k_dim, v_dim]   float32
//
// Mapping:   a job takes one head of a sequence, DELTA_ROWS rows at a time. The
//            state's columns do not depend on each other, so a strip of them goes
//            through all those rows before the next. Both products broadcast from
//            q and k, and the pass that writes for one row reads for the next.
// Bound:     memory in decode, and multiply-adds in prefill.
// Numerics:  float32.
// Limits:    k_dim is a whole number of vectors, and v_dim of strips.
// Reference: kernels/delta.go
#pragma once

#include "state.h"
#include "vec.h"

enum { DELTA_ROWS = 32, DELTA_VECTORS = REGISTERS / 8, DELTA_STRIP = DELTA_VECTORS * LANES };

static void unpack_unit(float *to, const Tensor *t, int64_t at, float scale) {
  vec squares = {0};
  unpack(to, t, at, t->shape[2]);
  for (int64_t i = 0; i < t->shape[2]; i += LANES) squares += load(to + i) * load(to + i);
  scale /= sqrtf(sum_of(squares) + 1e-6f);
  for (int64_t i = 0; i < t->shape[2]; i += LANES) store(to + i, load(to + i) * scale);
}

// Some rows of one head, whose queries and keys have their lengths.
typedef struct {
  int64_t first, n, head;
  const float *q, *k;
  float decay[DELTA_ROWS], rate[DELTA_ROWS];
} DeltaRows;

static void run_strip(const DeltaRuleArgs *a, const DeltaRows *rows, float *memory, int64_t col) {
  const int64_t k_dim = a->k.shape[2], pitch = a->state.stride[2];
  vec known[DELTA_VECTORS] = {0};  // k·S
  for (int64_t i = 0; i < k_dim; i++) {
    if (col + DELTA_STRIP < pitch) prefetch(memory + i * pitch + DELTA_STRIP, DELTA_STRIP * sizeof(float));
    UNROLL for (int v = 0; v < DELTA_VECTORS; v++) known[v] +=
        rows->k[i] * load(memory + i * pitch + v * LANES);
  }
  for (int64_t r = 0; r < rows->n; r++) {
    const float *q = rows->q + r * k_dim, *k = rows->k + r * k_dim, *next = r + 1 < rows->n ? k + k_dim : k;
    const float decay = rows->decay[r];
    const int64_t value = head_at(&a->v, rows->first + r, rows->head) + col;
    vec delta[DELTA_VECTORS], sum[DELTA_VECTORS];
    UNROLL for (int v = 0; v < DELTA_VECTORS; v++) {
      delta[v] = rows->rate[r] * (load_as(a->v.type, a->v.data, value + v * LANES) - decay * known[v]);
      known[v] = sum[v] = splat(0);
    }
    for (int64_t i = 0; i < k_dim; i++) {
      const vec key = splat(k[i]), query = splat(q[i]), next_key = splat(next[i]);
      UNROLL for (int v = 0; v < DELTA_VECTORS; v++) {
        const vec now = decay * load(memory + i * pitch + v * LANES) + key * delta[v];
        store(memory + i * pitch + v * LANES, now);
        sum[v] += query * now, known[v] += next_key * now;
      }
    }
    UNROLL for (int v = 0; v < DELTA_VECTORS; v++)
        store_as(a->y.type, a->y.data, head_at(&a->y, rows->first + r, rows->head) + col + v * LANES, sum[v]);
  }
}

static void run_head(const Job *job) {
  const DeltaRuleArgs *a = job->args;
  const int64_t heads = a->y.shape[1], head = job->index % heads, k_head = head / (heads / a->k.shape[1]),
                k_dim = a->k.shape[2];
  const Segment s = SEGMENT_OF(a, job->index / heads);
  float *memory = (float *)a->state.data + s.state + head * a->state.stride[1], *q = job->local,
        *k = q + DELTA_ROWS * k_dim;
  if (!s.past) memset(memory, 0, k_dim * a->state.stride[2] * sizeof(float));
  for (DeltaRows rows = {s.from, 0, head, q, k}; rows.first < s.to; rows.first += DELTA_ROWS) {
    rows.n = min(DELTA_ROWS, s.to - rows.first);
    for (int64_t r = 0; r < rows.n; r++) {
      unpack_unit(q + r * k_dim, &a->q, head_at(&a->q, rows.first + r, k_head), 1 / sqrtf(k_dim));
      unpack_unit(k + r * k_dim, &a->k, head_at(&a->k, rows.first + r, k_head), 1);
      rows.decay[r] = delta_decay(a, rows.first + r, head),
      rows.rate[r] = delta_rate(a, rows.first + r, head);
    }
    for (int64_t col = 0; col < a->v.shape[2]; col += DELTA_STRIP) run_strip(a, &rows, memory + col, col);
  }
}

static Plan plan_delta_rule(const void *args, int threads) {
  const DeltaRuleArgs *a = args;
  if (a->state.type != F32) return (Plan){.misfit = "needs a float32 state"};
  if (a->k.shape[2] % LANES || a->v.shape[2] % DELTA_STRIP)
    return (Plan){.misfit = "needs keys that are whole vectors, and values that are whole strips of them"};
  return (Plan){.phases = {{run_head, a->state_slots.shape[0] * a->y.shape[1]}},
                .local_floats = 2 * DELTA_ROWS * a->k.shape[2]};
}

VARIANT(delta_rule, ISA, TIER, plan_delta_rule)
