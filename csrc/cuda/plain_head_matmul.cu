// plain: y = x·wᵀ for each head, with a warp for each element of y.
//
//: name    plain
//: ops     head_matmul
//: launch  plain_head_matmul  grid(rows * heads, ceil(n, 4))  block(128)
#include "weights.cuh"

KERNEL(plain_head_matmul, 128, Params<HeadMatmulArgs>) {
  const HeadMatmulArgs &a = p.args;
  await_inputs();
  const int64_t row = blockIdx.x / a.y.shape[1], head = blockIdx.x % a.y.shape[1],
                col = 4 * blockIdx.y + warp();
  if (col >= a.y.shape[2]) return;
  const WeightRow w(a.w, head * a.y.shape[2] + col);
  const float sum = warp_dot(a.x, head_at(a.x, row, head), w, a.w.shape[1]);
  if (lane() == 0) put(a.y, head_at(a.y, row, head) + col, sum);
}
