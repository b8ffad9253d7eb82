// plain: the indexer's scores, with a warp for each key in turn, and a lane for each head.
//
//: name    plain
//: ops     index_scores
//: launch  plain_index_scores  grid(rows, min(keys, 32))  block(32)  shared(4 * dim)
#include "latent.cuh"
#include "reduce.cuh"

KERNEL(plain_index_scores, 32, Params<IndexScoresArgs>) {
  const IndexScoresArgs &a = p.args;
  const int row = blockIdx.x, dim = a.q.shape[2];
  await_inputs();
  const PagedKeys keys(a, row, a.page_tokens, a.every);
  float *key = shared<float>();
  for (int k = blockIdx.y; k < keys.count; k += gridDim.y) {
    ROLLED for (int d = lane(); d < dim; d += 32) key[d] = Latent::from(a.cache).element(keys.slot(k), d);
    __syncwarp();
    float sum = 0;
    ROLLED for (int h = lane(); h < a.q.shape[1]; h += 32) {
      float dot = 0;
      ROLLED for (int d = 0; d < dim; d++) dot += get(a.q, head_at(a.q, row, h) + d) * key[d];
      sum += get(a.weights, row_at(a.weights, row) + h) * activate(RELU, dot);
    }
    __syncwarp();
    sum = warp_sum(sum) * float(a.scale);
    if (lane() == 0) data<float>(a.scores)[row_at(a.scores, row) + k] = sum;
  }
}
