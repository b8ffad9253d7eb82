// plain: the convolution along each sequence, with a thread for each element.
//
// That of a sequence's first row takes all the rows that read the state, so that it can then replace it.
//
//: name    plain
//: ops     causal_conv
//: launch  plain_causal_conv  grid(rows, ceil(n, 256))  block(256)
#include "state.cuh"

KERNEL(plain_causal_conv, 256, Params<CausalConvArgs>) {
  const CausalConvArgs &a = p.args;
  const int row = blockIdx.x, c = blockIdx.y * blockDim.x + threadIdx.x, kept = a.state.shape[2];
  await_inputs();
  const Segment s(a, sequence_of(a.row_starts, row));
  if (c >= a.y.shape[1] || (row > s.from && row < s.from + kept)) return;
  const int64_t state = s.state + c * a.state.stride[1];
  auto input = [&](int r) {
    return r >= s.from ? get(a.x, row_at(a.x, r) + c) : s.past ? get(a.state, state + r - s.from + kept) : 0;
  };
  ROLLED for (int r = row; r < (row == s.from ? min(row + kept, s.to) : row + 1); r++) {
    float sum = 0;
    for (int i = 0; i <= kept; i++) sum += input(r - kept + i) * get(a.weight, row_at(a.weight, c) + i);
    put(a.y, row_at(a.y, r) + c, activate(a.activation, sum));
  }
  ROLLED for (int i = 0; row == s.from && i < kept; i++) put(a.state, state + i, input(s.to - kept + i));
}
