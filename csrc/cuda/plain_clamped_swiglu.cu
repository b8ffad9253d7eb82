// plain: y = gate·sigmoid(alpha·gate)·(up + shift), once both are clamped, with a thread for each output.
//
//: name    plain
//: ops     clamped_swiglu
//: launch  plain_clamped_swiglu  grid(rows, ceil(width, 256))  block(256)
#include "scalar.cuh"

KERNEL(plain_clamped_swiglu, 256, Params<ClampedSwigluArgs>) {
  const ClampedSwigluArgs &a = p.args;
  await_inputs();
  const int64_t width = a.y.shape[1], x = row_at(a.x, blockIdx.x), i = blockIdx.y * blockDim.x + threadIdx.x;
  if (i >= width) return;
  const float limit = a.limit;
  float gate = get(a.x, x + (a.interleaved ? 2 * i : i)),
        up = get(a.x, x + (a.interleaved ? 2 * i + 1 : width + i));
  gate = gate > limit ? limit : gate;  // so that a NaN stays one
  up = up > limit ? limit : up < -limit ? -limit : up;
  put(a.y, row_at(a.y, blockIdx.x) + i, gate * logistic(float(a.alpha) * gate) * (up + float(a.shift)));
}
