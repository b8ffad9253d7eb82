// attn_decode and attn_verify: one row per sequence, or a few, over paged keys and values.
//
//   q, y              [rows, heads, dim]
//   k_cache, v_cache  [pages, page_size, kv_heads, dim]
//
// Mapping:   a job takes one slice of a sequence's context and all its heads,
//            so that it reads whole slots, while it prefetches the next tile
//            of them. A team of up to four query heads shares each load, and
//            their scores take turns along the lanes. A sequence's rows take
//            each tile in turn. A second phase merges the slices.
// Bound:     memory.
// Numerics:  float32, merged in a fixed order. A unit with dots of bfloat16
//            rounds the weights to that, but never the queries. The slices depend on
//            the batch size and the number of threads. No slot past a
//            sequence's end is read.
// Limits:    a head is an even number of vectors.
// Reference: kernels/attention.go
//
//: takes sinks
#pragma once

#include <float.h>

#include "slices.h"

enum { SLICE_TILE = 32, TEAM = 4, SPAN = 2 * LANES };

// A team of three has the lanes of four.
INLINE int places(int team) { return team == 3 ? 4 : team; }

// A team's result over one slice, before the division by its total weight.
typedef struct {
  vec top, total;  // lane i is for head i % places; those of total are still to be summed
  vec sum[];       // [team][dim], in the order that load_span gives
} Partial;

INLINE int64_t partial_floats(const AttnArgs *a) { return sizeof(Partial) / sizeof(float) + a->q.shape[2]; }

// The rows of each sequence.
INLINE int64_t drafts_of(const AttnArgs *a) {
  return (uint32_t)a->q.shape[0] / (uint32_t)a->lengths.shape[0];
}

// A sequence's queries are numbered by row, and then by head.
INLINE Partial *partial_of(const AttnArgs *a, const Job *job, int64_t slice, int64_t first_query) {
  return (Partial *)(job->shared + (slice * drafts_of(a) * a->q.shape[1] + first_query) * partial_floats(a));
}

INLINE int team_from(const AttnArgs *a, int64_t head) {
  uint32_t group = a->q.shape[1] / a->k_cache.shape[2];
  return min(TEAM, group - (uint32_t)head % group);
}

// One KV head of a tile's keys or values.
typedef struct {
  const char *head;
  const int64_t *at;        // the offsets of the slots
  const char *const *next;  // for each slot, a head of the next tile
  int64_t dim;
} Tile;

// Returns where a key's span from element d on lies, and prefetches as much of the next tile.
INLINE const char *span_of(int type, Tile t, int key, int64_t d) {
  prefetch(t.next[key] + d * size_of(type), SPAN * size_of(type));
  return t.head + (t.at[key] + d) * size_of(type);
}

// Lists the heads of a tile in the order to prefetch them. They are used a KV head at a time, but memory is
// faster as four straight streams: through each half of the keys, and of the values.
static void list_heads(const char **heads, const AttnArgs *a, const int64_t *at) {
  const char *keys = a->k_cache.data, *values = a->v_cache.data;
  const int64_t size = size_of(a->k_cache.type), bytes = a->q.shape[2] * size, kv_heads = a->k_cache.shape[2];
  for (int i = 0; i < SLICE_TILE / 2; i++) {
    int64_t early = at[i] * size, late = at[SLICE_TILE / 2 + i] * size;
    for (int64_t h = 0; h < kv_heads; h++, early += bytes, late += bytes)
      *heads++ = keys + early, *heads++ = values + early, *heads++ = keys + late, *heads++ = values + late;
  }
}

INLINE int64_t list_floats(const AttnArgs *a) {
  return 2 * SLICE_TILE * a->k_cache.shape[2] * sizeof(char *) / sizeof(float);
}

// What load_span's elements are short of, which the queries and the results make up for.
INLINE float span_unit(int64_t type) { return is_float8(type) ? float8_of(type).unit : 1; }

// Of bfloat16 it gives the even elements and the odd, which takes only a shift and a mask.
INLINE void load_span(int type, vec halves[2], const char *span) {
  if (is_float8(type)) {
    halves[0] = load_float8(type, span), halves[1] = load_float8(type, span + LANES);
    return;
  }
  uvec pairs = (uvec)load(span);
  halves[0] = type == BF16 ? (vec)(pairs << 16) : load_as(type, span, 0);
  halves[1] = type == BF16 ? (vec)(pairs & 0xffff0000) : load_as(type, span, LANES);
}

