// plain: the gated delta rule, with a warp for each column of each head's state.
//
//: name    plain
//: ops     delta_rule
//: launch  plain_delta_rule  grid(seqs * heads, v_dim)  block(32)  shared(4 * k_dim)
#include "reduce.cuh"
#include "state.cuh"

KERNEL(plain_delta_rule, 32, Params<DeltaRuleArgs>) {
  const DeltaRuleArgs &a = p.args;
  const int heads = a.y.shape[1], head = blockIdx.x % heads, k_head = head / (heads / a.k.shape[1]);
  const int k_dim = a.k.shape[2], col = blockIdx.y;
  await_inputs();
  const Segment s(a, blockIdx.x / heads);
  auto state = [&](int i) { return s.state + head * a.state.stride[1] + i * a.state.stride[2] + col; };
  float *memory = shared<float>();
  ROLLED for (int i = lane(); i < k_dim; i += 32) memory[i] = s.past ? get(a.state, state(i)) : 0;
  for (int r = s.from; r < s.to; r++) {
    const int64_t q = head_at(a.q, r, k_head), k = head_at(a.k, r, k_head);
    const float decay = expf(delta_log_decay(a, r, head));
    float q_squares = 0, k_squares = 0, known = 0, sum = 0;
    ROLLED for (int i = lane(); i < k_dim; i += 32) {
      const float query = get(a.q, q + i), key = get(a.k, k + i);
      q_squares += query * query, k_squares += key * key, known += key * (memory[i] *= decay);
    }
    const float unit = rsqrtf(warp_sum(k_squares) + 1e-6f);
    const float delta =
        delta_rate(a, r, head) * (get(a.v, head_at(a.v, r, head) + col) - unit * warp_sum(known));
    ROLLED for (int i = lane(); i < k_dim; i += 32) sum +=
        get(a.q, q + i) * (memory[i] += unit * get(a.k, k + i) * delta);
    sum = warp_sum(sum) * rsqrtf((warp_sum(q_squares) + 1e-6f) * k_dim);
    if (lane() == 0) put(a.y, head_at(a.y, r, head) + col, sum);
  }
  ROLLED for (int i = lane(); i < k_dim; i += 32) put(a.state, state(i), memory[i]);
}
