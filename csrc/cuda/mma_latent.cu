// mma: attention over a latent cache, dense or sparse, on the tensor cores.
//
//   q      [rows, heads, 512 or 576]        bfloat16
//   y      [rows, heads, 512]
//   cache  [pages, page_size, 1, latent]    bfloat16, or 8 bits with any scales and rope_cache
//
// Mapping:   a block takes 16 or 64 queries that have the same keys, and a share of those.
//            A tile of 32 keys lands once and serves as values too. Eight warps make its
//            scores, a square each; all threads turn those into weights; and then each warp
//            sums 64 of the columns for every query. With few blocks the keys are split,
//            and a second kernel merges the shares.
// Bound:     memory at 16 heads, and multiply-adds from about 64. Each 64 heads read the keys again.
// Numerics:  float32 sums and softmax; the weights are rounded for their product with the values.
// Limits:    102 to 164 KiB of shared memory, which A100, H100 and B200 have.
// Reference: kernels/latent.go, kernels/sparse.go
//
//: name     mma
//: ops      attn_latent attn_sparse
//: rank     30
//: needs    v_dim == 512 && (dim == 512 || dim == 576)                   "keys of 512 or 576, and values of 512"
//: needs    is(q, bfloat16) && same(q, y, rope_cache)                    "bfloat16 queries"
//: needs    same(q, cache) && !has(scales) || bits(cache) == 8  "a cache of that type, or of 8 bits"
//: needs    latent % (8 * max(tiles, 1)) == 0 && aligned(q, y, cache, rope_cache, extra_cache, extra_rope_cache)  "parts aligned to 16 bytes"
//: let      queries = pick(heads * pick(seqs > 0, rows / max(seqs, 1), 1) > 16, 64, 16)
//: let      blocks = pick(seqs > 0, rows * heads / queries + seqs, rows * ceil(heads, queries))
//: let      busy = pick(seqs > 0, max(blocks - seqs, seqs), blocks)
//: let      splits = max(1, min(sms / busy, 64, pick(seqs > 0, 64, (top + extra_top) / 64)))
//: scratch  (splits > 1) * rows * heads * splits * 4 * 516
//: launch   mma_{op}_{queries}  grid(blocks, splits)  block(256)  shared(1152 * (queries + 64) + 10240 + 132 * queries)
//: launch   mma_merge_{op}      grid(rows * heads)     block(128)  when(splits > 1)
#include "latent_shares.cuh"

using T = bfloat16;
constexpr int WARPS = 8, KEYS = 32, WIDEST = 576;
constexpr int PITCH = KEYS + 8;  // of the scores, which spreads them over the banks

// A warp's copies of four keys of each tile. Those from `end` on become zeros.
template <class Args>
struct LatentStream {
  static constexpr int EACH = KEYS / WARPS, ROUNDS = ceil_div(WIDEST / 8, 32);
  const RowKeys<Args> &keys;
  int first, end, chunks;
  int my_slot = find_slot();  // always one copy ahead
  uint2 codes[EACH][ROUNDS];
  float scales[EACH][ROUNDS];

  DEVICE int find_slot() const { return keys.slot(min(first + lane() % EACH, end - 1)); }
  DEVICE int narrow_chunks() const {
    const Tensor &cache = keys.latent(0).cache;
    return is_float8(cache.type) ? cache.shape[3] / 8 : 0;
  }

  // Elements of 16 bits go straight to the tile, and those of 8 bits to registers.
  DEVICE void start(Tile<T, WIDEST> tile) {
    const Latent &mine = keys.latent(min(first + lane() % EACH, end - 1));
    const int narrow = narrow_chunks(), own = mine.cache.shape[3] / 8, tiles = mine.scales.shape[3];
    const int64_t cache = latent_at(mine.cache, my_slot),
                  rope = mine.rope.data ? latent_at(mine.rope, my_slot) : 0;
    UNROLL for (int k = 0; k < EACH; k++) {
      const Latent &l = keys.latent(min(first + k, end - 1));
      const int slot = __shfl_sync(ALL_LANES, my_slot, k);
      const int64_t at = __shfl_sync(ALL_LANES, cache, k), rope_at = __shfl_sync(ALL_LANES, rope, k);
      const bool valid = first + k < end;
      UNROLL for (int i = 0; i < ROUNDS; i++) {
        const int c = 32 * i + lane();
        codes[k][i] = {}, scales[k][i] = 0;
        if (c >= narrow && c < chunks)
          ptx::cp_async(tile.chunk(EACH * warp() + k, c),
                        c < own ? data<T>(l.cache) + at + 8 * c : data<T>(l.rope) + rope_at + 8 * (c - own),
                        valid);
        else if (c < narrow && valid)
          codes[k][i] = reinterpret_cast<const uint2 *>(data<uint8_t>(l.cache) + at)[c],
          scales[k][i] = l.scale(slot, c * tiles / own);
      }
    }
    ptx::cp_async_commit();
    first += KEYS;
    my_slot = find_slot();
  }

