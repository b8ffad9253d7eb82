// select_keys/plain: finds the least score that a row takes a byte at a time, then lists its keys in order.
#include "latent.h"

// It rises with the score. The sum makes both zeros one.
static uint32_t rank_of(float score) {
  const uint32_t bits = to_bits(score != score ? INFINITY : score + 0.0f);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

static void run(const Job *job) {
  const SelectKeysArgs *a = job->args;
  const int64_t row = job->index, top = a->picks.shape[1];
  const Keys keys = paged_keys((Latent){0}, &a->row_starts, row, a->page_tokens, a->every);
  const float *scores =
      a->scores.data && keys.count > top ? (float *)a->scores.data + row_at(&a->scores, row) : 0;
  int32_t *picks = (int32_t *)a->picks.data + row_at(&a->picks, row);

  uint32_t least = 0;
  int64_t ties = top, count = 0;  // how many of the keys that have the least rank are taken
  for (int shift = 24; scores && shift >= 0; shift -= 8) {
    int32_t bins[256] = {0}, digit = 255;
    for (int64_t k = 0; k < keys.count; k++)
      if (((rank_of(scores[k]) ^ least) >> shift) < 256) bins[rank_of(scores[k]) >> shift & 255]++;
    for (; bins[digit] < ties; digit--) ties -= bins[digit];
    least |= (uint32_t)digit << shift;
  }
  for (int64_t k = scores ? 0 : max(keys.count - top, 0); k < keys.count; k++) {
    const uint32_t rank = scores ? rank_of(scores[k]) : 0;
    if (rank > least || (rank == least && ties-- > 0)) picks[count++] = key_slot(&keys, k);
  }
  ((int32_t *)a->counts.data)[row] = count;
  while (count < top) picks[count++] = NO_KEY;
}

PLAIN_BY_ROW(select_keys, SelectKeysArgs, picks, run)
