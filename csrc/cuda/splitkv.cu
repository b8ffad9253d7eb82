// splitkv: one query per sequence over paged keys and values.
//
//   q, y              [seqs, heads, dim]                  16 bits
//   k_cache, v_cache  [pages, page_size, kv_heads, dim]   the same type, or 8 bits
//
// Mapping:   a block takes one (sequence, KV head, slice of the context), with
//            the head's whole query group in one tensor-core tile. Its warps
//            stream tiles of 16 keys by turns, each through its own stages. The
//            context is cut only as far as fills the device, into slices of at
//            least SHORTEST keys, and the last block of a head merges them.
// Bound:     memory.
// Numerics:  float32 sums and softmax, merged in a fixed order.
// Limits:    dim 64, 128 or 256; at most 16 query heads to a KV head.
// Reference: kernels/attention.go
//
//: ops      attn_decode
//: rank     30
//: needs    dim == 64 || dim == 128 || dim == 256             "a head size of 64, 128 or 256"
//: needs    heads <= 16 * kv_heads                            "at most 16 query heads to a KV head"
//: needs    bits(q) == 16 && same(q, y) && same(k_cache, v_cache)  "16-bit queries, and keys and values of one type"
//: needs    same(q, k_cache) || bits(k_cache) == 8            "a cache of the queries' type, or of 8 bits"
//: needs    aligned(q, y, k_cache, v_cache)                   "heads aligned to 16 bytes"
//: let      slices = max(1, min(2 * sms / (seqs * kv_heads), 32))
//: let      stages = 256 / dim
//: scratch  pick(slices > 1, 4 * seqs * heads * slices * (dim + 4), 0)
//: counters seqs * kv_heads
//: launch   splitkv_{type(q)}_{dim}  grid(seqs * kv_heads, slices)  block(128)  shared(2 * dim * 16 * (1 + 4 * 2 * stages))
#include "attention.cuh"

constexpr int WARPS = 4, KEYS = 16, SHORTEST = 128;

// One query's result over some of the keys, before the division by its total weight.
template <int DIM>
struct Partial {
  float4 out[DIM / 4];
  float4 weight;  // x is the largest score, and y the total
};

// Four elements of a Partial, to which those of others can be added.
struct Merged {
  float4 out = {};
  float top = -1e30f, total = 0;

  DEVICE void add(float4 more, float4 weight) {
    float new_top = fmaxf(top, weight.x), old = ptx::exp2(top - new_top),
          young = ptx::exp2(weight.x - new_top);
    out = make_float4(out.x * old + more.x * young, out.y * old + more.y * young,
                      out.z * old + more.z * young, out.w * old + more.w * young);
    total = total * old + weight.y * young;
    top = new_top;
  }

  template <class T>
  DEVICE void store(T *to) const {
    float scale = __fdividef(1, total);
    *reinterpret_cast<uint2 *>(to) =
        make_uint2(pack<T>(out.x * scale, out.y * scale), pack<T>(out.z * scale, out.w * scale));
  }
};

