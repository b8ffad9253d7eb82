// plain: y = x·wᵀ for each row's experts, with a warp for each element of y.
//
//: name    plain
//: ops     expert_matmul
//: takes   bias
//: launch  plain_expert_matmul  grid(rows * top, ceil(n, 4))  block(128)
#include "weights.cuh"

KERNEL(plain_expert_matmul, 128, Params<ExpertMatmulArgs>) {
  const ExpertMatmulArgs &a = p.args;
  await_inputs();
  const int64_t row = blockIdx.x / a.y.shape[1], i = blockIdx.x % a.y.shape[1], col = 4 * blockIdx.y + warp();
  if (col >= a.y.shape[2]) return;
  const int id = get_int(a.chosen, row_at(a.chosen, row) + i), expert = EXPERT_IN(a.w, a.y.shape[2], id);
  const WeightRow w(a.w, max(expert, 0) * a.y.shape[2] + col);
  const float sum = expert == NO_EXPERT
                        ? 0
                        : warp_dot(a.x, head_at(a.x, row, i % a.x.shape[1]), w, a.w.shape[1]) +
                              get_or_zero(a.bias, expert * a.y.shape[2] + col);
  if (lane() == 0) put(a.y, head_at(a.y, row, i) + col, sum);
}