// Copies a head's query, in the order that load_span gives.
static void load_query(const AttnArgs *a, float *to, int64_t row, int64_t head) {
  for (int64_t d = 0, at = head_at(&a->q, row, head); d < a->q.shape[2]; d += SPAN) {
    vec low = load_as(a->q.type, a->q.data, at + d), high = load_as(a->q.type, a->q.data, at + d + LANES);
    low *= span_unit(a->k_cache.type), high *= span_unit(a->k_cache.type);
    store(to + d, a->k_cache.type == BF16 ? SHUFFLE(low, high, EVEN) : low);
    store(to + d + LANES, a->k_cache.type == BF16 ? SHUFFLE(low, high, ODD) : high);
  }
}

// The scores of as many keys as fill a vector: [key][places].
INLINE vec score_keys(int type, int team, const float *q, Tile keys, int first) {
  vec sum[LANES];
  UNROLL for (int i = 0; i < LANES; i++) sum[i] = splat(0);
  int64_t d = 0;
  do {
    UNROLL for (int j = 0; j < LANES / places(team); j++) {
      vec k[2], *mine = sum + j * places(team);
      load_span(type, k, span_of(type, keys, first + j, d));
      UNROLL for (int h = 0; h < team; h++) mine[h] =
          mine[h] + k[0] * load(q + h * keys.dim + d) + k[1] * load(q + h * keys.dim + d + LANES);
    }
  } while ((d += SPAN) < keys.dim);
  return sums_of(sum);
}

// The keys of a tile that a row sees.
typedef struct {
  int64_t from, to;
} Seen;

// Turns the scores of those keys into weights, and returns what the sums so far must be scaled by.
INLINE vec weigh(int team, vec *scores, Partial *p, float scale, Seen seen) {
  const int vectors = SLICE_TILE * places(team) / LANES;
  vec top = p->top, total = {0};
  for (int v = 0; seen.to - seen.from < SLICE_TILE && v < vectors; v++) {
    const vec place = lane_numbers() + (float)(v * LANES);
    const ivec counts =
        (place >= (float)(seen.from * places(team))) & (place < (float)(seen.to * places(team)));
    scores[v] = choose(counts, scores[v], splat(-INFINITY));
  }
  for (int v = 0; v < vectors; v++) top = larger(top, scores[v]);
  top = max_across(top, places(team));
  for (int v = 0; v < vectors; v++)
    total += scores[v] = exp2_of((scores[v] - top) * scale, BF16_DOTS ? ROUGH : EXACT);
  for (int v = 0; BF16_DOTS && v < vectors / 2; v++)
    scores[v] = pair_bf16(scores[v], scores[vectors / 2 + v]);
  vec fade = exp2_of((p->top - top) * scale, EXACT);
  p->top = top, p->total = p->total * fade + total;
  return fade;
}

// Adds the weighted values to some spans of each head's sum, from element d on.
INLINE void mix_values(int type, int team, int spans, Partial *p, vec fade, const float *weights, Tile values,
                       int64_t d) {
  vec sum[TEAM][4];
  UNROLL for (int h = 0; h < team; h++) {
    UNROLL for (int v = 0; v < 2 * spans; v++) sum[h][v] = p->sum[(h * values.dim + d) / LANES + v] * fade[h];
  }
  for (int j = 0; j < (BF16_DOTS ? SLICE_TILE / 2 : SLICE_TILE); j++) {
    UNROLL for (int s = 0; s < spans; s++) {
      vec value[2];
      const char *span = span_of(type, values, j, d + s * SPAN);
      if (BF16_DOTS) {  // a word holds one element of two keys, as the weights' do
        uvec one = (uvec)load(span),
             other = (uvec)load(span_of(type, values, SLICE_TILE / 2 + j, d + s * SPAN));
        value[0] = (vec)((one & 0xffff) | other << 16), value[1] = (vec)(one >> 16 | (other & 0xffff0000));
      } else {
        load_span(type, value, span);
      }
      UNROLL for (int h = 0; h < team; h++) {
        vec weight = splat_word(weights + j * places(team) + h);
        UNROLL for (int i = 0; i < 2; i++) sum[h][2 * s + i] =
            dot(input_type(type), sum[h][2 * s + i], weight, value[i]);
      }
    }
  }
  UNROLL for (int h = 0; h < team; h++) {
    UNROLL for (int v = 0; v < 2 * spans; v++) p->sum[(h * values.dim + d) / LANES + v] = sum[h][v];
  }
}

