// plain: rotates the pairs of each head, with a thread for each pair.
//
//: name    plain
//: ops     rope
//: takes   interleaved inverse
//: launch  plain_rope  grid(rows, ceil(heads * dim / 2, 256))  block(256)
#include "kernel.cuh"

KERNEL(plain_rope, 256, Params<RopeArgs>) {
  const RopeArgs &a = p.args;
  await_inputs();
  const int64_t row = blockIdx.x, col = blockIdx.y * blockDim.x + threadIdx.x;
  const int64_t half = a.y.shape[2] / 2, head = col / half, i = col % half;
  if (head >= a.y.shape[1]) return;
  const float c = get(a.angles, row_at(a.angles, row) + i),
              s = get(a.angles, row_at(a.angles, row) + half + i) * (a.inverse ? -1 : 1);
  const int64_t first = a.interleaved ? 2 * i : i, second = a.interleaved ? first + 1 : half + i;
  const float lo = get(a.x, head_at(a.x, row, head) + first), hi = get(a.x, head_at(a.x, row, head) + second);
  put(a.y, head_at(a.y, row, head) + first, lo * c - hi * s);
  put(a.y, head_at(a.y, row, head) + second, hi * c + lo * s);
}
