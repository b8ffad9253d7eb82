// What the ops that route share.
#pragma once

#include "reduce.cuh"
#include "scalar.cuh"

DEVICE uint32_t mix_bits(uint32_t z) {
  z = (z ^ z >> 16) * 0x85ebca6b;
  z = (z ^ z >> 13) * 0xc2b2ae35;
  return z ^ z >> 16;
}

// The larger the better, and never NaN. Of equal experts the first is the better.
template <class Args>
DEVICE float merit_of(const Args &a, int64_t row, int expert, float score) {
  if (!a.draws.data) return or_infinite(score);
  uint32_t seed = mix_bits(mix_bits(get_int(a.draws, row)) + uint32_t(a.salt));
  return -float((mix_bits(seed + expert) >> 8) + 1) * (a.skewed ? expert + 1 : 1);
}

// How many of n merits are better than one of them.
DEVICE int place_of(const float *merits, int n, int i) {
  const float mine = merits[i];
  int place = 0;
  for (int other = 0; other < n; other++) place += other < i ? merits[other] >= mine : merits[other] > mine;
  return place;
}
