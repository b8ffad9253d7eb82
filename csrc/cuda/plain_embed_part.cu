// plain: y[r] = table[tokens[r] - first], or zeros if the table lacks that row, with a thread for each
// element.
//
//: name    plain
//: ops     embed_part
//: launch  plain_embed_part  grid(rows, ceil(n, 256))  block(256)
#include "weights.cuh"

KERNEL(plain_embed_part, 256, Params<EmbedPartArgs>) {
  const EmbedPartArgs &a = p.args;
  await_inputs();
  const int64_t row = blockIdx.x, col = blockIdx.y * blockDim.x + threadIdx.x;
  if (col >= a.y.shape[1]) return;
  const int64_t entry = get_int(a.tokens, row) - int64_t(a.first);
  const bool held = entry >= 0 && entry < a.table.shape[0];
  put(a.y, row_at(a.y, row) + col, held ? WeightRow(a.table, entry).at(col) : 0);
}
