// attn_prefill: tiled causal attention over paged keys and values.
//
//   q, y              [rows, heads, dim]
//   k_cache, v_cache  [pages, page_size, kv_heads, dim]
//
// Mapping:   a job takes one KV head and QUERIES of a sequence's (row, query
//            head) pairs, one to a lane, and walks the keys in tiles. With
//            queries along the lanes both products broadcast from the cache's
//            own layout, and the softmax needs no sum across lanes.
// Bound:     multiply-adds.
// Numerics:  float32, with a running softmax. A unit with dots of bfloat16
//            rounds the weights to that, but never the queries. No slot past a
//            sequence's end is read, but a value that is not finite also
//            spoils the earlier rows of its job.
// Limits:    a head is a whole number of vectors.
// Reference: kernels/attention.go
//
//: takes sinks
#pragma once

#include "lanes.h"

// Hides from each query the keys ahead of it, and those behind its window.
static void mask_scores(Lanes *scores, int64_t n, int32_t first_key, const ivec *positions, int32_t window) {
  for (int32_t j = 0; j < n; j++)
    for (int v = 0; v < QUERY_VECTORS; v++) {
      ivec behind = positions[v] - (first_key + j);
      scores[j].v[v] = choose((behind >= 0) & (behind < window), scores[j].v[v], splat(-INFINITY));
    }
}

// A job's queries: `count` of a sequence's (row, head) pairs for one KV head, from `first` on.
typedef struct {
  int64_t seq, kv_head, group, first_row, past, first, count;
} Queries;

// An upper bound, since only the step's data says how the rows fall into sequences.
static int64_t query_blocks(const AttnArgs *a) {
  return a->q.shape[0] * (a->q.shape[1] / a->k_cache.shape[2]) / QUERIES + a->lengths.shape[0];
}

static Queries queries_of(const AttnArgs *a, int64_t job) {
  Queries q = {.kv_head = job / query_blocks(a), .group = a->q.shape[1] / a->k_cache.shape[2]};
  for (int64_t block = job % query_blocks(a); q.seq < a->lengths.shape[0]; q.seq++) {
    q.first_row = get_int(&a->row_starts, q.seq);
    int64_t rows = get_int(&a->row_starts, q.seq + 1) - q.first_row,
            blocks = ceil_div(rows * q.group, QUERIES);
    if ((block -= blocks) >= 0) continue;
    q.first = (-1 - block) * QUERIES;  // the last block has the most keys, so it goes first
    q.count = min(QUERIES, rows * q.group - q.first);
    q.past = get_int(&a->lengths, q.seq) - rows;
    break;
  }
  return q;
}

// Spare lanes repeat the last query.
INLINE uint32_t query_at(Queries q, int64_t lane) { return q.first + min(lane, q.count - 1); }
INLINE int64_t position_of(Queries q, int64_t lane) { return q.past + query_at(q, lane) / (uint32_t)q.group; }
INLINE int64_t head_of(const Tensor *t, Queries q, int64_t lane) {
  return head_at(t, q.first_row + position_of(q, lane) - q.past,
                 q.kv_head * q.group + query_at(q, lane) % (uint32_t)q.group);
}

// A row of floats for each key, along its head.
INLINE void load_keys(float *tile, const Tensor *cache, const int64_t *at, int64_t n, int64_t dim) {
  for (int64_t j = 0; j < n; j++) unpack(tile + j * dim, cache, at[j], dim);
}

// The same, but with dots of bfloat16 a word holds one element of consecutive keys.
INLINE void load_values(float *tile, const Tensor *cache, const int64_t *at, int64_t n, int64_t dim) {
  if (!BF16_DOTS) return load_keys(tile, cache, at, n, dim);
  for (int64_t j = 0; j < n; j += 2)
    for (int64_t d = 0; d < dim; d += LANES)
      store(tile + j / 2 * dim + d, (vec)((uvec)load_as(BF16, cache->data, at[j] + d) >> 16 |
                                          (uvec)load_as(BF16, cache->data, at[j + 1] + d)));
}