  DEVICE void land(Tile<T, WIDEST> tile) const {
    const int narrow = narrow_chunks(), type = keys.latent(0).cache.type;
    UNROLL for (int j = 0; j < EACH * ROUNDS; j++) {
      const int k = j / ROUNDS, i = j % ROUNDS;
      auto pair = [&](uint32_t bits) {
        const float2 values = unpack_float8(type, bits);
        return pack<T>(values.x * scales[k][i], values.y * scales[k][i]);
      };
      if (const auto [low, high] = codes[k][i]; 32 * i + lane() < narrow)
        *reinterpret_cast<uint4 *>(tile.chunk(EACH * warp() + k, 32 * i + lane())) =
            make_uint4(pair(low), pair(low >> 16), pair(high), pair(high >> 16));
    }
    ptx::cp_async_wait<0>();
  }
};

// The scores of a tile, [parts][QUERIES][PITCH]. With few queries, the warps also share out the depth.
template <int M>
DEVICE void score_squares(float *scores, Tile<T, WIDEST> q, Tile<T, WIDEST> keys, int dim) {
  constexpr int PARTS = WARPS / 2 / M;
  const int row = warp() / 2 % M * 16, key = warp() % 2 * 16, part = warp() / 2 / M;
  float sums[2][4] = {};
#pragma unroll 4
  for (int d = 16 * part; d < dim; d += 16 * PARTS) {
    uint32_t left[4], right[4];
    q.load_a(left, row, d), keys.load_b(right, key, d);
    UNROLL for (int n = 0; n < 2; n++) ptx::mma<T>(sums[n], left, right[2 * n], right[2 * n + 1]);
  }
  UNROLL for (int i = 0; i < 4;
              i++) {  // a pair as a word, since nvcc stores one float2 in halves, which conflict
    float *to = scores + (part * 16 * M + row + sum_row(i % 2)) * PITCH + key + i / 2 * 8 + sum_col();
    const float *pair = sums[i / 2] + i % 2 * 2;
    *reinterpret_cast<uint64_t *>(to) = uint64_t{__float_as_uint(pair[1])} << 32 | __float_as_uint(pair[0]);
  }
}

// The running softmax of one query, which LANES neighbouring lanes share.
template <int M>
struct SharedSoftmax {
  static constexpr int LANES = 16 / M, PAIRS = KEYS / 2 / LANES, PARTS = WARPS / 2 / M;
  float top = -1e30f, total = 0;

  // Two queries of a warp lie four apart, and so in different banks.
  DEVICE static int query() {
    return M == 1 ? warp() / 4 * 8 + warp() % 4 + lane() / 16 * 4 : threadIdx.x / LANES;
  }

  // Turns the scores of the first `visible` keys into weights, and returns what fades the sums so far.
  DEVICE float weigh(Tile<T, 64> weights, const float *scores, int visible, float scale) {
    float2 mine[PAIRS] = {};
    float largest = -INFINITY, sum = 0;
    auto key = [](int i) { return 2 * (i * LANES + lane() % LANES); };
    UNROLL for (int i = 0; i < PAIRS; i++) {
      UNROLL for (int part = 0; part < PARTS; part++) {
        const float2 more =
            *reinterpret_cast<const float2 *>(scores + (part * 16 * M + query()) * PITCH + key(i));
        mine[i].x += more.x, mine[i].y += more.y;
      }
      mine[i].x = key(i) < visible ? mine[i].x * scale : -INFINITY;
      mine[i].y = key(i) + 1 < visible ? mine[i].y * scale : -INFINITY;
      largest = fmaxf(largest, fmaxf(mine[i].x, mine[i].y));
    }
    const float new_top = fmaxf(top, warp_max<LANES>(largest)), fade = ptx::exp2(top - new_top);
    UNROLL for (int i = 0; i < PAIRS; i++) {
      const float x = ptx::exp2(mine[i].x - new_top), y = ptx::exp2(mine[i].y - new_top);
      *reinterpret_cast<uint32_t *>(weights.chunk(query(), key(i) / 8) + key(i) % 8) = pack<T>(x, y);
      sum += x + y;
    }
    top = new_top, total = total * fade + sum;
    return fade;
  }
};

