// plain: the RMS norm of each head times the SiLU of its gate, with a warp for each head of each row.
//
//: name    plain
//: ops     gated_norm
//: launch  plain_gated_norm  grid(rows, ceil(heads, 4))  block(128)
#include "reduce.cuh"
#include "scalar.cuh"

KERNEL(plain_gated_norm, 128, Params<GatedNormArgs>) {
  const GatedNormArgs &a = p.args;
  await_inputs();
  const int row = blockIdx.x, head = 4 * blockIdx.y + warp(), n = a.y.shape[2];
  if (head >= a.y.shape[1]) return;
  const int64_t x = head_at(a.x, row, head);
  float squares = 0;
  for (int i = lane(); i < n; i += 32) squares += get(a.x, x + i) * get(a.x, x + i);
  const float scale = rsqrtf(warp_sum(squares) / n + float(a.eps));
  for (int i = lane(); i < n; i += 32) {
    const float gate = get(a.gate, head_at(a.gate, row, head) + i);
    put(a.y, head_at(a.y, row, head) + i, get(a.x, x + i) * scale * get(a.weight, i) * gate * logistic(gate));
  }
}
