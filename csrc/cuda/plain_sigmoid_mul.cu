// plain: y = x·sigmoid(gate), with a thread for each element.
//
//: name    plain
//: ops     sigmoid_mul
//: launch  plain_sigmoid_mul  grid(rows, ceil(n, 256))  block(256)
#include "scalar.cuh"

KERNEL(plain_sigmoid_mul, 256, Params<SigmoidMulArgs>) {
  const SigmoidMulArgs &a = p.args;
  await_inputs();
  const int64_t row = blockIdx.x, col = blockIdx.y * blockDim.x + threadIdx.x;
  if (col >= a.y.shape[1]) return;
  const float gate = get(a.gate, row_at(a.gate, row) + (a.gate.shape[1] > 1 ? col : 0));
  put(a.y, row_at(a.y, row) + col, get(a.x, row_at(a.x, row) + col) * logistic(gate));
}
