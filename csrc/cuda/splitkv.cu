// splitkv: one row per sequence, or a few drafts, over paged keys and values.
//
//   q, y              [rows, heads, dim]                  16 bits
//   k_cache, v_cache  [pages, page_size, kv_heads, dim]   the same type, or 8 bits
//
// Mapping:   the sequences' contexts are laid end to end, in units of 128 keys,
//            and dealt out in equal shares to a fixed number of teams. So one
//            grid suits any lengths. A team has a block for each KV head, which
//            holds the head's queries, of all drafts, in one or two tensor-core
//            tiles; with more than that, several blocks read the same keys. Its
//            warps stream tiles of 16 keys by turns, each through its own stages.
//            Where teams share a sequence, the last block to end merges the slices.
// Bound:     memory.
// Numerics:  float32 sums and softmax, merged in an order that the batch's lengths fix.
// Limits:    dim 64, 128 or 256.
// Reference: kernels/attention.go
//
//: ops      attn_decode attn_verify
//: takes    sinks
//: rank     30
//: needs    dim == 64 || dim == 128 || dim == 256             "a head size of 64, 128 or 256"
//: needs    bits(q) == 16 && same(q, y) && same(k_cache, v_cache)  "16-bit queries, and keys and values of one type"
//: needs    same(q, k_cache) || bits(k_cache) == 8            "a cache of the queries' type, or of 8 bits"
//: needs    aligned(q, y, k_cache, v_cache)                   "heads aligned to 16 bytes"
//: needs    scale > 0                                         "a positive scale"
//: let      queries = rows / seqs * heads / kv_heads
//: let      tiles = pick(queries > 16 && dim < 256, 2, 1)
//: let      blocks = kv_heads * ceil(queries, 16 * tiles)
//: let      teams = max(1, min(2 * sms / blocks, 32 * seqs))
//: let      stages = 256 / dim
//: scratch  4 * 2 * teams * kv_heads * queries * (dim + 8)
//: counters teams * blocks
//: launch   splitkv_{type(q)}_{dim}_{tiles}  grid(blocks, teams)  block(128)  shared(2 * dim * 16 * (tiles + 4 * 2 * stages))
#include "attention.cuh"

constexpr int WARPS = 4, KEYS = 16, UNIT = 128;
constexpr int MOST_SHARES = 32;  // of one sequence, since a single block merges them

// The queries of this block, in any sequence. Those of a KV head are numbered by draft, and then by head.
struct Queries {
  unsigned drafts, group, kv_head, first, count;

  DEVICE Queries(const AttnArgs &a, unsigned most)
      : drafts(unsigned(a.q.shape[0]) / unsigned(a.lengths.shape[0])),
        group(unsigned(a.q.shape[1]) / unsigned(a.k_cache.shape[2])),
        kv_head(blockIdx.x % unsigned(a.k_cache.shape[2])),
        first(blockIdx.x / unsigned(a.k_cache.shape[2]) * most),
        count(min(most, drafts * group - first)) {}

  DEVICE int draft(unsigned i) const { return (first + i) / group; }
  DEVICE int head(unsigned i) const { return kv_head * group + (first + i) % group; }
  DEVICE int64_t at(const Tensor &t, int s, int i) const {
    return head_at(t, s * drafts + draft(i), head(i));
  }
  DEVICE int first_key(const Sequence &seq) const { return seq.first_seen(seq.length - drafts); }
  DEVICE int units(const Sequence &seq) const {
    return ceil_div<unsigned>(seq.length - first_key(seq), UNIT);
  }
};

// The units of this block's team. Each warp works them out for itself, from the lengths alone.
struct Share {
  int size, begin, end;   // every team has `size` units, until they run out
  int s = 0, origin = 0;  // the sequence in which `begin` lies, and its first unit

