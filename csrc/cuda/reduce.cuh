// Sums across threads and blocks, always in the same order.
#pragma once

#include "kernel.cuh"

// Over each aligned group of LANES lanes; all of them get the result.
template <int LANES = 32, class V>
DEVICE V warp_sum(V v) {
  UNROLL for (int step = LANES / 2; step > 0; step /= 2) v += __shfl_xor_sync(ALL_LANES, v, step);
  return v;
}

template <int LANES = 32>
DEVICE float warp_max(float v) {
  UNROLL for (int step = LANES / 2; step > 0; step /= 2) v = fmaxf(v, __shfl_xor_sync(ALL_LANES, v, step));
  return v;
}

// The sum of x over the warp's lanes up to this one.
template <class V>
DEVICE V sum_through(V x) {
  UNROLL for (int step = 1; step < 32; step *= 2) {
    const V before = __shfl_up_sync(ALL_LANES, x, step);
    if (lane() >= step) x += before;
  }
  return x;
}

// Over the block, through room for 32 values in shared memory that is free again afterwards.
template <class V>
DEVICE V block_sum(V v, V *room) {
  v = warp_sum(v);
  if (lane() == 0) room[warp()] = v;
  __syncthreads();
  v = warp_sum(lane() < int(blockDim.x / 32) ? room[lane()] : V{});
  __syncthreads();
  return v;
}

// Whether this is the last of `blocks` blocks to get here. That one then sees
// what the others wrote before they did, if it reads with __ldcg.
DEVICE bool arrives_last(unsigned *counter, unsigned blocks) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {  // whose ordering, between the barriers, serves the whole block
    last = ptx::add_ordered(counter, 1) == blocks - 1;
    if (last) *counter = 0;
  }
  return __syncthreads_or(last);
}
