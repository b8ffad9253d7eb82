// plain: y[r] = x[index[r]], with a thread for each element. An ordinary matrix reads as a weight does.
//
//: name    plain
//: ops     gather embed
//: launch  plain_gather  grid(rows, ceil(n, 256))  block(256)
#include "weights.cuh"

KERNEL(plain_gather, 256, Params<GatherArgs>) {
  const GatherArgs &a = p.args;
  await_inputs();
  const int64_t row = blockIdx.x, col = blockIdx.y * blockDim.x + threadIdx.x;
  if (col < a.y.shape[1]) put(a.y, row_at(a.y, row) + col, WeightRow(a.x, get_int(a.index, row)).at(col));
}
