// A tile of a latent cache's vectors as floats.
#pragma once

#include "lanes.h"
#include "latent.h"

INLINE const char *latent_misfit(Latent l) {
  const int64_t tile = l.cache->shape[3] / max(l.scales->shape[3], 1);
  return tile % LANES || l.rope->shape[3] % LANES ? "needs parts that are whole vectors" : 0;
}

static void unpack_latent(float *to, Latent l, int64_t slot) {
  const int64_t n = l.cache->shape[3], tiles = l.scales->shape[3];
  unpack(to, l.cache, latent_at(l.cache, slot), n);
  for (int64_t t = 0; t < tiles; t++) {
    const float scale = latent_scale(l.scales, latent_at(l.scales, slot) + t);
    for (int64_t i = t * n / tiles, end = i + n / tiles; i < end; i += LANES)
      store(to + i, load(to + i) * scale);
  }
  if (l.rope->data) unpack(to + n, l.rope, latent_at(l.rope, slot), l.rope->shape[3]);
}

// Unpacks n keys from `first` on, repeats the last up to a whole strip, and prefetches those of the next
// tile.
static void load_tile(float *tile, const Keys *keys, int64_t first, int64_t n, int64_t dim) {
  const Tensor *cache = keys->latent.cache;
  for (int64_t j = 0, size = size_of(cache->type); j < round_up(n, STRIP); j++) {
    if (first + n + j < keys->count)
      prefetch((char *)cache->data + latent_at(cache, key_slot(keys, first + n + j)) * size,
               cache->shape[3] * size);
    unpack_latent(tile + j * dim, keys->latent, key_slot(keys, first + min(j, n - 1)));
  }
}
