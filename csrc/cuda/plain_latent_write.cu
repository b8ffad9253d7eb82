// plain: stores each row in its slot, with a warp for each part that has a scale, and one for the rest.
//
//: name    plain
//: ops     latent_write
//: launch  plain_latent_write  grid(rows, max(tiles, 1) + has(rope_cache))  block(32)
#include "latent.cuh"
#include "reduce.cuh"
#include "scalar.cuh"

DEVICE float scale_of_part(const Tensor &x, int64_t at, int n) {
  float largest = 0, scale = 0x1p-13f;
  for (int i = lane(); i < n; i += 32) largest = fmaxf(largest, or_infinite(fabsf(get(x, at + i))));
  largest = warp_max(largest);
  if (largest == INFINITY) return 1;
  while (largest > 448 * scale) scale *= 2;
  return scale;
}

KERNEL(plain_latent_write, 32, Params<LatentWriteArgs>) {
  const LatentWriteArgs &a = p.args;
  const int part = blockIdx.y, tile = int(a.cache.shape[3]) / max(int(a.scales.shape[3]), 1);
  await_inputs();
  const int slot = get_int(a.slots, blockIdx.x);
  const int64_t x = row_at(a.x, blockIdx.x) + part * tile;
  if (part * tile == a.cache.shape[3]) {
    for (int i = lane(); i < a.rope_cache.shape[3]; i += 32)
      put(a.rope_cache, latent_at(a.rope_cache, slot) + i, get(a.x, x + i));
    return;
  }
  const float scale = a.scales.data ? scale_of_part(a.x, x, tile) : 1;
  if (a.scales.type == E8M0 && lane() == 0)
    data<uint8_t>(a.scales)[latent_at(a.scales, slot) + part] = __float_as_uint(scale) >> 23;
  else if (a.scales.data && lane() == 0)
    put(a.scales, latent_at(a.scales, slot) + part, scale);
  const int64_t to = latent_at(a.cache, slot) + part * tile;
  for (int i = lane(); i < tile; i += 32) put(a.cache, to + i, get(a.x, x + i) / scale);
}