  DEVICE Share(const AttnArgs &a, const Queries &queries) {
    const int seqs = a.lengths.shape[0];
    auto units = [&](int i) { return i < seqs ? queries.units(Sequence(a, i)) : 0; };
    int total = 0, longest = 0;
    for (int i = lane(); i < seqs; i += 32) total += units(i), longest = max(longest, units(i));
    total = __reduce_add_sync(ALL_LANES, total);
    longest = -__reduce_min_sync(ALL_LANES, -longest);
    size = max(ceil_div<unsigned>(total, gridDim.y), ceil_div<unsigned>(longest, MOST_SHARES));
    begin = blockIdx.y * size, end = min(begin + size, total);
    // Passes the sequences that end by `begin`, up to 32 at a time.
    for (int passed = 32; passed == 32 && seqs > 1 && begin < end; s += passed) {
      const int mine = units(s + lane());
      const int through = sum_through(mine);
      const bool is_past = origin + through <= begin;
      passed = __popc(__ballot_sync(ALL_LANES, is_past));
      origin += __reduce_add_sync(ALL_LANES, is_past ? mine : 0);
    }
  }
};

// One query's result over some of the keys, before the division by its total weight.
template <int DIM>
struct Partial {
  float4 out[DIM / 4];
  float4 weight;  // x is the largest score, and y the total
  float4 gap;     // which puts four queries in different banks
};

// Leaves each warp's result for the keys from `from` to `to` in shared memory, as Partial[WARPS][16·M].
template <class T, int DIM, int STAGES, int M>
DEVICE void attend_slice(const AttnArgs &a, const Sequence &seq, const Queries &queries, int s, int from,
                         int to) {
  constexpr int CHUNKS = DIM / 8, TURN = WARPS * KEYS;
  const Tile<T, DIM> q{shared<T>()};
  auto stage = [&](int key) {
    return q.from(16 * M + (warp() * STAGES + (key - from) / TURN % STAGES) * 2 * KEYS);
  };
  const int first = from + warp() * KEYS;
  KeyStream<KEYS> keys{seq, int(queries.kv_head), first, TURN, to};
  auto fetch = [&](int key) {
    if (key < to) keys.fetch(a, stage(key), stage(key).from(KEYS));
    ptx::cp_async_commit();
  };
  await_inputs();
  for (int i = threadIdx.x; i < 16 * M * CHUNKS; i += 32 * WARPS)
    ptx::cp_async(q.chunk(i / CHUNKS, i % CHUNKS),
                  data<T>(a.q) + queries.at(a.q, s, min(i / CHUNKS, int(queries.count) - 1)) + i % CHUNKS * 8,
                  true);
  ptx::cp_async_commit();
  UNROLL for (int i = 0; i < STAGES; i++) fetch(first + i * TURN);
  ptx::cp_async_wait<STAGES>();
  __syncthreads();  // the queries have landed

  Softmax<T, DIM, M> softmax(a);
  const int past = seq.length - queries.drafts;
  int positions[2 * M];
  UNROLL for (int i = 0; i < 2 * M; i++) positions[i] =
      past + min(queries.draft(i / 2 * 16 + sum_row(i % 2)), int(queries.drafts) - 1);
  for (int key = first; key < to; key += TURN) {
    ptx::cp_async_wait<STAGES - 1>();
    keys.widen(a, stage(key), stage(key).from(KEYS));
    __syncwarp();
    const bool masked = key + KEYS > past + 1 || key < seq.first_seen(seq.length - 1);
    softmax.template attend<KEYS>(q, stage(key), stage(key).from(KEYS), masked, [&](int m, int half, int j) {
      return seq.sees(positions[2 * m + half], key + j);
    });
    __syncwarp();
    fetch(key + STAGES * TURN);
  }

  __syncthreads();  // all are done with the tiles
  UNROLL for (int i = 0; i < 2 * M; i++) {
    const int m = i / 2, half = i % 2, query = 16 * m + sum_row(half);
    Partial<DIM> &mine = shared<Partial<DIM>>()[warp() * 16 * M + query];
    float total = softmax.row_total(m, half);
    if (query >= queries.count) continue;
    if (sum_col() == 0) mine.weight = make_float4(softmax.top[m][half], total, 0, 0);
    UNROLL for (int d = 0; d < CHUNKS; d++) reinterpret_cast<float2 *>(mine.out)[(8 * d + sum_col()) / 2] =
        make_float2(softmax.out[m][d][2 * half], softmax.out[m][d][2 * half + 1]);
  }
  __syncthreads();
}

