// Finding a sequence's keys and values in the paged cache.
#pragma once

#include "kernel.cuh"

struct Sequence {
  const int *pages;
  unsigned page_size;
  int length, window;

  DEVICE Sequence(const AttnArgs &a, int index)
      : pages(data<int>(a.page_table) + get_int(a.page_starts, index)),
        page_size(a.k_cache.shape[1]),
        length(get_int(a.lengths, index)),
        window(a.window ? min(int(a.window), length) : length) {}

  DEVICE int slot(unsigned position) const {
    return pages[position / page_size] * page_size + position % page_size;
  }

  // The first position that a query sees, and whether it sees a key.
  DEVICE int first_seen(int query) const { return max(0, query + 1 - window); }
  DEVICE bool sees(int query, int key) const { return unsigned(query - key) < unsigned(window); }
};

// The last of `count` sequences whose start(index) is not past x; start rises, from at most x.
template <class Start>
DEVICE int sequence_at(int x, int count, Start start) {
  int low = 0;
  for (int high = count; high - low > 1;) {
    int middle = (low + high) / 2;
    if (start(middle) <= x)
      low = middle;
    else
      high = middle;
  }
  return low;
}

DEVICE int sequence_of(const Tensor &row_starts, int row) {
  return sequence_at(row, row_starts.shape[0] - 1, [&](int i) { return get_int(row_starts, i); });
}

// The score of a head's one more key, whose value is zero.
DEVICE float sink_of(const Tensor &sinks, int head) { return sinks.data ? get(sinks, head) : -INFINITY; }

// What that key adds to a total of weights, each of which is 2 to the power of its distance from `top`.
DEVICE float sink_weight(float sink, float top) { return ptx::exp2(sink * 1.44269504f - top); }
