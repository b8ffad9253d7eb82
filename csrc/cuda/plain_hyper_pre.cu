// plain: the sum of a row's streams, with a thread for each element. In a row's first block, one
// warp also makes the weights of its hyper-connection, with a lane for each row or column of the matrix.
//
//: name    plain
//: ops     hyper_pre
//: launch  plain_hyper_pre  grid(rows, ceil(n, 256))  block(256)  shared(4 * mixes)
#include "scalar.cuh"

DEVICE void sinkhorn(float *matrix, int n, float eps, int iterations) {
  if (float *row = matrix + lane() * n; lane() < n) {
    float top = -INFINITY, sum = 0;
    ROLLED for (int j = 0; j < n; j++) top = fmaxf(top, row[j]);
    ROLLED for (int j = 0; j < n; j++) sum += row[j] = expf(row[j] - top);
    ROLLED for (int j = 0; j < n; j++) row[j] = row[j] / sum + eps;
  }
  ROLLED for (int turn = 1; turn < 2 * max(iterations, 1); turn++) {
    __syncwarp();
    if (lane() >= n) continue;
    float *line = matrix + lane() * (turn % 2 ? 1 : n), sum = eps;
    const int apart = turn % 2 ? n : 1;
    ROLLED for (int j = 0; j < n; j++) sum += line[j * apart];
    ROLLED for (int j = 0; j < n; j++) line[j * apart] = __fdividef(line[j * apart], sum);
  }
  __syncwarp();
}

KERNEL(plain_hyper_pre, 256, Params<HyperPreArgs>) {
  const HyperPreArgs &a = p.args;
  const int row = blockIdx.x, col = blockIdx.y * blockDim.x + threadIdx.x;
  const int streams = a.x.shape[1], mixes = a.mix.shape[1];
  float *weights = shared<float>();
  await_inputs();
  if (const int i = threadIdx.x, part = min(i / streams, 2); i < mixes) {
    const float mix = get(a.mix, row_at(a.mix, row) + i) * get(a.scales, part) + get(a.base, i);
    weights[i] = part == 0 ? logistic(mix) + float(a.eps) : part == 1 ? 2 * logistic(mix) : mix;
  }
  __syncthreads();
  if (col < a.y.shape[1]) {
    float sum = 0;
    for (int i = 0; i < streams; i++) sum += weights[i] * get(a.x, head_at(a.x, row, i) + col);
    put(a.y, row_at(a.y, row) + col, sum);
  }
  if (col >= 32) return;
  if (mixes > streams) sinkhorn(weights + 2 * streams, streams, a.eps, a.iterations);
  for (int i = lane(); i < mixes; i += 32) data<float>(a.weights)[row_at(a.weights, row) + i] = weights[i];
}
