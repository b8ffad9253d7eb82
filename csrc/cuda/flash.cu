// flash: causal prefill attention over paged keys and values, as in FlashAttention-2.
//
//   q, y              [rows, heads, dim]                  16 bits
//   k_cache, v_cache  [pages, page_size, kv_heads, dim]   the same type, or 8 bits
//
// Mapping:   a block takes one KV head and a tile of a sequence's (row, query
//            head) pairs, so a query group shares each load and short sequences
//            still fill a tile. Warps split the queries. The next keys and
//            values arrive while these are used. The longest blocks start first.
// Bound:     multiply-adds.
// Numerics:  float32 sums and softmax; the weights are rounded for their product with the values.
// Limits:    dim 64, 128 or 256.
// Reference: kernels/attention.go
//
//: ops     attn_prefill
//: takes   sinks
//: rank    30
//: needs   dim == 64 || dim == 128 || dim == 256              "a head size of 64, 128 or 256"
//: needs   bits(q) == 16 && same(q, y) && same(k_cache, v_cache)  "16-bit queries, and keys and values of one type"
//: needs   same(q, k_cache) || bits(k_cache) == 8             "a cache of the queries' type, or of 8 bits"
//: needs   aligned(q, y, k_cache, v_cache)                    "heads aligned to 16 bytes"
//: needs   scale > 0                                          "a positive scale"
//: let     queries = pick(dim == 256, 64, 128)
//: let     keys = pick(dim == 64, 64, 32)
//: launch  flash_{type(q)}_{dim}  grid(kv_heads * (rows * heads / kv_heads / queries + seqs))  block(128)  shared(2 * dim * (queries + 4 * keys))
#include "attention.cuh"

template <class T, int DIM, int M, int KEYS>
DEVICE void flash(const AttnArgs &a) {
  constexpr int QUERIES = 4 * 16 * M, CHUNKS = DIM / 8;
  const int kv_heads = a.k_cache.shape[2], group = a.q.shape[1] / kv_heads;
  await_inputs();

  // Sequence s has the blocks from first_block(s) on: enough for it, and at most one spare.
  auto first_block = [&](int s) { return int(int64_t{get_int(a.row_starts, s)} * group / QUERIES) + s; };
  const int kv_head = blockIdx.x % kv_heads, block = (gridDim.x - 1 - blockIdx.x) / kv_heads;
  const int s = sequence_at(block, a.lengths.shape[0], first_block);
  const int first_row = get_int(a.row_starts, s), rows = get_int(a.row_starts, s + 1) - first_row;
  const int first = (block - first_block(s)) * QUERIES, last = min(first + QUERIES, rows * group) - 1;
  if (last < first) return;
  const Sequence seq(a, s);
  auto position_of = [&](int i) {
    return seq.length - rows + min(first + i, last) / group;
  };  // spare queries repeat the last
  auto query_at = [&](const Tensor &t, int i) {
    int query = min(first + i, last);
    return data<T>(t) + head_at(t, first_row + query / group, kv_head * group + query % group);
  };

  const Tile<T, DIM> q{shared<T>()}, my_q = q.from(warp() * 16 * M);
  const int lowest = position_of(0), highest = position_of(QUERIES - 1), start = seq.first_seen(lowest);
  auto stage = [&](int key) {
    return q.from(QUERIES + (key - start) / KEYS % 2 * 2 * KEYS);
  };  // keys, then values
  const int mine = warp() * KEYS / 4;
  KeyStream<KEYS / 4> keys{seq, kv_head, start + mine, KEYS, highest + 1};
  auto fetch = [&](int key) {
    if (key <= highest) keys.fetch(a, stage(key).from(mine), stage(key).from(KEYS + mine));
    ptx::cp_async_commit();
  };
  for (int i = threadIdx.x; i < QUERIES * CHUNKS; i += 128)
    ptx::cp_async(q.chunk(i / CHUNKS, i % CHUNKS), query_at(a.q, i / CHUNKS) + i % CHUNKS * 8, true);
  fetch(start);

  int positions[M][2];
  UNROLL for (int i = 0; i < 2 * M; i++) positions[i / 2][i % 2] =
      position_of((warp() * M + i / 2) * 16 + sum_row(i % 2));
  Softmax<T, DIM, M> softmax(a);
  for (int key = start; key <= highest; key += KEYS) {
    ptx::cp_async_wait<0>();
    keys.widen(a, stage(key).from(mine), stage(key).from(KEYS + mine));
    __syncthreads();  // this tile has landed, and all are done with the other stage
    fetch(key + KEYS);
    bool masked = key + KEYS - 1 > lowest || key < seq.first_seen(highest);
    softmax.template attend<KEYS>(
        my_q, stage(key), stage(key).from(KEYS), masked,
        [&](int m, int half, int j) { return seq.sees(positions[m][half], key + j); });
  }

  // The results pass through the warp's own queries, to leave in whole chunks.
  __syncwarp();
  UNROLL for (int i = 0; i < 2 * M; i++) {
    const int m = i / 2, half = i % 2;
    const int head = kv_head * group + min(first + (warp() * M + m) * 16 + sum_row(half), last) % group;
    const float scale =
        __fdividef(1, softmax.row_total(m, half) + sink_weight(sink_of(a.sinks, head), softmax.top[m][half]));
    UNROLL for (int d = 0; d < CHUNKS; d++) *
        reinterpret_cast<uint32_t *>(my_q.chunk(16 * m + sum_row(half), d) + sum_col()) =
        pack<T>(scale * softmax.out[m][d][2 * half], scale * softmax.out[m][d][2 * half + 1]);
  }
  __syncwarp();
  for (int i = lane(); i < 16 * M * CHUNKS; i += 32) {
    int query = warp() * 16 * M + i / CHUNKS, chunk = i % CHUNKS;
    if (first + query <= last)
      *reinterpret_cast<uint4 *>(query_at(a.y, query) + 8 * chunk) =
          *reinterpret_cast<const uint4 *>(q.chunk(query, chunk));
  }
}

#define FLASH(T, DIM, M, KEYS) \
  KERNEL(flash_##T##_##DIM, 128, Params<AttnArgs>) { flash<T, DIM, M, KEYS>(p.args); }
FOR_16_BIT_TYPES(FLASH, 64, 2, 64)
FOR_16_BIT_TYPES(FLASH, 128, 2, 32)
FOR_16_BIT_TYPES(FLASH, 256, 1, 32)
