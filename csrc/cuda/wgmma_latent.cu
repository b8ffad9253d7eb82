// wgmma: attention over a latent cache, dense or sparse, on Hopper, as in FlashMLA.
//
//   q      [rows, heads, 512 or 576]        bfloat16
//   y      [rows, heads, 512]
//   cache  [pages, page_size, 1, latent]    bfloat16, or e4m3 with scales and a rope_cache of 64
//
// Mapping:   a block takes 64 queries that have the same keys, and a share of those. Its
//            first warpgroup fetches tiles of 64 keys through its registers, where it widens
//            them. The second makes the weights and sums half of the values' columns, and
//            the third sums the other half. From 65 queries on, two blocks form a cluster:
//            each fetches half of a tile, and stores it for both. With few blocks the keys
//            are split, and a second kernel merges the shares.
// Bound:     multiply-adds, from about 64 queries. Each 128 queries read the keys again.
// Numerics:  float32 sums and softmax; scaled keys and the weights are rounded to bfloat16.
// Limits:    sm_90a, with all of its shared memory.
// Reference: kernels/latent.go, kernels/sparse.go
//
//: name     wgmma
//: ops      attn_latent attn_sparse
//: rank     40
//: let      queries = heads * pick(seqs > 0, rows / max(seqs, 1), 1)
//: needs    arch == 90                                                   "compute capability 9.0"
//: needs    queries > 16                                                 "over 16 queries with the same keys"
//: needs    v_dim == 512 && (dim == 576 || dim == 512 && seqs == 0)      "values of 512, and keys of 576 or, if sparse, 512"
//: needs    is(q, bfloat16) && same(q, y, rope_cache)                    "bfloat16 queries"
//: let      packed = is(cache, float8_e4m3fn) && rope_dim == 64 && tiles > 0 && latent % (64 * max(tiles, 1)) == 0 && (is(scales, float32) || is(scales, float8_e8m0fnu))
//: needs    same(q, cache) && !has(scales) && !has(rope_cache) || packed  "a cache of that type, or one packed as FlashMLA's"
//: needs    aligned(q, y, cache, rope_cache, extra_cache, extra_rope_cache)  "parts aligned to 16 bytes"
//: needs    scale > 0                                                        "a positive scale"
//: let      sharers = pick(queries > 64, 2, 1)
//: let      clusters = pick(seqs > 0, rows * heads / (64 * sharers) + seqs, rows * ceil(heads, 64 * sharers))
//: let      busy = sharers * pick(seqs > 0, max(clusters - seqs, seqs), clusters)
//: let      splits = max(1, min(sms / busy, 64, pick(seqs > 0, 64, (top + extra_top) / 128)))
//: scratch  (splits > 1) * rows * heads * splits * 4 * 516
//: launch   wgmma_{op}_{dim}  grid(sharers * clusters, splits)  block(384)  shared(384 * dim + 11264)  cluster(sharers)
//: launch   wgmma_merge_{op}  grid(rows * heads)  block(128)  when(splits > 1)
#include "copy_ring.cuh"
#include "latent_shares.cuh"
#include "warpgroup_attention.cuh"

#if HOPPER

using T = bfloat16;
constexpr int KEYS = 64, ROUND = KEYS / 2, STAGES = 2, HALF = LATENT_VALUES / 2;

// What eight lanes hold of one key: each has 8 elements of every panel, as the cache stores them.
// A key that is not `wanted` is zeros: a weight of zero would not remove a stale NaN.
template <int PANELS>
struct WideKey {
  uint4 parts[PANELS];

  DEVICE void fetch(const Latent &l, int slot, bool wanted) {
    const uint4 *from =
        reinterpret_cast<const uint4 *>(data<T>(l.cache) + latent_at(l.cache, slot)) + lane() % 8;
    UNROLL for (int i = 0; i < PANELS; i++) parts[i] = wanted ? from[8 * i] : uint4{};
  }
  DEVICE void widen(const Latent &) {}
};

// The same for a cache of e4m3, whose last panel is the rope's.
template <int PANELS>
struct PackedKey {
  uint4 parts[PANELS];
  uint2 codes[PANELS - 1];
  uint32_t scale;  // the bits of that of the panel with this lane's number

  DEVICE void fetch(const Latent &l, unsigned slot, bool wanted) {
    const unsigned rows = l.cache.shape[1], page = slot / rows, row = slot % rows, mine = lane() % 8;
    auto at = [&](const Tensor &t) { return page * t.stride[0] + row * t.stride[1]; };
    const uint2 *from = reinterpret_cast<const uint2 *>(data<uint8_t>(l.cache) + at(l.cache)) + mine;
    const int64_t tile = at(l.scales) + min(mine, PANELS - 2) * unsigned(l.scales.shape[3]) / (PANELS - 1);
    UNROLL for (int i = 0; i < PANELS - 1; i++) codes[i] = wanted ? from[8 * i] : uint2{};
    parts[PANELS - 1] =
        wanted ? reinterpret_cast<const uint4 *>(data<T>(l.rope) + at(l.rope))[mine] : uint4{};
    scale = !wanted                 ? 0
            : l.scales.type == E8M0 ? data<uint8_t>(l.scales)[tile]
                                    : data<uint32_t>(l.scales)[tile];
  }

