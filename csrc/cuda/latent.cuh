// Finding and reading the vectors of a latent cache, as kernels/latent.go describes it.
#pragma once

#include "pages.cuh"
#include "weights.cuh"

// Unlike keys and values, its pages may have gaps between them.
DEVICE int64_t latent_at(const Tensor &t, unsigned slot) {
  const unsigned rows = t.shape[1];
  return slot / rows * t.stride[0] + slot % rows * t.stride[1];
}

// An op's cache, scales and rope_cache, which follow each other.
struct Latent {
  Tensor cache, scales, rope;

  DEVICE static const Latent &from(const Tensor &cache) { return reinterpret_cast<const Latent &>(cache); }

  DEVICE float scale(int slot, int tile) const {
    if (!scales.data) return 1;
    const int64_t at = latent_at(scales, slot) + tile;
    return scales.type == E8M0 ? e8m0_value(data<uint8_t>(scales)[at]) : get(scales, at);
  }

  DEVICE float element(int slot, int i) const {
    const int n = cache.shape[3];
    if (i >= n) return get(rope, latent_at(rope, slot) + i - n);
    return get(cache, latent_at(cache, slot) + i) * scale(slot, i * int(scales.shape[3]) / n);
  }
};

// The keys that a row sees in its sequence's pages, with one for every so many tokens.
struct PagedKeys {
  const int *pages;
  unsigned page_tokens, every;
  int count;

  template <class Args>
  DEVICE PagedKeys(const Args &a, int row, int page_tokens, int every)
      : page_tokens(page_tokens), every(every) {
    const int s = sequence_of(a.row_starts, row);
    pages = data<int>(a.page_table) + get_int(a.page_starts, s);
    count = unsigned(get_int(a.lengths, s) - (get_int(a.row_starts, s + 1) - 1 - row)) / this->every;
  }

  DEVICE int slot(unsigned key) const {
    const unsigned last = (key + 1) * every - 1;
    return pages[last / page_tokens] * ceil_div(page_tokens, every) + last % page_tokens / every;
  }
};

// The keys of a row of attn_latent or attn_sparse.
template <class Args>
struct RowKeys;

template <>
struct RowKeys<AttnLatentArgs> : PagedKeys {
  const AttnLatentArgs &a;

  DEVICE RowKeys(const AttnLatentArgs &a, int row) : PagedKeys(a, row, a.cache.shape[1], 1), a(a) {}
  DEVICE const Latent &latent(int) const { return Latent::from(a.cache); }
  DEVICE static float sink(const AttnLatentArgs &, int) { return -INFINITY; }
};

template <>
struct RowKeys<AttnSparseArgs> {
  const AttnSparseArgs &a;
  int row, own, count;

  DEVICE RowKeys(const AttnSparseArgs &a, int row)
      : a(a),
        row(row),
        own(get_int(a.counts, row)),
        count(own + (a.extra_counts.data ? get_int(a.extra_counts, row) : 0)) {}
  DEVICE const Latent &latent(int key) const { return Latent::from(key < own ? a.cache : a.extra_cache); }
  DEVICE int slot(int key) const {
    return key < own ? get_int(a.picks, row_at(a.picks, row) + key)
                     : get_int(a.extra_picks, row_at(a.extra_picks, row) + key - own);
  }
  DEVICE static float sink(const AttnSparseArgs &a, int head) { return sink_of(a.sinks, head); }
};