template <int M>
DEVICE void add_values(float (&out)[M][8][4], const float *fades, Tile<T, 64> weights,
                       Tile<T, WIDEST> values) {
  UNROLL for (int i = 0; i < 2 * M; i++) {
    const float fade = fades[16 * (i / 2) + sum_row(i % 2)];
    UNROLL for (int j = 0; j < 16; j++) out[i / 2][j / 2][i % 2 * 2 + j % 2] *= fade;
  }
  UNROLL for (int key = 0; key < KEYS; key += 16) {
    uint32_t left[M][4], right[4];
    UNROLL for (int m = 0; m < M; m++) weights.load_a(left[m], 16 * m, key);
    UNROLL for (int n = 0; n < 8; n += 2) {
      values.load_b_transposed(right, key, 64 * warp() + 8 * n);
      UNROLL for (int i = 0; i < 2 * M; i++)
          ptx::mma<T>(out[i / 2][n + i % 2], left[i / 2], right[i % 2 * 2], right[i % 2 * 2 + 1]);
    }
  }
}

template <int M, class Args>
DEVICE void attend(const Params<Args> &p) {
  constexpr int QUERIES = 16 * M;
  const Args &a = p.args;
  const int dim = a.q.shape[2];
  await_inputs();
  const int2 own = queries_of(a, QUERIES, blockIdx.x, gridDim.x);
  if (own.y < own.x) return;
  const LatentShare<Args> share{p, own.x, own.y, KEYS};
  const int from = share.from, to = share.to;
  if (from >= to) return;

  const Tile<T, WIDEST> q{shared<T>()};
  auto stage = [&](int key) { return q.from(QUERIES + (key - from) / KEYS % 2 * KEYS); };
  const Tile<T, 64> weights{q.from(QUERIES + 2 * KEYS).base};
  float *scores = reinterpret_cast<float *>(weights.from(QUERIES).base), *fades = scores + 64 * PITCH;
  ROLLED for (int i = warp(); i < QUERIES; i += WARPS) {
    const T *head = data<T>(a.q) + share.offset(a.q, i);
    ROLLED for (int c = lane(); c < dim / 8; c += 32) ptx::cp_async(q.chunk(i, c), head + 8 * c, true);
  }
  LatentStream<Args> stream{share.keys, from + KEYS / WARPS * warp(), to, dim / 8};
  SharedSoftmax<M> softmax;
  const int mine = softmax.query(), visible = share.end(mine);
  float out[M][8][4] = {};
  for (int key = from - KEYS; key < to; key += KEYS) {  // the first turn only fetches
    if (key + KEYS < to) stream.start(stage(key + KEYS));
    if (key >= from) {
      score_squares<M>(scores, q, stage(key), dim);
      __syncthreads();
      const float fade = softmax.weigh(weights, scores, visible - key, float(a.scale) * 1.44269504f);
      if (lane() % softmax.LANES == 0) fades[mine] = fade;
      __syncthreads();
      add_values(out, fades, weights, stage(key));
    }
    if (key + KEYS < to) stream.land(stage(key + KEYS));
    __syncthreads();  // the next tile has landed, and all are done with this one
  }

  const float total = warp_sum<softmax.LANES>(softmax.total);
  if (lane() % softmax.LANES == 0) {
    fades[mine] = __fdividef(1, total + sink_weight(share.sink(mine), softmax.top));
    if (!share.is_whole() && share.has(mine)) share.store_weight(mine, softmax.top, total);
  }
  __syncthreads();
  UNROLL for (int i = 0; i < 2 * M; i++) {
    const int row = 16 * (i / 2) + sum_row(i % 2), col = 64 * warp() + sum_col();
    if (!share.has(row)) continue;
    T *y = data<T>(a.y) + share.offset(a.y, row) + col;
    const float scale = fades[row];
    UNROLL for (int n = 0; n < 8; n++) {
      const float2 v = make_float2(out[i / 2][n][i % 2 * 2], out[i / 2][n][i % 2 * 2 + 1]);
      if (!share.is_whole())
        reinterpret_cast<float2 *>(share.partial(row).out)[col / 2 + 4 * n] = v;
      else
        reinterpret_cast<uint32_t *>(y)[4 * n] = pack<T>(v.x * scale, v.y * scale);
    }
  }
}

#define MMA_LATENT(op, Args)                                        \
  KERNEL(mma_##op##_16, 32 * WARPS, Params<Args>) { attend<1>(p); } \
  KERNEL(mma_##op##_64, 32 * WARPS, Params<Args>) { attend<4>(p); } \
  KERNEL(mma_merge_##op, LATENT_VALUES / 4, Params<Args>) { merge_latent_shares(p); }
MMA_LATENT(attn_latent, AttnLatentArgs)
MMA_LATENT(attn_sparse, AttnSparseArgs)