  DEVICE void widen(const Latent &l) {
    const float own = l.scales.type == E8M0 ? e8m0_value(scale) : __uint_as_float(scale);
    UNROLL for (int i = 0; i < PANELS - 1; i++) {
      const float factor = __shfl_sync(ALL_LANES, own, i, 8);
      auto pair = [&](uint32_t bits) {
        const float2 values = unpack_float8(E4M3, bits);
        return pack<T>(values.x * factor, values.y * factor);
      };
      parts[i] =
          make_uint4(pair(codes[i].x), pair(codes[i].x >> 16), pair(codes[i].y), pair(codes[i].y >> 16));
    }
  }
};

using Sums = WarpgroupSoftmax<T, HALF, KEYS>;

// A block's shared memory.
template <int DIM>
struct Block {
  using Queries = Panels<T, 64, DIM>;
  Queries q;
  Panels<T, KEYS, DIM> keys[STAGES];
  // The mail from each thread of the second warpgroup to its like in the third, which has the same rows.
  uint4 weights[KEYS / 16][128];
  float2 fades[128];
  CopyRing<STAGES> key_ring;
  CopyRing<1> mail_ring;

  // A round takes half of a tile. It is fetched and widened before its stage is free, and its slots a round
  // before that.
  template <class Key, class Args>
  DEVICE void produce(const LatentShare<Args> &share, int sharers, int rank) {
    const int pace = sharers * ROUND, mine = threadIdx.x / 8;
    Key fetched[2];
    int slots[2];
    auto known = [&](int key) { return min(key + mine, share.to - 1); };
    auto find = [&](int first) {
      UNROLL for (int i = 0; i < 2; i++) slots[i] = share.keys.slot(known(first + 16 * i));
    };
    RingCursor<STAGES> stages{key_ring};
    find(share.from + rank * ROUND);
    ROLLED for (int first = share.from + rank * ROUND, stage = 0; (first & -KEYS) < share.to; first += pace) {
      UNROLL for (int i = 0; i < 2; i++) fetched[i].fetch(share.keys.latent(known(first + 16 * i)), slots[i],
                                                          first + 16 * i + mine < share.to);
      UNROLL for (int i = 0; i < 2; i++) fetched[i].widen(share.keys.latent(0));
      find(first + pace);
      const int round = first / ROUND % 2;
      if (round == rank) stage = stages.await_empty();
      ptx::Mbarrier &full = key_ring.full[stage];
      auto place = [&](int i) { return keys[stage].my_chunk(i / 2 * KEYS / 16 + 2 * round + i % 2); };
      if (sharers > 1) {
        UNROLL for (int i = 0; i < 2 * DIM / 64; i++)
            ptx::send_to(1 - rank, place(i), fetched[i % 2].parts[i / 2], full);
      }
      UNROLL for (int i = 0; i < 2 * DIM / 64; i++) * place(i) = fetched[i % 2].parts[i / 2];
      if (sharers == 1 && round == 0) continue;
      ptx::fence_async_proxy();
      sharers > 1 && threadIdx.x == 0 ? full.arrive_and_expect(sizeof keys[0] / 2) : full.arrive();
    }
  }

  template <bool WEIGHS, class Args>
  DEVICE void consume(const LatentShare<Args> &share, int sharers) {
    const Args &a = share.p.args;
    if (WEIGHS) {
      q.load(data<T>(a.q), 16, share.offset(a.q, Queries::my_row()) / 8);
      ptx::cp_async_commit(), ptx::cp_async_wait<0>(), ptx::fence_async_proxy();
      ptx::sync_some(1, 128);
    }
    Sums softmax;
    RingCursor<STAGES> stages{key_ring};
    RingCursor<1> mail{mail_ring};
    const int ends[2] = {share.end(softmax.row(0)), share.end(softmax.row(1))},
              least_end = uniform(share.end(0));
    ROLLED for (int key = uniform(share.from), to = uniform(share.to); key < to; key += KEYS) {
      key_ring.full[stages.next].wait_for_cluster(stages.lap);
      const int stage = stages.advance();
      ptx::fence_async_proxy();
      if (WEIGHS) {
        softmax.start_scores(q, keys[stage]);
        ptx::wgmma_wait<0>(), ptx::pin(softmax.scores);
        if (key + KEYS > least_end) softmax.mask(ends[0] - 1 - key, ends[1] - 1 - key, INT_MAX);
        softmax.weigh(float(a.scale) * 1.44269504f);
        softmax.round_weights();
      }
      pass<WEIGHS>(mail, softmax.fade, softmax.weights);
      softmax.fade_out();
      softmax.start_values(reinterpret_cast<const Panels<T, KEYS, HALF> *>(keys + stage)[!WEIGHS]);
      softmax.await_values();
      if (sharers == 1) stages.release(stage);
      if (sharers > 1 && lane() < 2) key_ring.empty[stage].arrive_in(lane());
    }
    pass<WEIGHS>(mail, softmax.top), pass<WEIGHS>(mail, softmax.total);
    UNROLL for (int half = 0; half < 2; half++) store(share, softmax, half, !WEIGHS * HALF);
    if (sharers > 1) ptx::sync_cluster();  // the other block is done with this one's barriers
  }

