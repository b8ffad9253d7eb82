// Finding and reading the vectors of a latent cache, as kernels/latent.go describes it.
#pragma once

#include "scalar.h"

typedef struct {
  const Tensor *cache, *scales, *rope;
} Latent;

#define LATENT_OF(a) ((Latent){&(a)->cache, &(a)->scales, &(a)->rope_cache})

// Unlike keys and values, its pages may have gaps between them.
INLINE int64_t latent_at(const Tensor *t, uint32_t slot) {
  const uint32_t rows = t->shape[1];
  return slot / rows * t->stride[0] + slot % rows * t->stride[1];
}

INLINE float latent_scale(const Tensor *scales, int64_t i) {
  if (scales->type != E8M0) return get(scales, i);
  const uint8_t code = ((const uint8_t *)scales->data)[i];
  return code == 0xff ? NAN : code ? from_bits(code << 23) : 0x1p-127f;
}

INLINE void read_latent(float *to, Latent l, int64_t slot) {
  const int64_t n = l.cache->shape[3], at = latent_at(l.cache, slot);
  for (int64_t i = 0; i < n; i++) to[i] = get(l.cache, at + i);
  for (int64_t i = 0; l.scales->data && i < n; i++)
    to[i] *= latent_scale(l.scales, latent_at(l.scales, slot) + i * l.scales->shape[3] / n);
  for (int64_t i = 0; i < l.rope->shape[3]; i++) to[n + i] = get(l.rope, latent_at(l.rope, slot) + i);
}

// The keys that a row sees: `count` slots in a list, or else of a sequence's pages.
typedef struct {
  Latent latent;
  int64_t count;
  const int32_t *list, *pages;
  uint32_t page_tokens, every;
} Keys;

INLINE int64_t key_slot(const Keys *k, uint32_t key) {
  if (k->list) return k->list[key];
  const uint32_t last = (key + 1) * k->every - 1, rows = (k->page_tokens + k->every - 1) / k->every;
  return (int64_t)k->pages[last / k->page_tokens] * rows + last % k->page_tokens / k->every;
}

// The slots of n keys from `first` on. Those of one page follow each other.
INLINE void list_slots(int32_t *slots, const Keys *k, int64_t first, int64_t n) {
  for (int64_t j = 0; j < n;) {
    int32_t slot = key_slot(k, first + j);
    const uint32_t last = (first + j + 1) * k->every - 1;
    const int64_t run = k->list ? 1 : (k->page_tokens - 1 - last % k->page_tokens) / k->every + 1;
    for (const int64_t end = min(n, j + run); j < end;) slots[j++] = slot++;
  }
}

// `tables` are an op's row_starts, lengths, page_starts and page_table, which follow each other.
INLINE Keys paged_keys(Latent l, const Tensor *tables, int64_t row, int64_t page_tokens, int64_t every) {
  const int64_t seq = sequence_of(tables, row);
  const int64_t length = get_int(tables + 1, seq) - (get_int(tables, seq + 1) - 1 - row);
  const int32_t *pages = (const int32_t *)tables[3].data + get_int(tables + 2, seq);
  return (Keys){l, length / every, 0, pages, page_tokens, every};
}

INLINE Keys picked_keys(Latent l, const Tensor *picks, const Tensor *counts, int64_t row) {
  if (!picks->data) return (Keys){l};
  return (Keys){l, get_int(counts, row), (const int32_t *)picks->data + row_at(picks, row)};
}

// A row of attn_latent or attn_sparse.
typedef struct {
  const Tensor *y, *q, *sinks;
  float scale;
  Keys keys[2];
} LatentRow;

INLINE LatentRow attn_latent_row(const AttnLatentArgs *a, int64_t row) {
  const Keys keys = paged_keys(LATENT_OF(a), &a->row_starts, row, a->cache.shape[1], 1);
  return (LatentRow){&a->y, &a->q, 0, a->scale, {keys}};
}

INLINE LatentRow attn_sparse_row(const AttnSparseArgs *a, int64_t row) {
  const Latent extra = {&a->extra_cache, &a->extra_scales, &a->extra_rope_cache};
  return (LatentRow){&a->y,
                     &a->q,
                     a->sinks.data ? &a->sinks : 0,
                     a->scale,
                     {picked_keys(LATENT_OF(a), &a->picks, &a->counts, row),
                      picked_keys(extra, &a->extra_picks, &a->extra_counts, row)}};
}
