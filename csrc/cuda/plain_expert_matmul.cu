// plain: y = x·wᵀ for each row's experts, with a warp for each element of y.
//
//: name    plain
//: ops     expert_matmul
//: launch  plain_expert_matmul  grid(rows * top, ceil(n, 4))  block(128)
#include "reduce.cuh"

KERNEL(plain_expert_matmul, 128, Params<ExpertMatmulArgs>) {
  const ExpertMatmulArgs &a = p.args;
  await_inputs();
  const int64_t row = blockIdx.x / a.y.shape[1], i = blockIdx.x % a.y.shape[1], col = 4 * blockIdx.y + warp();
  if (col >= a.y.shape[2]) return;
  const int64_t w_row = get_int(a.chosen, row_at(a.chosen, row) + i) * a.y.shape[2] + col;
  float sum = 0;
  for (int k = lane(); k < a.w.shape[1]; k += 32)
    sum += get(a.x, head_at(a.x, row, i % a.x.shape[1]) + k) * get(a.w, row_at(a.w, w_row) + k);
  sum = warp_sum(sum);
  if (lane() == 0) put(a.y, head_at(a.y, row, i) + col, sum);
}