  // Hands over a number for each of a thread's two rows, and any weights.
  template <bool SENDS>
  DEVICE void pass(RingCursor<1> &mail, float (&numbers)[2], uint32_t (*words)[4] = nullptr) {
    const int me = threadIdx.x % 128;
    if (SENDS) {
      mail.await_empty();
      fades[me] = make_float2(numbers[0], numbers[1]);
      UNROLL for (int i = 0; words && i < KEYS / 16; i++) weights[i][me] =
          make_uint4(words[i][0], words[i][1], words[i][2], words[i][3]);
      mail_ring.full[0].arrive();
    } else {
      mail.await_full();
      const float2 two = fades[me];
      numbers[0] = two.x, numbers[1] = two.y;
      UNROLL for (int i = 0; words && i < KEYS / 16; i++) {
        const uint4 four = weights[i][me];
        words[i][0] = four.x, words[i][1] = four.y, words[i][2] = four.z, words[i][3] = four.w;
      }
      __syncwarp();
      mail.release(0);
    }
  }

  template <class Args>
  DEVICE static void store(const LatentShare<Args> &share, const Sums &softmax, int half, int column) {
    const Tensor &y = share.p.args.y;
    const int row = softmax.row(half);
    if (share.is_whole()) {
      softmax.store(half, data<T>(y) + share.offset(y, row) + column, share.has(row), share.sink(row));
    } else if (const float total = warp_sum<4>(softmax.total[half]); share.has(row)) {
      if (column + lane() % 4 == 0) share.store_weight(row, softmax.top[half], total);
      float2 *to = reinterpret_cast<float2 *>(share.partial(row).out) + (column + sum_col()) / 2;
      UNROLL for (int i = 0; i < HALF / 8; i++) to[4 * i] =
          make_float2(softmax.out[4 * i + 2 * half], softmax.out[4 * i + 2 * half + 1]);
    }
    __syncwarp();
  }
};

template <int DIM, class Args>
DEVICE void attend(const Params<Args> &p) {
  auto &block = *ptx::aligned_shared<Block<DIM>>();
  static_assert(sizeof block + 1024 <= 384 * DIM + 11264);
  const int sharers = ptx::blocks_in_cluster(), rank = blockIdx.x & sharers - 1;
  if (threadIdx.x == 0) block.key_ring.init(2 * sharers), block.mail_ring.init(1), ptx::fence_barriers();
  sharers > 1 ? ptx::sync_cluster() : __syncthreads();
  await_inputs();
  const int2 tile = queries_of(p.args, 64 * sharers, blockIdx.x / sharers, gridDim.x / sharers);
  if (tile.y < tile.x) return;
  const LatentShare<Args> share{p, tile.x + 64 * rank, tile.y, KEYS};
  if (share.from >= share.to) return;  // as does the other block
  const int warpgroup = uniform(threadIdx.x / 128);
  if (warpgroup == 0) {
    ptx::lower_registers<128>();
    p.args.scales.data ? block.template produce<PackedKey<DIM / 64>>(share, sharers, rank)
                       : block.template produce<WideKey<DIM / 64>>(share, sharers, rank);
  } else if (warpgroup == 1) {
    ptx::raise_registers<200>();
    block.template consume<true>(share, sharers);
  } else {
    ptx::raise_registers<176>();
    block.template consume<false>(share, sharers);
  }
}

#define WGMMA_LATENT(op, Args, DIM)                                \
  extern "C" __global__ void __launch_bounds__(384, 1)             \
      wgmma_##op##_##DIM(const __grid_constant__ Params<Args> p) { \
    attend<DIM>(p);                                                \
  }
WGMMA_LATENT(attn_latent, AttnLatentArgs, 576)
WGMMA_LATENT(attn_sparse, AttnSparseArgs, 576)
WGMMA_LATENT(attn_sparse, AttnSparseArgs, 512)

#define WGMMA_MERGE(op, Args) \
  KERNEL(wgmma_merge_##op, LATENT_VALUES / 4, Params<Args>) { merge_latent_shares(p); }
WGMMA_MERGE(attn_latent, AttnLatentArgs)
WGMMA_MERGE(attn_sparse, AttnSparseArgs)
#endif
