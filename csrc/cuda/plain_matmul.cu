// plain: y = x·wᵀ + bias, with a warp for each column of y and 64 of its rows.
//
//: name    plain
//: ops     matmul
//: launch  plain_matmul  grid(ceil(n, 4), ceil(rows, 64))  block(128)
#include "weights.cuh"

KERNEL(plain_matmul, 128, Params<MatmulArgs>) {
  const MatmulArgs &a = p.args;
  await_inputs();
  const int64_t col = thread_in_grid() / 32, first = 64 * blockIdx.y;
  if (col >= a.y.shape[1]) return;
  const WeightRow w(a.w, col);
  ROLLED for (int row = first, end = min(first + 64, a.y.shape[0]); row < end; row++) {
    const float sum = warp_dot(a.x, row_at(a.x, row), w, a.x.shape[1]);
    if (lane() == 0) put(a.y, row_at(a.y, row) + col, sum + get_or_zero(a.bias, col));
  }
}
