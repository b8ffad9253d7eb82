// plain: mixes each row's streams and adds a block's result to them, with a thread for each column.
//
//: name    plain
//: ops     hyper_post
//: launch  plain_hyper_post  grid(rows, ceil(n, 256))  block(256)
#include "kernel.cuh"

KERNEL(plain_hyper_post, 256, Params<HyperPostArgs>) {
  const HyperPostArgs &a = p.args;
  const int row = blockIdx.x, col = blockIdx.y * blockDim.x + threadIdx.x, streams = a.y.shape[1];
  await_inputs();
  if (col >= a.y.shape[2]) return;
  const float *post = data<float>(a.weights) + row_at(a.weights, row) + streams, *matrix = post + streams;
  float old[MAX_STREAMS], x = get(a.x, row_at(a.x, row) + col);
  UNROLL for (int i = 0; i < MAX_STREAMS; i++) old[i] =
      i < streams ? get(a.residual, head_at(a.residual, row, i) + col) : 0;
  ROLLED for (int j = 0; j < streams; j++) {
    float sum = post[j] * x;
    UNROLL for (int i = 0; i < MAX_STREAMS; i++) if (i < streams) sum += matrix[i * streams + j] * old[i];
    put(a.y, head_at(a.y, row, j) + col, sum);
  }
}
