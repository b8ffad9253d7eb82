// plain: a thread pools one column of a row's group; then a second kernel keeps each sequence's last rows.
//
//: name    plain
//: ops     compress
//: launch  plain_compress       grid(rows, ceil(dim, 128))  block(128)
//: launch  plain_compress_keep  grid(rows, ceil(n, 256))    block(256)
#include "state.cuh"

KERNEL(plain_compress, 128, Params<CompressArgs>) {
  const CompressArgs &a = p.args;
  const int row = blockIdx.x, d = blockIdx.y * blockDim.x + threadIdx.x, dim = a.y.shape[1];
  const int span = a.state.shape[1], every = a.position_bias.shape[0], width = a.position_bias.shape[1];
  await_inputs();
  if (d >= dim) return;
  const Segment s(a, sequence_of(a.row_starts, row));
  const int end = s.past + row - s.from + 1;
  float top = -INFINITY, total = 0, sum = 0;
  for (int at = max(end - span, 0); end % every == 0 && at < end; at++) {
    const int column = (at - (end - span)) / every * dim + d;
    auto input = [&](int i) {
      return at < s.past ? get(a.state, s.state + at % span * a.state.stride[1] + i)
                         : get(a.x, row_at(a.x, s.from + at - s.past) + i);
    };
    const float gate =
        input(width + column) + get(a.position_bias, row_at(a.position_bias, at % every) + column);
    const float new_top = fmaxf(top, gate), fade = expf(top - new_top), weight = expf(gate - new_top);
    sum = sum * fade + weight * input(column), total = total * fade + weight, top = new_top;
  }
  put(a.y, row_at(a.y, row) + d, end % every ? 0 : sum / total);
}

KERNEL(plain_compress_keep, 256, Params<CompressArgs>) {
  const CompressArgs &a = p.args;
  const int row = blockIdx.x, i = blockIdx.y * blockDim.x + threadIdx.x, span = a.state.shape[1];
  await_inputs();
  const Segment s(a, sequence_of(a.row_starts, row));
  if (i >= a.x.shape[1] || row < s.to - span) return;
  put(a.state, s.state + (s.past + row - s.from) % span * a.state.stride[1] + i,
      get(a.x, row_at(a.x, row) + i));
}