INLINE void attend_as(int type, int team, Partial *p, const float *q, Tile keys, Tile values, float scale,
                      Seen seen) {
  const int spans = 5 * team + 4 <= REGISTERS ? 2 : 1;
  vec scores[SLICE_TILE * TEAM / LANES];
  for (int v = 0; v < SLICE_TILE * places(team) / LANES; v++)
    scores[v] = score_keys(type, team, q, keys, v * LANES / places(team));
  vec fade = weigh(team, scores, p, scale, seen);
  int64_t d = 0;
  for (; spans == 2 && d + 2 * SPAN <= values.dim; d += 2 * SPAN)
    mix_values(type, team, 2, p, fade, (float *)scores, values, d);
  for (; d < values.dim; d += SPAN) mix_values(type, team, 1, p, fade, (float *)scores, values, d);
}

// Takes a team's queries over a tile. Each type and size gets code of its own.
static void attend_tile(int64_t type, int team, Partial *p, const float *q, Tile keys, Tile values,
                        float scale, Seen seen) {
  UNROLL for (int t = F32; t <= E5M2; t++) {
    if ((t > BF16 && !is_float8(t)) || !wanted(t)) continue;
    UNROLL for (int size = 1; size <= TEAM; size++) {
      if (type == t && team == size && !dot_misfit(t)) attend_as(t, size, p, q, keys, values, scale, seen);
    }
  }
}

// Some positions of a sequence. A short one uses fewer slices than it may, and the others are empty.
typedef struct {
  int64_t seq, from, to, used;
} Slice;

INLINE Slice slice_at(const AttnArgs *a, int threads, int64_t index) {
  int64_t slices = slices_for_each(a->lengths.shape[0], threads), seq = index / slices, i = index % slices;
  int64_t length = get_int(&a->lengths, seq), start = window_start(a, length - drafts_of(a));
  int64_t tiles = ceil_div(length - start, SLICE_TILE), used = min(slices, ceil_div(tiles, 2));
  return (Slice){seq, start + tiles * i / used * SLICE_TILE,
                 min(length, start + tiles * (i + 1) / used * SLICE_TILE), used};
}

// Prefetches a slot each turn. The tables are the step's input, which no op writes.
static bool warm_slice(const Job *job, int64_t turn) {
  const AttnArgs *a = job->args;
  Slice s = slice_at(a, job->threads, job->index);
  int64_t bytes = a->k_cache.stride[1] * size_of(a->k_cache.type);
  if (s.from + turn >= s.to || turn * bytes > (128 << 10)) return false;
  int64_t at = slot_of(a, s.seq, s.from + turn) * bytes;
  prefetch((char *)a->k_cache.data + at, bytes);
  prefetch((char *)a->v_cache.data + at, bytes);
  return true;
}

// Scores count in these units, so that a weight is 2 to the power of one.
INLINE float score_unit(const AttnArgs *a) { return a->scale * M_LOG2E; }

static void attend_slice(const Job *job) {
  const AttnArgs *a = job->args;
  const Slice s = slice_at(a, job->threads, job->index);
  int64_t heads = a->q.shape[1], dim = a->q.shape[2], group = heads / a->k_cache.shape[2],
          type = a->k_cache.type;
  const int64_t drafts = drafts_of(a), queries = drafts * heads, past = get_int(&a->lengths, s.seq) - drafts;
  if (s.from >= s.to) return;
  for (int turn = 0; turn < SLICE_TILE; turn++) warm_slice(job, turn);
  float *partials = (float *)partial_of(a, job, job->index, 0);
  memset(partials, 0, queries * partial_floats(a) * sizeof(float));
  for (int64_t h = 0; h < queries; h += team_from(a, h))
    partial_of(a, job, job->index, h)->top = splat(-FLT_MAX);
  for (int64_t row = 0; row < drafts; row++)
    for (int64_t h = 0; h < heads; h++)
      load_query(a, job->local + (row * heads + h) * dim, s.seq * drafts + row, h);
  const char **next = (const char **)(job->local + queries * dim);
  int64_t at[2 * SLICE_TILE];  // of this tile's slots, then of the next one's
  heads_of(at + SLICE_TILE, a, s.seq, 0, s.from, SLICE_TILE, s.to - 1);
  for (int64_t key = s.from; key < s.to; key += SLICE_TILE) {
    memcpy(at, at + SLICE_TILE, sizeof at / 2);
    heads_of(at + SLICE_TILE, a, s.seq, 0, key + SLICE_TILE, SLICE_TILE, s.to - 1);
    list_heads(next, a, at + SLICE_TILE);
    Tile keys = {a->k_cache.data, at, next, dim}, values = {a->v_cache.data, at, next + SLICE_TILE, dim};
    for (int64_t first = 0; first < heads; first += group) {
      for (int64_t row = 0, h = first; row < drafts; row++, h += heads) {
        const Seen seen = {max(window_start(a, past + row) - key, 0), min(past + row + 1 - key, SLICE_TILE)};
        for (int64_t i = 0; i < group && seen.from < seen.to; i += TEAM)
          attend_tile(type, min(TEAM, group - i), (Partial *)(partials + (h + i) * partial_floats(a)),
                      job->local + (h + i) * dim, keys, values, score_unit(a), seen);
      }
      keys.head += dim * size_of(type), values.head += dim * size_of(type);
      keys.next += 2 * SLICE_TILE, values.next += 2 * SLICE_TILE;
    }
  }
}

