// Walks the keys of a latent cache a tile at a time, as words of the type that this unit multiplies.
#pragma once

#include "dot.h"
#include "latent.h"

enum { LATENT_TILE = 64, WORD_TYPE = BF16_DOTS ? BF16 : F32, IN_VECTOR = BF16_DOTS ? 2 * LANES : LANES };

INLINE int64_t words_in(uint64_t elements) { return elements / inputs_in_word(WORD_TYPE); }

INLINE int64_t dim_of(Latent l) { return l.cache->shape[3] + l.rope->shape[3]; }
INLINE int64_t scaled_together(Latent l) { return l.cache->shape[3] / max(l.scales->shape[3], 1); }

INLINE const char *latent_misfit(Latent l) {
  if (BF16_DOTS && l.cache->type != BF16 && !is_float8(l.cache->type)) return "needs bfloat16 or FP8";
  return scaled_together(l) % LANES || dim_of(l) % IN_VECTOR ? "needs parts that are whole vectors" : 0;
}

// Converts n elements, a multiple of LANES, from offset i of a tensor.
INLINE void to_words(float *to, const Tensor *t, int64_t i, int64_t n, float scale) {
  const void *data = t->data;
  const int64_t type = t->type;
  for (int64_t j = 0; j < n; j += LANES) store_as(WORD_TYPE, to, j, load_as(type, data, i + j) * scale);
}

static void convert_key(float *to, Latent l, int64_t slot) {
  const int64_t n = l.cache->shape[3], each = scaled_together(l), at = latent_at(l.cache, slot);
  for (int64_t i = 0, scale = l.scales->data ? latent_at(l.scales, slot) : 0; i < n; i += each, scale++)
    to_words(to + words_in(i), l.cache, at + i, each, l.scales->data ? latent_scale(l.scales, scale) : 1);
  if (l.rope->data) to_words(to + words_in(n), l.rope, latent_at(l.rope, slot), l.rope->shape[3], 1);
}

// The next tile's keys as they lie in the cache, and how far they have been prefetched.
typedef struct {
  const char *key[LATENT_TILE];
  uint64_t bytes;     // of a key
  uint64_t at, pace;  // in 2^-32 keys
} Lookahead;

typedef struct {
  const Keys *keys;
  int64_t first, n, end;          // the tile has n keys from `first` on, and the walk stops before `end`
  const float *key[LATENT_TILE];  // those from n on repeat the last
  int32_t next_slots[LATENT_TILE];
  Lookahead ahead;
} LatentTile;

// Lists the next tile, and returns how many keys it has.
static int64_t look_ahead(LatentTile *t) {
  const Tensor *cache = t->keys->latent.cache;
  const int64_t first = t->first + t->n, n = min(LATENT_TILE, t->end - first), size = size_of(cache->type);
  list_slots(t->next_slots, t->keys, first, n);
  for (int64_t j = 0; j < LATENT_TILE; j++)
    t->ahead.key[j] = j < n ? (char *)cache->data + latent_at(cache, t->next_slots[j]) * size : (char *)t;
  // Picked keys may each have a page of memory to look up. Asked for together, they wait only once.
  for (int64_t j = 0; t->keys->list && j < n; j++) __builtin_prefetch(t->ahead.key[j], 0, STREAM_LOCALITY);
  t->ahead.bytes = cache->stride[1] * size;
  return n;
}

INLINE void start_walk(LatentTile *t, const Keys *keys, int64_t first, int64_t end) {
  t->keys = keys, t->first = first, t->n = 0, t->end = end;
  for (int64_t j = 0, n = look_ahead(t); j < n; j++) prefetch(t->ahead.key[j], t->ahead.bytes);
}

// Moves on to the next tile, if there is one. Keys that are not words already are converted into `spare`.
static bool next_tile(LatentTile *t, float *spare) {
  const Latent l = t->keys->latent;
  const bool ready = l.cache->type == WORD_TYPE && !l.scales->data && !l.rope->data;
  t->first += t->n, t->n = min(LATENT_TILE, t->end - t->first);
  if (!t->n) return false;
  for (int64_t j = 0; j < t->n; j++, spare += words_in(dim_of(l))) {
    if (!ready) convert_key(spare, l, t->next_slots[j]);
    t->key[j] = ready ? (const float *)t->ahead.key[j] : spare;
  }
  for (int64_t j = t->n; j < LATENT_TILE; j++) t->key[j] = t->key[j - 1];
  look_ahead(t);
  return true;
}

// Spreads the next tile over so many calls of fetch_ahead. In bursts, prefetches would hold up the products.
INLINE void pace_ahead(Lookahead *l, int64_t calls) {
  l->at = 0, l->pace = ((uint64_t)LATENT_TILE << 32) / calls;
}

INLINE void fetch_ahead(Lookahead *l) {
  __builtin_prefetch(l->key[l->at >> 32] + ((uint32_t)l->at * l->bytes >> 32), 0, STREAM_LOCALITY);
  l->at += l->pace;
}
