// plain: attention over a latent cache, with a warp for each head of each row, and a running softmax.
//
//: name    plain
//: ops     attn_latent attn_sparse
//: launch  plain_{op}  grid(rows, heads)  block(32)  shared(4 * 3 * dim)
#include "latent.cuh"
#include "reduce.cuh"

template <class Args>
DEVICE void plain_latent(const Args &a) {
  const int row = blockIdx.x, head = blockIdx.y, dim = a.q.shape[2], v_dim = a.y.shape[2];
  await_inputs();
  const RowKeys<Args> keys(a, row);
  float *q = shared<float>(), *key = q + dim, *sums = key + dim, top = keys.sink(a, head), total = 1;
  ROLLED for (int d = lane(); d < dim; d += 32) q[d] = get(a.q, head_at(a.q, row, head) + d), sums[d] = 0;
  for (int k = 0; k < keys.count; k++) {
    const int slot = keys.slot(k);
    float score = 0;
    ROLLED for (int d = lane(); d < dim; d += 32) score += q[d] * (key[d] = keys.latent(k).element(slot, d));
    score = warp_sum(score) * float(a.scale);
    const float new_top = fmaxf(top, score), fade = expf(top - new_top), weight = expf(score - new_top);
    ROLLED for (int d = lane(); d < v_dim; d += 32) sums[d] = sums[d] * fade + weight * key[d];
    total = total * fade + weight, top = new_top;
  }
  ROLLED for (int d = lane(); d < v_dim; d += 32) put(a.y, head_at(a.y, row, head) + d, sums[d] / total);
}

#define PLAIN_LATENT(op, Args) \
  KERNEL(plain_##op, 32, Params<Args>) { plain_latent(p.args); }
PLAIN_LATENT(attn_latent, AttnLatentArgs)
PLAIN_LATENT(attn_sparse, AttnSparseArgs)
