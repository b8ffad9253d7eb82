// The wrappers of ptx.cuh, which documents them. Fragment layouts are those of the PTX manual.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cfloat>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "simt/access.h"
#include "simt/numbers.h"
#include "simt/thread.h"

namespace sim {

// Lands the running thread's copies, but for those of the open group and the `pending` before it.
void finish_copies(unsigned pending);

SIM_INLINE void exchange_rows(Op op, const void *row, int line) {
  require_shared("ldmatrix", row, 16);
  memcpy(self->warp->sent[self->lane], row, 16);
  wait_for(op, line);
}

}  // namespace sim

namespace ptx {

SIM_INLINE unsigned char *shared_memory() { return sim::self->block->shared; }

SIM_INLINE uint32_t shared_address(const void *p) {
  return static_cast<const unsigned char *>(p) - shared_memory();
}

template <class T>
SIM_INLINE void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                    int line = __builtin_LINE()) {
  static_assert(std::is_same_v<T, __nv_bfloat16> || std::is_same_v<T, __half>);
  sim::Warp &warp = *sim::self->warp;
  const unsigned group = sim::self->lane / 4, pair = sim::self->lane % 4 * 2;
  memcpy(&warp.a[group][pair], &a[0], 4);
  memcpy(&warp.a[group + 8][pair], &a[1], 4);
  memcpy(&warp.a[group][pair + 8], &a[2], 4);
  memcpy(&warp.a[group + 8][pair + 8], &a[3], 4);
  warp.b[pair][group] = b0;
  warp.b[pair + 1][group] = b0 >> 16;
  warp.b[pair + 8][group] = b1;
  warp.b[pair + 9][group] = b1 >> 16;
  const float *product = &warp.product[0][0] + 8 * group + pair;

  sim::wait_for(std::is_same_v<T, __half> ? sim::Op::mma_f16 : sim::Op::mma_bf16, line);

  d[0] += product[0];
  d[1] += product[1];
  d[2] += product[8 * 8];
  d[3] += product[8 * 8 + 1];
}

inline uint32_t multiply_halves(uint32_t a, uint32_t b) {
  return sim::to_halves(_mm_cvtph_ps(_mm_cvtsi32_si128(a)) * _mm_cvtph_ps(_mm_cvtsi32_si128(b)));
}

inline uint32_t widen_e4m3(uint32_t codes) {
  return multiply_halves(sim::small_half(codes) | sim::small_half(codes >> 8) << 16, 0x5c005c00);  // by 2^8
}

inline uint32_t narrow_to_e4m3(float first, float second) {
  return sim::to_e4m3(first) | sim::to_e4m3(second) << 8;
}

// Two products of float16, which holds both kinds of byte: those of each register's halves. The sums of int8
// are exact.
template <class Sum>
void mma_bytes(Sum (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, int line = __builtin_LINE()) {
  auto widen = [](uint32_t two) {
    return std::is_same_v<Sum, int> ? sim::to_halves(_mm_setr_ps(int8_t(two), int8_t(two >> 8), 0, 0))
                                    : widen_e4m3(two);
  };
  float product[4] = {};
  for (int low = 0; low < 32; low += 16) {
    const uint32_t wide[4] = {widen(a[0] >> low), widen(a[1] >> low), widen(a[2] >> low), widen(a[3] >> low)};
    mma<__half>(product, wide, widen(b0 >> low), widen(b1 >> low), line);
  }
  for (int i = 0; i < 4; i++) d[i] += Sum(product[i]);
}

SIM_INLINE void ldmatrix(uint32_t (&r)[4], const void *row, int line = __builtin_LINE()) {
  sim::exchange_rows(sim::Op::ldmatrix, row, line);
  const auto &rows = sim::self->warp->received;
  const unsigned group = sim::self->lane / 4, pair = sim::self->lane % 4 * 2;
#pragma GCC unroll 4
  for (int tile = 0; tile < 4; tile++) memcpy(&r[tile], &rows[8 * tile + group][pair], 4);
}

SIM_INLINE void ldmatrix_transposed(uint32_t (&r)[4], const void *row, int line = __builtin_LINE()) {
  sim::exchange_rows(sim::Op::ldmatrix_transposed, row, line);
  const auto &rows = sim::self->warp->received;
  const unsigned group = sim::self->lane / 4, pair = sim::self->lane % 4 * 2;
#pragma GCC unroll 4
  for (int tile = 0; tile < 4; tile++)
    r[tile] = rows[8 * tile + pair][group] | uint32_t{rows[8 * tile + pair + 1][group]} << 16;
}

void cp_async(void *shared, const void *global, bool valid);

SIM_INLINE void cp_async_commit() { sim::self->open_group++; }

template <int PENDING>
SIM_INLINE void cp_async_wait() {
  sim::finish_copies(PENDING);
}

SIM_INLINE uint4 load_streaming(const void *global) {
  sim::require_global("load_streaming", global, 16);
  return *static_cast<const uint4 *>(global);
}

inline float exp2(float x) {
  float y = std::exp2(x);
  return y < FLT_MIN ? 0 : y;
}

SIM_INLINE void release_next() { sim::self->block->released = true; }

SIM_INLINE void await_previous() {
  sim::self->block->awaited = true;
  if (sim::self->block->early) sim::wait_for(sim::Op::await_previous);
}

}  // namespace ptx
