// How latent attention cuts its work: into tiles of queries that have the same keys, and shares of those
// keys.
#pragma once

#include "attention.cuh"
#include "latent.cuh"

constexpr int LATENT_VALUES = 512;

// One query's result over a share of the keys. They lie as [shares][rows·heads].
struct LatentPartial {
  float4 out[LATENT_VALUES / 4];
  float4 weight;  // the largest score, the total, and how many shares there are
};

// A tile's first and last queries, numbered row·heads + head. It has none if the last is the less.
DEVICE int2 queries_of(const AttnSparseArgs &a, int most, int tile, int) {
  const int heads = a.q.shape[1], in_row = ceil_div(heads, most), row = tile / in_row;
  const int first = row * heads + tile % in_row * most;
  return make_int2(first, min(first + most, (row + 1) * heads) - 1);
}

// Each sequence has enough tiles, and at most one spare. A prompt's last rows, which have the most keys,
// start first.
DEVICE int2 queries_of(const AttnLatentArgs &a, int most, int tile, int tiles) {
  auto first_query = [&](int s) { return get_int(a.row_starts, s) * int(a.q.shape[1]); };
  auto first_tile = [&](int s) { return first_query(s) / most + s; };
  tile = tiles - 1 - tile;
  const int s = sequence_at(tile, a.lengths.shape[0], first_tile);
  const int first = first_query(s) + (tile - first_tile(s)) * most;
  return make_int2(first, min(first + most, first_query(s + 1)) - 1);
}

// A block's queries, and its share of their keys, which is a multiple of `step` and at least two of those.
template <class Args>
struct LatentShare {
  const Params<Args> &p;
  const int first, last, step;  // `last` is the tile's last query
  const int heads = p.args.q.shape[1];
  const RowKeys<Args> keys{p.args, last / heads};
  const int size = max(2, ceil_div(keys.count, int(gridDim.y) * step)) * step;
  const int from = blockIdx.y * size, to = min(from + size, keys.count);

  DEVICE bool has(int i) const { return first + i <= last; }
  DEVICE int query(int i) const { return min(first + i, last); }  // spare ones repeat the last
  DEVICE int64_t offset(const Tensor &t, int i) const {
    return head_at(t, query(i) / heads, query(i) % heads);
  }
  DEVICE float sink(int i) const { return keys.sink(p.args, query(i) % heads); }

  // The key before which a query's part of this share ends.
  DEVICE int end(int i) const { return min(to, keys.count - (last / heads - query(i) / heads)); }

  DEVICE static bool is_whole() { return gridDim.y == 1; }
  DEVICE LatentPartial &partial(int i) const {
    return reinterpret_cast<LatentPartial *>(p.scratch)[blockIdx.y * p.args.q.shape[0] * heads + query(i)];
  }
  DEVICE void store_weight(int i, float top, float total) const {
    partial(i).weight = make_float4(top, total, ceil_div(keys.count, size), 0);
  }
};

// A block of LATENT_VALUES / 4 threads merges one query's shares.
template <class Args>
DEVICE void merge_latent_shares(const Params<Args> &p) {
  const Args &a = p.args;
  const LatentPartial *part = reinterpret_cast<LatentPartial *>(p.scratch) + blockIdx.x;
  const int row = blockIdx.x / a.q.shape[1], head = blockIdx.x % a.q.shape[1];
  await_inputs();
  Merged all;
#pragma unroll 4
  for (int left = part->weight.z; left > 0; left--, part += gridDim.x)
    all.add(part->out[threadIdx.x], part->weight);
  all.store(data<bfloat16>(a.y) + head_at(a.y, row, head) + 4 * threadIdx.x, RowKeys<Args>::sink(a, head));
}
