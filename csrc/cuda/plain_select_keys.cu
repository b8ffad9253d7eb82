// plain: a block finds the least score that its row takes, a byte at a time, and then lists the keys in
// order.
//
//: name    plain
//: ops     select_keys
//: launch  plain_select_keys  grid(rows)  block(pick(keys > 4096, 1024, 128))  shared(4 * (256 + 32))
#include "latent.cuh"
#include "reduce.cuh"
#include "scalar.cuh"

// It rises with the score. The sum makes both zeros one.
DEVICE uint32_t rank_of(float score) {
  const uint32_t bits = __float_as_uint(or_infinite(score) + 0.0f);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

// The highest digit from which on there are `wanted` keys, less those above it. Each warp works it out.
DEVICE uint32_t cut_at(const int *bins, int &wanted) {
  for (int digit = 255 - lane();; digit -= 32) {
    const int through = sum_through(bins[digit]), first = __ffs(__ballot_sync(ALL_LANES, through >= wanted));
    wanted -= __shfl_sync(ALL_LANES, first ? through - bins[digit] : through, first ? first - 1 : 31);
    if (first) return __shfl_sync(ALL_LANES, digit, first - 1);
  }
}

KERNEL(plain_select_keys, 1024, Params<SelectKeysArgs>) {
  const SelectKeysArgs &a = p.args;
  const int row = blockIdx.x, top = a.picks.shape[1];
  await_inputs();
  const PagedKeys keys(a, row, a.page_tokens, a.every);
  const int count = min(keys.count, top);
  int *picks = data<int>(a.picks) + row_at(a.picks, row), *bins = shared<int>(), *of_warps = bins + 256;
  if (threadIdx.x == 0) data<int>(a.counts)[row] = count;
  if (!a.scores.data || count == keys.count) {
    for (int i = threadIdx.x; i < top; i += blockDim.x)
      picks[i] = i < count ? keys.slot(keys.count - count + i) : NO_KEY;
    return;
  }

  const float *scores = data<float>(a.scores) + row_at(a.scores, row);
  uint32_t least = 0;
  int ties = top;  // how many of the keys that have the least rank are taken
  ROLLED for (int shift = 24; shift >= 0; shift -= 8) {
    for (int i = threadIdx.x; i < 256; i += blockDim.x) bins[i] = 0;
    __syncthreads();
    for (int k = threadIdx.x; k < keys.count; k += blockDim.x)
      if (const uint32_t rank = rank_of(scores[k]); (rank ^ least) >> shift < 256)
        atomicAdd(bins + (rank >> shift & 255), 1);
    __syncthreads();
    least |= cut_at(bins, ties) << shift;
    __syncthreads();
  }
  // A count has the keys above the cut in its low half, and those on it in its high half.
  for (int k = threadIdx.x, above = 0, level = 0; k - int(threadIdx.x) < keys.count; k += blockDim.x) {
    const uint32_t rank = k < keys.count ? rank_of(scores[k]) : 0;
    const int mine = rank > least ? 1 : rank == least ? 1 << 16 : 0, through = sum_through(mine);
    if (lane() == 31) of_warps[warp()] = through;
    __syncthreads();
    const int theirs = lane() < int(blockDim.x / 32) ? of_warps[lane()] : 0;
    const int before = __reduce_add_sync(ALL_LANES, lane() < warp() ? theirs : 0) + through - mine;
    const int all = __reduce_add_sync(ALL_LANES, theirs), tied = level + (before >> 16);
    if (mine == 1 || (mine && tied < ties)) picks[above + (before & 0xffff) + min(tied, ties)] = keys.slot(k);
    above += all & 0xffff, level += all >> 16;
    __syncthreads();
  }
}