// Leaves each warp's result for the keys from `from` to `to` in shared memory, as Partial[WARPS][16].
template <class T, int DIM, int STAGES>
DEVICE void attend_slice(const AttnArgs &a, const Sequence &seq, const T *queries, int group, int kv_head,
                         int from, int to) {
  constexpr int CHUNKS = DIM / 8, TURN = WARPS * KEYS;
  const Tile<T, DIM> q{shared<T>()};
  auto stage = [&](int key) {
    return q.from(16 + (warp() * STAGES + (key - from) / TURN % STAGES) * 2 * KEYS);
  };
  const int first = from + warp() * KEYS;
  KeyStream<KEYS> keys{seq, kv_head, first, TURN, to};
  auto fetch = [&](int key) {
    if (key < to) keys.fetch(a, stage(key), stage(key).from(KEYS));
    ptx::cp_async_commit();
  };
  await_inputs();
  for (int i = threadIdx.x; i < 16 * CHUNKS; i += 32 * WARPS)
    ptx::cp_async(q.chunk(i / CHUNKS, i % CHUNKS),
                  queries + min(i / CHUNKS, group - 1) * a.q.stride[1] + i % CHUNKS * 8, true);
  ptx::cp_async_commit();
  UNROLL for (int i = 0; i < STAGES; i++) fetch(first + i * TURN);
  ptx::cp_async_wait<STAGES>();
  __syncthreads();  // the queries have landed

  Softmax<T, DIM, 1> softmax(a);
  for (int key = first; key < to; key += TURN) {
    ptx::cp_async_wait<STAGES - 1>();
    keys.widen(a, stage(key), stage(key).from(KEYS));
    __syncwarp();
    softmax.template attend<KEYS>(q, stage(key), stage(key).from(KEYS), key + KEYS > to,
                                  [&](int, int, int j) { return key + j < to; });
    __syncwarp();
    fetch(key + STAGES * TURN);
  }

  __syncthreads();  // all are done with the tiles
  UNROLL for (int half = 0; half < 2; half++) {
    Partial<DIM> &mine = shared<Partial<DIM>>()[warp() * 16 + sum_row(half)];
    float total = softmax.row_total(0, half);
    if (sum_row(half) >= group) continue;
    if (sum_col() == 0) mine.weight = make_float4(softmax.top[0][half], total, 0, 0);
    UNROLL for (int d = 0; d < CHUNKS; d++) reinterpret_cast<float2 *>(mine.out)[(8 * d + sum_col()) / 2] =
        make_float2(softmax.out[0][d][2 * half], softmax.out[0][d][2 * half + 1]);
  }
  __syncthreads();
}

template <class T, int DIM, int STAGES>
DEVICE void splitkv(const Params<AttnArgs> &p) {
  constexpr int QUADS = DIM / 4;
  const AttnArgs &a = p.args;
  const int kv_heads = a.k_cache.shape[2], group = a.q.shape[1] / kv_heads;
  const int s = blockIdx.x / kv_heads, kv_head = blockIdx.x % kv_heads, slice = blockIdx.y;
  const Sequence seq(a, s);
  const int start = seq.first_seen(seq.length - 1), seen = seq.length - start;
  const int slice_keys = ceil_div(max(ceil_div(seen, int(gridDim.y)), SHORTEST), KEYS) * KEYS,
            slices = ceil_div(seen, slice_keys);
  // An idle block leaves at once, and makes room for the next kernel. Slice 0 always waits, so this
  // kernel still cannot end before the previous one.
  if (slice >= slices) return;

  const int from = start + slice * slice_keys;
  attend_slice<T, DIM, STAGES>(a, seq, data<T>(a.q) + head_at(a.q, s, kv_head * group), group, kv_head, from,
                               min(from + slice_keys, seq.length));
  auto partial = [&](int query, int of) {
    return reinterpret_cast<Partial<DIM> *>(p.scratch) + (blockIdx.x * group + query) * gridDim.y + of;
  };
  auto y = [&](int i) { return data<T>(a.y) + head_at(a.y, s, kv_head * group + i / QUADS) + i % QUADS * 4; };

  for (int i = threadIdx.x; i < group * QUADS; i += 32 * WARPS) {
    Merged all;
    UNROLL for (int w = 0; w < WARPS; w++) {
      const Partial<DIM> &part = shared<Partial<DIM>>()[w * 16 + i / QUADS];
      all.add(part.out[i % QUADS], part.weight);
    }
    if (slices == 1) {
      all.store(y(i));
    } else {
      partial(i / QUADS, slice)->out[i % QUADS] = all.out;
      if (i % QUADS == 0) partial(i / QUADS, slice)->weight = make_float4(all.top, all.total, 0, 0);
    }
  }
  if (slices == 1 || !arrives_last(p.counters + blockIdx.x, slices)) return;
  for (int i = threadIdx.x; i < group * QUADS; i += 32 * WARPS) {
    Merged all;
    for (int of = 0; of < slices; of++)
      all.add(__ldcg(&partial(i / QUADS, of)->out[i % QUADS]), __ldcg(&partial(i / QUADS, of)->weight));
    all.store(y(i));
  }
}

#define SPLITKV(T, DIM, STAGES) \
  KERNEL(splitkv_##T##_##DIM, 32 * WARPS, Params<AttnArgs>) { splitkv<T, DIM, STAGES>(p); }
FOR_16_BIT_TYPES(SPLITKV, 64, 4)
FOR_16_BIT_TYPES(SPLITKV, 128, 2)
FOR_16_BIT_TYPES(SPLITKV, 256, 1)
