// The work of prefill attention as a numbered list, for blocks that take one item after another.
#pragma once

#include "pages.cuh"

// Up to QUERIES of a sequence's (row, query head) pairs that share a KV head.
//
// The list goes through the sequences in order. Within one it takes as many KV heads at a time as
// stay in the L2 cache, and their tiles with the most keys first. Some items are empty.
template <int QUERIES>
struct QueryTile {
  static constexpr int CACHED_BYTES = 20 << 20;

  int s, kv_head;
  int first, last;  // counted from the sequence's first pair
  int first_row;    // of the sequence
  int past;         // the position of that row

  DEVICE static unsigned group(const AttnArgs &a) {
    return unsigned(a.q.shape[1]) / unsigned(a.k_cache.shape[2]);
  }

  DEVICE static int items(const AttnArgs &a) { return first_item(a, a.lengths.shape[0], a.q.shape[0]); }

  QueryTile() = default;
  DEVICE QueryTile(const AttnArgs &a, int item) {
    auto start = [&](int i) { return first_item(a, i, get_int(a.row_starts, i)); };
    s = sequence_at(item, a.lengths.shape[0], start);
    first_row = get_int(a.row_starts, s);
    const int rows = get_int(a.row_starts, s + 1) - first_row, pairs = rows * group(a);
    const Sequence seq(a, s);
    past = seq.length - rows;

    const unsigned kv_heads = a.k_cache.shape[2], tiles = ceil_div<unsigned>(pairs, QUERIES);
    const int64_t head_bytes = 4 * a.q.shape[2] * (seq.length - seq.first_seen(past));
    unsigned together = kv_heads;
    while (together % 2 == 0 && together * head_bytes > CACHED_BYTES) together /= 2;
    const unsigned index = item - start(s), round = index / together;
    kv_head = 0, first = 0, last = -1;
    if (index >= tiles * kv_heads) return;
    kv_head = round / tiles * together + index % together;
    first = (tiles - 1 - round % tiles) * QUERIES, last = min(first + QUERIES, pairs) - 1;
  }

  DEVICE bool is_empty() const { return last < first; }
  DEVICE bool has(int query) const { return first + query <= last; }

  // A query that the tile lacks stands for its last.
  DEVICE int position(const AttnArgs &a, int query) const {
    return past + min(first + query, last) / group(a);
  }
  DEVICE int head(const AttnArgs &a, int query) const {
    return kv_head * group(a) + min(first + query, last) % group(a);
  }
  DEVICE int64_t offset(const AttnArgs &a, const Tensor &t, int query) const {
    return head_at(t, first_row + min(first + query, last) / group(a), head(a, query));
  }

 private:
  // Each sequence has enough tiles, and at most one spare.
  DEVICE static int first_item(const AttnArgs &a, int s, unsigned row) {
    return (int(uint64_t{row} * group(a) / QUERIES) + s) * int(a.k_cache.shape[2]);
  }
};
