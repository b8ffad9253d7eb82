// recurrent: the gated delta rule row by row, with the state in registers.
//
//   q, k   [rows, k_heads, 128]           16 bits
//   v, y   [rows, heads, v_dim]
//   state  [slots, heads, 128, v_dim]     float32
//
// Mapping:   a warp takes 16 columns of one head's state, and needs nothing of any
//            other. A lane has four of them in 16 rows, and eight lanes sum a product.
// Bound:     memory, while a sequence has few rows: the state is read once and written once.
// Numerics:  float32.
// Reference: kernels/delta.go
//
//: ops     delta_rule
//: rank    30
//: needs   k_dim == 128 && v_dim % 16 == 0                         "keys of 128, and values a multiple of 16"
//: needs   bits(q) == 16 && same(q, k, v, y) && bits(state) == 32  "16-bit rows of one type, and a float32 state"
//: needs   aligned(q, k, v, y, state)                              "heads aligned to 16 bytes"
//: launch  recurrent_{type(q)}  grid(seqs * heads, ceil(v_dim, 64))  block(128)
#include "state.cuh"

constexpr int ROWS = 16;  // of the state, in a lane

// Over the lanes that have the same columns.
DEVICE float column_sum(float v) {
  UNROLL for (int step = 4; step < 32; step *= 2) v += __shfl_xor_sync(ALL_LANES, v, step);
  return v;
}

// Loads a lane's part of a head, and returns what gives the whole a length of one.
template <class T>
DEVICE float load_part(float (&part)[ROWS], const T *head) {
  const Eight<T> low(head + lane() / 4 * ROWS), high(head + lane() / 4 * ROWS + 8);
  float squares = 0;
  UNROLL for (int i = 0; i < ROWS; i++) part[i] = i < 8 ? low.v[i] : high.v[i - 8],
                                        squares += part[i] * part[i];
  return rsqrtf(column_sum(squares) + 1e-6f);
}

template <class T>
DEVICE void recurrent(const DeltaRuleArgs &a) {
  const int heads = a.y.shape[1], head = blockIdx.x % heads, k_head = head / (heads / int(a.k.shape[1]));
  const int col = 64 * blockIdx.y + 16 * warp() + lane() % 4 * 4;
  await_inputs();
  if (col >= a.v.shape[2]) return;
  const Segment s(a, blockIdx.x / heads);
  float *state = data<float>(a.state) + s.state + head * a.state.stride[1] + col;
  auto stored = [&](int i) -> float4 & {
    return *reinterpret_cast<float4 *>(state + (lane() / 4 * ROWS + i) * a.state.stride[2]);
  };
  float memory[ROWS][4];
  UNROLL for (int i = 0; i < ROWS; i++) {
    const float4 four = s.past ? stored(i) : float4{};
    memory[i][0] = four.x, memory[i][1] = four.y, memory[i][2] = four.z, memory[i][3] = four.w;
  }
  ROLLED for (int r = s.from; r < s.to; r++) {
    float q[ROWS], k[ROWS], y[4];
    const float q_unit = load_part(q, data<T>(a.q) + head_at(a.q, r, k_head)) * rsqrtf(128);
    const float k_unit = load_part(k, data<T>(a.k) + head_at(a.k, r, k_head));
    const float decay = expf(delta_log_decay(a, r, head)), rate = delta_rate(a, r, head);
    const uint2 bits = *reinterpret_cast<const uint2 *>(data<T>(a.v) + head_at(a.v, r, head) + col);
    const float2 low = unpack<T>(bits.x), high = unpack<T>(bits.y);
    const float v[] = {low.x, low.y, high.x, high.y};
    UNROLL for (int j = 0; j < 4; j++) {
      float known = 0, sum = 0;
      UNROLL for (int i = 0; i < ROWS; i++) known += k[i] * (memory[i][j] *= decay);
      const float delta = k_unit * rate * (v[j] - k_unit * column_sum(known));
      UNROLL for (int i = 0; i < ROWS; i++) sum += q[i] * (memory[i][j] += k[i] * delta);
      y[j] = q_unit * column_sum(sum);
    }
    if (lane() < 4)
      *reinterpret_cast<uint2 *>(data<T>(a.y) + head_at(a.y, r, head) + col) =
          make_uint2(pack<T>(y[0], y[1]), pack<T>(y[2], y[3]));
  }
  UNROLL for (int i = 0; i < ROWS; i++) stored(i) =
      make_float4(memory[i][0], memory[i][1], memory[i][2], memory[i][3]);
}

#define RECURRENT(T, unused) \
  KERNEL(recurrent_##T, 128, Params<DeltaRuleArgs>) { recurrent<T>(p.args); }
FOR_16_BIT_TYPES(RECURRENT, )