static void merge_team(const Job *job, int64_t row, int64_t first_head, int team) {
  const AttnArgs *a = job->args;
  const int64_t seq = row / drafts_of(a), first_query = row % drafts_of(a) * a->q.shape[1] + first_head;
  int64_t slices = slices_for_each(a->lengths.shape[0], job->threads), vectors = a->q.shape[2] / LANES;
  Partial *all = partial_of(a, job, seq * slices, first_query);
  for (int64_t s = 1, used = slice_at(a, job->threads, seq * slices).used; s < used; s++) {
    const Partial *p = partial_of(a, job, seq * slices + s, first_query);
    vec top = larger(all->top, p->top);
    vec old = exp2_of((all->top - top) * score_unit(a), EXACT),
        new = exp2_of((p->top - top) * score_unit(a), EXACT);
    all->top = top, all->total = all->total * old + p->total * new;
    for (int h = 0; h < team; h++)
      for (int64_t v = h * vectors; v < (h + 1) * vectors; v++)
        all->sum[v] = all->sum[v] * old[h] + p->sum[v] * new[h];
  }
  for (int h = 0; h < team; h++) {
    float total = 0;
    for (int i = h; i < LANES; i += places(team)) total += all->total[i];
    if (a->sinks.data) total += expf(get(&a->sinks, first_head + h) - all->top[h] * (float)a->scale);
    total /= span_unit(a->v_cache.type);
    for (int64_t v = 0; v < vectors; v += 2) {
      vec span[2] = {all->sum[h * vectors + v] / total, all->sum[h * vectors + v + 1] / total};
      if (a->k_cache.type == BF16) interleave(span);
      for (int i = 0; i < 2; i++)
        store_as(a->y.type, a->y.data, head_at(&a->y, row, first_head + h) + (v + i) * LANES, span[i]);
    }
  }
}

static void merge_slices(const Job *job) {
  const AttnArgs *a = job->args;
  int64_t parts = job->count / a->q.shape[0], heads = a->q.shape[1] / parts,
          first = job->index % parts * heads;
  for (int64_t h = first; h < first + heads; h += team_from(a, h))
    merge_team(job, job->index / parts, h, team_from(a, h));
}

static Plan plan_decode(const void *args, int threads) {
  const AttnArgs *a = args;
  int64_t seqs = a->lengths.shape[0], queries = drafts_of(a) * a->q.shape[1], dim = a->q.shape[2];
  if (dot_misfit(a->k_cache.type)) return (Plan){.misfit = dot_misfit(a->k_cache.type)};
  if (dim % SPAN) return (Plan){.misfit = "needs a head size that is an even number of vectors"};
  if (a->k_cache.type != a->v_cache.type || a->k_cache.stride[2] != dim)
    return (Plan){.misfit = "needs keys and values of one type, without gaps"};
  if (a->scale <= 0) return (Plan){.misfit = "needs a positive scale"};
  int64_t slices = seqs * slices_for_each(a->lengths.shape[0], threads);
  int64_t parts = slices > 4 * seqs ? a->k_cache.shape[2] : 1;  // many slices are merged a KV head to a job
  return (Plan){
      .phases = {{attend_slice, slices, warm_slice}, {merge_slices, a->q.shape[0] * parts}},
      .shared_floats = slices * queries * partial_floats(a),
      .local_floats = queries * dim + list_floats(a),
      .rounds = BF16_DOTS ? BF16 : 0,
      .slow = BF16_DOTS,  // memory is the limit at any batch size
  };
}

VARIANT(attn_decode, ISA, TIER, plan_decode)
VARIANT(attn_verify, ISA, TIER, plan_decode)
