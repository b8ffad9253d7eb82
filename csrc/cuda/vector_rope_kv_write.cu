// vector: norms and rotates queries and keys, and fills the cache, with 16-byte accesses.
//
//   qkv               [rows, heads + 2·kv_heads, dim]     16 bits
//   k_cache, v_cache  [pages, page_size, kv_heads, dim]   the same type, or 8 bits
//
// Mapping:   dim/16 neighbouring lanes take a head, each eight of its rope pairs.
// Bound:     memory.
// Numerics:  float32, with one rounding on store.
// Limits:    dim is a power of two from 16 to 512.
// Reference: kernels/fused.go
//
//: name    vector
//: ops     rope_kv_write
//: rank    30
//: needs   dim >= 16 && 512 % dim == 0                                        "a head size that is a power of two from 16 to 512"
//: needs   bits(q) == 16 && same(q, qkv) && same(k_cache, v_cache)            "16-bit queries, and keys and values of one type"
//: needs   same(q, k_cache) || bits(k_cache) == 8                             "a cache of the queries' type, or of 8 bits"
//: needs   same(q_norm, k_norm) && (same(q, q_norm, k_norm) || bits(q_norm) == 32)  "norms of that type or of float32"
//: needs   aligned(q, qkv, k_cache, v_cache, q_norm, k_norm, angles)          "heads aligned to 16 bytes"
//: launch  vector_rope_kv_write_{type(q)}  grid(rows, ceil(all_heads * dim / 16, 128))  block(128)
#include "norm.cuh"

DEVICE void store_float8(int type, uint8_t *to, const float (&v)[8]) {
  uint32_t words[2] = {};
  UNROLL for (int i = 0; i < 8; i++) words[i / 4] |= to_float8(type, v[i]) << i % 4 * 8;
  *reinterpret_cast<uint2 *>(to) = make_uint2(words[0], words[1]);
}

template <class T>
DEVICE void rope_kv_write(const RopeKvWriteArgs &a) {
  const int heads = a.q.shape[1], kv_heads = a.k_cache.shape[2], half = a.q.shape[2] / 2, lanes = half / 8;
  const int row = blockIdx.x, index = blockIdx.y * blockDim.x + threadIdx.x, head = index / lanes,
            col = index % lanes * 8;
  const bool is_q = head < heads, is_v = head >= heads + kv_heads, spare = head >= heads + 2 * kv_heads;
  await_inputs();

  const T *x = data<T>(a.qkv) + head_at(a.qkv, row, spare ? 0 : head) + col;
  Eight<T> lo(x), hi(x + half);
  float squares = 0;
  UNROLL for (int i = 0; i < 8; i++) squares += lo.v[i] * lo.v[i] + hi.v[i] * hi.v[i];
  for (int step = lanes / 2; step > 0; step /= 2) squares += __shfl_xor_sync(ALL_LANES, squares, step);
  if (spare) return;

  if (const Gains gain = is_q ? Gains(a.q_norm) : Gains(a.k_norm); gain.data && !is_v) {
    const float scale = rsqrtf(squares / (2 * half) + float(a.head_eps));
    Eight<T> gain_lo = gain.eight<T>(col), gain_hi = gain.eight<T>(half + col);
    UNROLL for (int i = 0; i < 8; i++) lo.v[i] *= scale * gain_lo.v[i], hi.v[i] *= scale * gain_hi.v[i];
  }
  if (a.angles.data && !is_v) {
    const float4 *angles =
        reinterpret_cast<const float4 *>(data<float>(a.angles) + row_at(a.angles, row) + col);
    UNROLL for (int quad = 0; quad < 2; quad++) {
      const float4 c4 = angles[quad], s4 = angles[half / 4 + quad];
      const float c[] = {c4.x, c4.y, c4.z, c4.w}, s[] = {s4.x, s4.y, s4.z, s4.w};
      UNROLL for (int i = 0; i < 4; i++) {
        float &first = lo.v[4 * quad + i], &second = hi.v[4 * quad + i],
              turned = first * c[i] - second * s[i];
        second = second * c[i] + first * s[i];
        first = turned;
      }
    }
  }
  const int slot = get_int(a.slots, row);
  void *to = is_q ? a.q.data : is_v ? a.v_cache.data : a.k_cache.data;
  const int64_t at = col + (is_q   ? head_at(a.q, row, head)
                            : is_v ? slot_at(a.v_cache, slot, head - heads - kv_heads)
                                   : slot_at(a.k_cache, slot, head - heads));
  if (const int type = a.k_cache.type; !is_q && is_float8(type)) {
    store_float8(type, static_cast<uint8_t *>(to) + at, lo.v);
    store_float8(type, static_cast<uint8_t *>(to) + at + half, hi.v);
  } else {
    lo.store(static_cast<T *>(to) + at);
    hi.store(static_cast<T *>(to) + at + half);
  }
}

#define ROPE_KV_WRITE(T, unused) \
  KERNEL(vector_rope_kv_write_##T, 128, Params<RopeKvWriteArgs>) { rope_kv_write<T>(p.args); }
FOR_16_BIT_TYPES(ROPE_KV_WRITE, )