// Merges the warps' results for sequence s, and then those of the teams from `first` to `last` that share it.
template <class T, int DIM, int M>
DEVICE void merge(const Params<AttnArgs> &p, const Queries &queries, int s, int first, int last) {
  constexpr int QUADS = DIM / 4, AT_ONCE = 8;  // teams whose results are loaded together
  const AttnArgs &a = p.args;
  const int of_team = queries.drafts * a.q.shape[1],
            mine = queries.kv_head * queries.drafts * queries.group + queries.first;
  // A team shares at most two sequences: one with earlier teams, and one that it is the first of.
  auto partial = [&](int i, int team) {
    return reinterpret_cast<Partial<DIM> *>(p.scratch) + (2 * team + (team == first)) * of_team + mine +
           i / QUADS;
  };
  auto store = [&](const Merged &result, int i) {
    result.store(data<T>(a.y) + queries.at(a.y, s, i / QUADS) + i % QUADS * 4,
                 sink_of(a.sinks, queries.head(i / QUADS)));
  };

  for (int i = threadIdx.x; i < queries.count * QUADS; i += 32 * WARPS) {
    Merged all;
    UNROLL for (int w = 0; w < WARPS; w++) {
      const Partial<DIM> &part = shared<Partial<DIM>>()[w * 16 * M + i / QUADS];
      all.add(part.out[i % QUADS], part.weight);
    }
    if (first == last) {
      store(all, i);
    } else {
      partial(i, blockIdx.y)->out[i % QUADS] = all.out;
      if (i % QUADS == 0) partial(i, blockIdx.y)->weight = make_float4(all.top, all.total, 0, 0);
    }
  }
  if (first == last || !arrives_last(p.counters + first * gridDim.x + blockIdx.x, last - first + 1)) return;
  for (int i = threadIdx.x; i < queries.count * QUADS; i += 32 * WARPS) {
    Merged all;
    ROLLED for (int team = first; team <= last; team += AT_ONCE) {
      float4 out[AT_ONCE], weights[AT_ONCE];
      UNROLL for (int j = 0; j < AT_ONCE; j++) {
        const Partial<DIM> *part = partial(i, min(team + j, last));
        out[j] = __ldcg(&part->out[i % QUADS]), weights[j] = __ldcg(&part->weight);
      }
      UNROLL for (int j = 0; j < AT_ONCE; j++) if (team + j <= last) all.add(out[j], weights[j]);
    }
    store(all, i);
  }
}

template <class T, int DIM, int STAGES, int M>
DEVICE void splitkv(const Params<AttnArgs> &p) {
  const AttnArgs &a = p.args;
  const Queries queries(a, 16 * M);
  Sequence seq(a, 0);  // ahead of the share, so that a batch of one waits for no further load
  const Share share(a, queries);
  // An idle block leaves at once, and makes room for the next kernel. Team 0 always has work and so
  // waits: this kernel still cannot end before the previous one.
  if (share.begin >= share.end) return;

  for (int s = share.s, origin = share.origin; origin < share.end; s++) {
    if (s > 0) seq = Sequence(a, s);
    const int next = origin + queries.units(seq), begin = max(share.begin, origin);
    const int from = queries.first_key(seq) + (begin - origin) * UNIT;
    const int slice_keys = (min(share.end, next) - begin) * UNIT;
    const int first_team = origin / share.size, last_team = (next - 1) / share.size;
    attend_slice<T, DIM, STAGES, M>(a, seq, queries, s, from, min(from + slice_keys, seq.length));
    merge<T, DIM, M>(p, queries, s, first_team, last_team);
    __syncthreads();  // all are done with the warps' results
    origin = next;
  }
}

#define SPLITKV(T, DIM, STAGES, M) \
  KERNEL(splitkv_##T##_##DIM##_##M, 32 * WARPS, Params<AttnArgs>) { splitkv<T, DIM, STAGES, M>(p); }
FOR_16_BIT_TYPES(SPLITKV, 64, 4, 1)
FOR_16_BIT_TYPES(SPLITKV, 64, 4, 2)
FOR_16_BIT_TYPES(SPLITKV, 128, 2, 1)
FOR_16_BIT_TYPES(SPLITKV, 128, 2, 2)
FOR_16_BIT_TYPES(SPLITKV, 256, 1, 1)
