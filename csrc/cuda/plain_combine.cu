// plain: y = residual + the sum of a row's experts, each times its share, with a thread for each element.
//
//: name    plain
//: ops     combine
//: launch  plain_combine  grid(rows, ceil(n, 256))  block(256)
#include "kernel.cuh"

KERNEL(plain_combine, 256, Params<CombineArgs>) {
  const CombineArgs &a = p.args;
  await_inputs();
  const int64_t row = blockIdx.x, col = blockIdx.y * blockDim.x + threadIdx.x;
  if (col >= a.y.shape[1]) return;
  float sum = get(a.residual, row_at(a.residual, row) + col);
  for (int i = 0; i < a.x.shape[1]; i++)
    sum += get(a.shares, row_at(a.shares, row) + i) * get(a.x, head_at(a.x, row, i) + col);
  put(a.y, row_at(a.y, row) + col, sum);
}
