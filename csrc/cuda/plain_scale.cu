// plain: y = factor·x, with a thread for each element.
//
//: name    plain
//: ops     scale
//: launch  plain_scale  grid(rows, ceil(n, 256))  block(256)
#include "kernel.cuh"

KERNEL(plain_scale, 256, Params<ScaleArgs>) {
  const ScaleArgs &a = p.args;
  await_inputs();
  const int64_t row = blockIdx.x, col = blockIdx.y * blockDim.x + threadIdx.x;
  if (col < a.y.shape[1])
    put(a.y, row_at(a.y, row) + col, float(a.factor) * get(a.x, row_at(a.x, row) + col));
}
