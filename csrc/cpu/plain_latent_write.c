// latent_write/plain: stores each row in its slot, with a scale for each part if the cache has those.
#include "latent.h"

static float scale_of_part(const Tensor *x, int64_t at, int64_t n) {
  float scale = 0x1p-13f;
  for (int64_t i = 0; i < n; i++) {
    if (!isfinite(get(x, at + i))) return 1;
    while (fabsf(get(x, at + i)) > 448 * scale) scale *= 2;
  }
  return scale;
}

static void run(const Job *job) {
  const LatentWriteArgs *a = job->args;
  const int64_t x = row_at(&a->x, job->index), slot = get_int(&a->slots, job->index);
  const int64_t n = a->cache.shape[3], tile = n / max(a->scales.shape[3], 1);
  for (int64_t from = 0, to = latent_at(&a->cache, slot); from < n; from += tile) {
    const float scale = a->scales.data ? scale_of_part(&a->x, x + from, tile) : 1;
    if (a->scales.type == E8M0)
      ((uint8_t *)a->scales.data)[latent_at(&a->scales, slot) + from / tile] = to_bits(scale) >> 23;
    else if (a->scales.data)
      put(&a->scales, latent_at(&a->scales, slot) + from / tile, scale);
    for (int64_t i = from; i < from + tile; i++) put(&a->cache, to + i, get(&a->x, x + i) / scale);
  }
  for (int64_t i = 0; i < a->rope_cache.shape[3]; i++)
    put(&a->rope_cache, latent_at(&a->rope_cache, slot) + i, get(&a->x, x + n + i));
}

PLAIN_BY_ROW(latent_write, LatentWriteArgs, x, run)
