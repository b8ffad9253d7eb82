// plain: attention with a warp for each head of each row, and a running softmax over 32 keys at a time.
//
//: name    plain
//: ops     attn_prefill attn_decode attn_verify
//: takes   sinks
//: launch  plain_attention  grid(rows, heads)  block(32)  shared(4 * (32 + dim) + 8 * 32)
#include "pages.cuh"
#include "reduce.cuh"

KERNEL(plain_attention, 32, Params<AttnArgs>) {
  const AttnArgs &a = p.args;
  await_inputs();
  const int row = blockIdx.x, head = blockIdx.y, dim = a.q.shape[2],
            kv_head = head / (a.q.shape[1] / a.k_cache.shape[2]);
  const int s = sequence_of(a.row_starts, row);
  const Sequence seq(a, s);
  const int position = seq.length - (get_int(a.row_starts, s + 1) - row);
  int64_t *slots = shared<int64_t>();
  float *weights = reinterpret_cast<float *>(slots + 32), *sums = weights + 32, top = sink_of(a.sinks, head),
        total = 1;
  for (int d = lane(); d < dim; d += 32) sums[d] = 0;

  for (int first = seq.first_seen(position); first <= position; first += 32) {
    const int keys = min(32, position + 1 - first);
    float score = -INFINITY;
    if (lane() < keys) {
      slots[lane()] = slot_at(a.k_cache, seq.slot(first + lane()), kv_head);
      score = 0;
      for (int d = 0; d < dim; d++)
        score += get(a.q, head_at(a.q, row, head) + d) * get(a.k_cache, slots[lane()] + d);
      score *= float(a.scale);
    }
    const float new_top = fmaxf(top, warp_max(score)), fade = expf(top - new_top);
    total = total * fade + warp_sum(weights[lane()] = expf(score - new_top));
    top = new_top;
    __syncwarp();
    for (int d = lane(); d < dim; d += 32) {
      float sum = sums[d] * fade;
      for (int j = 0; j < keys; j++) sum += weights[j] * get(a.v_cache, slots[j] + d);
      sums[d] = sum;
    }
    __syncwarp();
  }
  for (int d = lane(); d < dim; d += 32) put(a.y, head_at(a.y, row, head) + d, sums[d] / total);
}
