// flash3: causal prefill attention over paged keys and values on Hopper, as in FlashAttention-3.
//
//   q, y              [rows, heads, dim]                  16 bits
//   k_cache, v_cache  [pages, page_size, kv_heads, dim]   the same type, or 8 bits
//
// Mapping:   one block stays on each multiprocessor, and takes one QueryTile
//            after another from a counter. Its first warpgroup copies keys and
//            values into a ring, a row at a time, and runs ahead into the next
//            tile. The others have 64 queries each, and take turns at the tensor
//            cores. In a turn one starts the scores of these keys and the values
//            of the last, so its softmax runs beside both its own and others' products.
//            The first warpgroup widens an 8-bit tile in place while it copies the next.
// Bound:     multiply-adds.
// Numerics:  float32 sums and softmax; the weights are rounded for their product with the values.
// Limits:    sm_90a; dim 64, 128 or 256.
// Reference: kernels/attention.go
//
//: ops      attn_prefill
//: takes    sinks
//: rank     40
//: needs    arch == 90                                        "compute capability 9.0"
//: needs    dim == 64 || dim == 128 || dim == 256             "a head size of 64, 128 or 256"
//: needs    bits(q) == 16 && same(q, y) && same(k_cache, v_cache)  "16-bit queries, and keys and values of one type"
//: needs    same(q, k_cache) || bits(k_cache) == 8            "a cache of the queries' type, or of 8 bits"
//: needs    aligned(q, y, k_cache, v_cache)                   "heads aligned to 16 bytes"
//: needs    scale > 0                                         "a positive scale"
//: let      consumers = pick(dim == 64, 3, 2)
//: let      keys = pick(dim == 256, 64, 128)
//: let      jobs = pick(dim == 256, 1, 2)
//: let      items = kv_heads * (rows * heads / kv_heads / (64 * consumers) + seqs)
//: counters 1
//: launch   flash3_{type(q)}_{dim}  grid(min(items, sms))  block(128 * (1 + consumers))  shared(2 * dim * (jobs * 64 * consumers + 5 * keys) + 2048)
#include "copy_ring.cuh"
#include "query_tiles.cuh"
#include "warpgroup_attention.cuh"

#if HOPPER

constexpr int STAGES = 5;

// A block's shared memory, which has room for the queries of JOBS tiles.
template <class T, int DIM, int CONSUMERS, int KEYS, int JOBS>
struct Block {
  static constexpr int QUERIES = 64 * CONSUMERS;
  using Queries = Panels<T, 64, DIM>;
  using Keys = Panels<T, KEYS, DIM>;

  struct Job {
    QueryTile<QUERIES> tile;
    int window;
    int start, steps;          // the first key, and how many tiles of keys there are; none ends the block
    int clear_from, clear_to;  // every query sees the keys from one to the other
  };

  Queries q[JOBS][CONSUMERS];
  Keys kv[STAGES];  // in the order of use: K0, K1, V0, K2, V1, …
  Job jobs[JOBS];   // each is handed over with its queries
  CopyRing<JOBS> q_ring;
  CopyRing<STAGES> kv_ring;
  ptx::Mbarrier turns[CONSUMERS];
  int tickets[2];

  DEVICE void init() {
    q_ring.init(CONSUMERS), kv_ring.init(CONSUMERS);
    UNROLL for (int i = 0; i < CONSUMERS; i++) turns[i].init(4);
  }

  template <class Stored>
  DEVICE void produce(const Params<AttnArgs> &p) {
    const int items = QueryTile<QUERIES>::items(p.args);
    RingCursor<JOBS> queries{q_ring};
    RingCursor<STAGES> stages{kv_ring};
    for (int item = blockIdx.x, round = 0; item < items; round ^= 1) {
      const QueryTile<QUERIES> tile(p.args, item);
      if (tile.is_empty())
        await_inputs();
      else
        load<Stored>(p.args, tile, queries, stages);
      // One ticket is drawn after each item, so the counter wraps to zero with the last.
      if (threadIdx.x == 0) tickets[round] = gridDim.x + atomicInc(p.counters, items - 1);
      ptx::sync_some(1, 128);
      item = tickets[round];
    }
    const int j = queries.await_empty();
    if (threadIdx.x == 0) jobs[j].steps = 0;
    queries.publish(j);
    ptx::cp_async_wait<0>();
  }

  template <class Stored>
  DEVICE void load(const AttnArgs &a, const QueryTile<QUERIES> &tile, RingCursor<JOBS> &queries,
                   RingCursor<STAGES> &stages) {
    const Sequence seq(a, tile.s);
    const int lowest = tile.position(a, 0), highest = tile.position(a, QUERIES - 1);
    const int start = seq.first_seen(lowest), steps = unsigned(highest - start) / KEYS + 1;
    // Rows past the last key repeat it: a weight of zero would not remove a stale NaN.
    auto find_slot = [&](int key) { return seq.slot(min(key + Keys::my_row(), highest)); };
    constexpr bool WIDENS = sizeof(Stored) == 1;
    auto fill = [&](const Tensor &cache, int slot, bool is_first = false) {
      const int i = stages.await_empty();
      kv[i].load(data<Stored>(cache) + slot_at(cache, 0, tile.kv_head), sizeof(Stored) * cache.stride[1],
                 slot);
      if (!WIDENS) stages.publish(i);
      ptx::cp_async_commit();
      if (WIDENS && !is_first) ptx::cp_async_wait<1>(), widen_before(i, cache.type);
    };
    int slot = find_slot(start), next_slot = find_slot(start + KEYS);
    await_inputs();
    fill(a.k_cache, slot, true);

    const int j = queries.await_empty();
    if (threadIdx.x == 0) jobs[j] = Job{tile, seq.window, start, steps, seq.first_seen(highest), lowest};
    ROLLED for (int i = 0; i < CONSUMERS; i++) {
      q[j][i].load(data<T>(a.q), 16, tile.offset(a, a.q, 64 * i + Queries::my_row()) / 8);
    }
    queries.publish(j);

    ROLLED for (int key = start + KEYS; key <= highest; key += KEYS) {
      const int later_slot = find_slot(key + KEYS);  // a step ahead, so that no copy waits for the page table
      fill(a.k_cache, next_slot);
      fill(a.v_cache, slot);
      slot = next_slot, next_slot = later_slot;
    }
    fill(a.v_cache, slot);
    if (WIDENS) ptx::cp_async_wait<0>(), widen_before(stages.next, a.v_cache.type);
  }