static void attend_block(const Job *job) {
  const AttnArgs *a = job->args;
  const Queries mine = queries_of(a, job->index);
  if (!mine.count) return;
  int64_t dim = a->q.shape[2], size = size_of(a->k_cache.type);
  Lanes *q = (Lanes *)job->local, *out = q + dim, *scores = out + dim, top, total = {0};
  float *tile = (float *)(scores + KEY_TILE);
  ivec positions[QUERY_VECTORS];
  for (int i = 0; i < QUERIES; i++) positions[i / LANES][i % LANES] = position_of(mine, i);
  for (int v = 0; v < QUERY_VECTORS; v++) top.v[v] = splat(-FLT_MAX);  // in case a tile hides all its keys
  int64_t heads[QUERIES];
  for (int i = 0; i < QUERIES; i++) heads[i] = head_of(&a->q, mine, i);
  load_queries(q, &a->q, heads);
  memset(out, 0, dim * sizeof *out);

  int64_t lowest = position_of(mine, 0), highest = position_of(mine, QUERIES);
  int64_t key = window_start(a, lowest), at[2 * KEY_TILE];  // of this tile's keys, and the next's
  heads_of(at + KEY_TILE, a, mine.seq, mine.kv_head, key, KEY_TILE, highest);
  for (; key <= highest; key += KEY_TILE) {
    int64_t n = round_up(min(KEY_TILE, highest + 1 - key), STRIP);
    memcpy(at, at + KEY_TILE, sizeof at / 2);
    heads_of(at + KEY_TILE, a, mine.seq, mine.kv_head, key + KEY_TILE, KEY_TILE, highest);
    load_keys(tile, &a->k_cache, at, n, dim);
    for (int64_t j = 0; j < n; j += STRIP) {
      UNROLL for (int i = 0; i < STRIP; i++) {
        prefetch((char *)a->v_cache.data + at[j + i] * size, dim * size);
        prefetch((char *)a->k_cache.data + at[KEY_TILE + j + i] * size, dim * size);
      }
      multiply_lanes(F32, QUERY_VECTORS, scores + j, 0, tile + j * dim, dim, 1, q, dim);
    }
    if (key + n - 1 > lowest || key < window_start(a, highest))
      mask_scores(scores, n, key, positions, a->window ? a->window : INT32_MAX);
    Lanes fade = update_softmax(scores, n, a->scale * M_LOG2E, &top, &total);
    load_values(tile, &a->v_cache, at, n, dim);
    for (int64_t d = 0; d < dim; d += STRIP)
      multiply_lanes(input_type(BF16), QUERY_VECTORS, out + d, &fade, tile + d, 1, dim, scores, n / IN_WORD);
  }
  for (int i = 0; a->sinks.data && i < QUERIES; i++) {
    const float sink = get(&a->sinks, mine.kv_head * mine.group + query_at(mine, i) % mine.group);
    total.v[i / LANES][i % LANES] += expf(sink - top.v[i / LANES][i % LANES] * (float)a->scale);
  }
  for (int i = 0; i < QUERIES; i++) heads[i] = head_of(&a->y, mine, i);
  store_results(&a->y, heads, mine.count, out, &total);
}

static Plan plan_prefill(const void *args, int threads) {
  const AttnArgs *a = args;
  int64_t dim = a->q.shape[2];
  if (BF16_DOTS && (a->k_cache.type != BF16 || a->v_cache.type != BF16))
    return (Plan){.misfit = "needs a bfloat16 cache"};
  if (a->scale <= 0) return (Plan){.misfit = "needs a positive scale"};
  if (dim % LANES) return (Plan){.misfit = "needs a head size that is a whole number of vectors"};
  return (Plan){
      .phases = {{attend_block, query_blocks(a) * a->k_cache.shape[2]}},
      .local_floats = (2 * dim + KEY_TILE) * QUERIES + KEY_TILE * dim,
      .rounds = BF16_DOTS ? BF16 : 0,
  };
}

VARIANT(attn_prefill, ISA, TIER, plan_prefill)
