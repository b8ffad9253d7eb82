// plain: each row's best experts and the softmax of their logits, with a block for each row.
//
// An expert's place is the number of better ones, which its thread counts. So
// nothing is sorted, and no choice waits for the one before.
//
//: name    plain
//: ops     route
//: launch  plain_route  grid(rows)  block(min(256, 32 * ceil(experts, 32)))  shared(4 * (experts + top))
#include "routing.cuh"

KERNEL(plain_route, 256, Params<RouteArgs>) {
  const RouteArgs &a = p.args;
  const int row = blockIdx.x, experts = a.logits.shape[1], top = a.chosen.shape[1];
  const float *logits = data<float>(a.logits) + row_at(a.logits, row);
  float *merits = shared<float>(), *picked = merits + experts;
  await_inputs();
  for (int e = threadIdx.x; e < experts; e += blockDim.x) merits[e] = merit_of(a, row, e, logits[e]);
  __syncthreads();
  for (int e = threadIdx.x; e < experts; e += blockDim.x) {
    const int place = place_of(merits, experts, e);
    if (place < top) data<int>(a.chosen)[row_at(a.chosen, row) + place] = e, picked[place] = logits[e];
  }
  __syncthreads();
  if (warp() > 0) return;

  const float *among = a.normalize ? picked : logits;
  const int n = a.normalize ? top : experts;
  float largest = -INFINITY, sum = 0;
  for (int i = lane(); i < n; i += 32) largest = fmaxf(largest, among[i]);
  largest = warp_max(largest);
  for (int i = lane(); i < n; i += 32) sum += expf(among[i] - largest);
  sum = warp_sum(sum);
  for (int i = lane(); i < top; i += 32)
    data<float>(a.shares)[row_at(a.shares, row) + i] = expf(picked[i] - largest) / sum;
}