  // Widens the buffer before `next`, whose copies have landed, and hands it over.
  DEVICE void widen_before(int next, int type) {
    const int i = (next == 0 ? STAGES : next) - 1;
    type == E4M3 ? kv[i].template widen<E4M3>() : kv[i].template widen<E5M2>();
    ptx::fence_async_proxy();
    kv_ring.full[i].arrive();
  }

  DEVICE void consume(const AttnArgs &a, int me) {
    const float scale = float(a.scale) * 1.44269504f;
    RingCursor<JOBS> queries{q_ring};
    RingCursor<STAGES> stages{kv_ring};
    int turn = me == 0;  // the parity to wait for; the first turn is free
    await_inputs();

    while (true) {
      const int j = uniform(queries.await_full());
      const Job &job = jobs[j];
      const int steps = uniform(job.steps);
      if (steps == 0) return;

      WarpgroupSoftmax<T, DIM, KEYS> softmax;
      auto query = [&](int half) { return 64 * me + softmax.row(half); };
      // Waits for the scores of buffer k. After the first step, a product with values goes on behind them.
      auto weigh = [&](int step, int k, bool is_first) {
        const int key = job.start + step * KEYS;
        const bool is_edge = (key < job.clear_from) | (key + KEYS - 1 > job.clear_to);
        is_first ? ptx::wgmma_wait<0>() : ptx::wgmma_wait<1>();
        ptx::pin(softmax.scores);
        stages.release(k);
        if (is_edge)
          softmax.mask(job.tile.position(a, query(0)) - key, job.tile.position(a, query(1)) - key,
                       job.window);
        softmax.weigh(scale);
      };

      int next = stages.await_full();
      ptx::fence_async_proxy();
      softmax.start_scores(q[j][me], kv[next]);
      weigh(0, next, true);
      softmax.round_weights();
      next = stages.await_full();

      ROLLED for (int step = 1; step < steps; step++) {
        const int k = next, v = stages.await_full();
        ptx::fence_async_proxy();
        turns[me].wait(turn), turn ^= 1;
        softmax.start_scores(q[j][me], kv[k]);
        softmax.start_values(kv[v]);
        if (lane() == 0) turns[me + 1 == CONSUMERS ? 0 : me + 1].arrive();
        weigh(step, k, false);
        next = stages.await_full();  // its branch keeps ptxas from moving the next wait ahead of the softmax
        softmax.await_values();
        stages.release(v);
        softmax.round_weights();
        softmax.fade_out();
      }

      const QueryTile<QUERIES> tile = job.tile;
      __syncwarp();  // all lanes are done with the job
      queries.release(j);
      ptx::fence_async_proxy();
      softmax.start_values(kv[next]);
      softmax.await_values();
      stages.release(next);
      UNROLL for (int half = 0; half < 2; half++) {
        softmax.store(half, data<T>(a.y) + tile.offset(a, a.y, query(half)), tile.has(query(half)),
                      sink_of(a.sinks, tile.head(a, query(half))));
        __syncwarp();  // or ptxas takes the lanes to have parted, and keeps descriptors in their registers
      }
    }
  }
};

template <class T, int DIM, int CONSUMERS, int KEYS, int JOBS>
DEVICE void flash3(const Params<AttnArgs> &p) {
  auto &block = *ptx::aligned_shared<Block<T, DIM, CONSUMERS, KEYS, JOBS>>();
  static_assert(sizeof block <= 2 * DIM * (JOBS * 64 * CONSUMERS + STAGES * KEYS) + 1024);
  if (threadIdx.x == 0) block.init();
  __syncthreads();
  const int warpgroup = uniform(threadIdx.x / 128);
  if (warpgroup == 0) {
    ptx::lower_registers<CONSUMERS == 2 ? 40 : 32>();
    is_float8(p.args.k_cache.type) ? block.template produce<uint8_t>(p) : block.template produce<T>(p);
  } else {
    ptx::raise_registers<CONSUMERS == 2 ? 232 : 160>();
    block.consume(p.args, warpgroup - 1);
  }
}

#define FLASH3(T, DIM, CONSUMERS, KEYS, JOBS)                            \
  extern "C" __global__ void __launch_bounds__(128 * (1 + CONSUMERS), 1) \
      flash3_##T##_##DIM(const __grid_constant__ Params<AttnArgs> p) {   \
    flash3<T, DIM, CONSUMERS, KEYS, JOBS>(p);                            \
  }
FOR_16_BIT_TYPES(FLASH3, 64, 3, 128, 2)
FOR_16_BIT_TYPES(FLASH3, 128, 2, 128, 2)
FOR_16_BIT_TYPES(FLASH3, 256, 2, 64, 1)
#endif
