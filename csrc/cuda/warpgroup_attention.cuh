// One warpgroup's share of attention with wgmma: 64 queries, and a running softmax.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "hopper.cuh"
#include "pages.cuh"
#include "reduce.cuh"
#include "tile.cuh"

#if HOPPER

// Tells the compiler that all lanes have the same x, so that what follows from it needs none of their
// registers.
DEVICE int uniform(int x) { return __shfl_sync(ALL_LANES, x, 0); }

// ROWS rows of DIM elements, cut into panels of 64 columns that ptx::describe can describe.
template <class T, int ROWS, int DIM>
struct alignas(1024) Panels {
  static constexpr int PANEL_BYTES = ROWS * 128;
  uint4 chunks[DIM / 64][ROWS][8];

  // Eight lanes copy every sixteenth row. This is the one of those that this lane finds for the others.
  DEVICE static int my_row() { return threadIdx.x % 128 / 8 + lane() % (ROWS / 16) * 16; }

  // A warpgroup starts to copy the rows. Each lies `stride` bytes times its index after `base`.
  // Rows of 8-bit elements have yet to be widened.
  template <class Stored>
  DEVICE void load(const Stored *base, uint32_t stride, uint32_t my_index) {
    const Stored *column = base + 8 * (threadIdx.x % 8);
    UNROLL for (int i = 0; i < ROWS / 16; i++) {
      const char *from =
          reinterpret_cast<const char *>(column) + uint64_t{__shfl_sync(ALL_LANES, my_index, i, 8)} * stride;
      UNROLL for (int panel = 0; panel < DIM / 64; panel++) {
        uint4 *to = my_chunk(panel * ROWS / 16 + i);
        if constexpr (sizeof(Stored) == 1)
          __pipeline_memcpy_async(landing(to), from + 64 * panel, 8);
        else
          ptx::cp_async(to, from + 128 * panel, true);
      }
    }
  }

  // Gives this thread's chunks type T, once its copies of 8-bit elements have landed.
  template <int TYPE>
  DEVICE void widen() {
    auto pair = [](uint32_t bits) {
      const float2 values = unpack_float8(TYPE, bits);
      return pack<T>(values.x, values.y);
    };
    constexpr int COUNT = DIM / 64 * ROWS / 16, AT_ONCE = 4;
    ROLLED for (int first = 0; first < COUNT; first += AT_ONCE) {
      uint2 bytes[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++) bytes[i] = *landing(my_chunk(first + i));
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const auto [low, high] = bytes[i];
        *my_chunk(first + i) = make_uint4(pair(low), pair(low >> 16), pair(high), pair(high >> 16));
      }
    }
  }

  // Sixteen columns, and sixteen rows, as an operand.
  DEVICE uint64_t columns(int from) const {
    return ptx::describe(chunks) + (from / 64 * PANEL_BYTES + from % 64 * 2) / 16;
  }
  DEVICE uint64_t rows(int from) const { return ptx::describe(chunks, PANEL_BYTES) + from * 128 / 16; }

  // This thread's part of the ith sixteen rows, which count on from one panel to the next.
  DEVICE uint4 *my_chunk(int i) {
    const unsigned row = threadIdx.x % 128 / 8;
    return &chunks[0][row][threadIdx.x % 8 ^ row % 8] + 128 * i;
  }

 private:
  // Odd rows take the second half of their chunks, so that two rows lie in different banks.
  DEVICE static uint2 *landing(uint4 *chunk) {
    return reinterpret_cast<uint2 *>(chunk) + threadIdx.x / 8 % 2;
  }
};

// A lane has two rows, and element i of its sums is in row i / 2 % 2. A tile of keys passes through
// start_scores, weigh, round_weights and start_values, and the caller waits for each product.
template <class T, int DIM, int KEYS>
struct WarpgroupSoftmax {
  float out[DIM / 2];  // before the division by the total
  float scores[KEYS / 2];
  uint32_t weights[KEYS / 16][4];
  float top[2];    // the largest score so far, as a power of 2
  float total[2];  // this lane's share
  float fade[2];   // what `out` has yet to be multiplied by

  DEVICE WarpgroupSoftmax() {
    UNROLL for (int i = 0; i < DIM / 2; i++) out[i] = 0;
    UNROLL for (int i = 0; i < KEYS / 2; i++) scores[i] = 0;
    top[0] = top[1] = -1e30f;  // finite, in case a tile hides all its keys from a query
    total[0] = total[1] = 0;
  }

  DEVICE static int row(int half) { return warp() % 4 * 16 + sum_row(half); }

  template <int DEPTH>
  DEVICE void start_scores(const Panels<T, 64, DEPTH> &q, const Panels<T, KEYS, DEPTH> &k) {
    ptx::pin(scores);
    ptx::wgmma_fence();
    UNROLL for (int d = 0; d < DEPTH; d += 16) ptx::wgmma<T>(scores, q.columns(d), k.columns(d), d > 0);
    ptx::wgmma_commit();
  }

  DEVICE void start_values(const Panels<T, KEYS, DIM> &v) {
    ptx::pin(out);
    ptx::wgmma_fence();
    UNROLL for (int i = 0; i < KEYS / 16; i++) ptx::wgmma<T>(out, weights[i], v.rows(16 * i), true);
    ptx::wgmma_commit();
  }

  DEVICE void await_values() {
    ptx::wgmma_wait<0>();
    ptx::pin(out);
  }

  // Hides the keys that this lane's two queries do not see. Their positions count from the tile's first key.
  DEVICE void mask(int upper, int lower, unsigned window) {
    UNROLL for (int i = 0; i < KEYS / 2; i++) {
      const int position = (i / 2 % 2 ? lower : upper) - sum_col();
      if (unsigned(position - (i / 4 * 8 + i % 2)) >= window) scores[i] = -INFINITY;
    }
  }

  // Turns the scores into weights in place. The last tile's values may still be under way.
  DEVICE void weigh(float scale) {
    UNROLL for (int half = 0; half < 2; half++) {
      auto score = [&](int i) -> float & { return scores[i / 2 * 4 + 2 * half + i % 2]; };
      float largest = score(0);
      UNROLL for (int i = 1; i < KEYS / 4; i++) largest = fmaxf(largest, score(i));
      const float new_top = fmaxf(top[half], scale * warp_max<4>(largest));
      fade[half] = ptx::exp2(top[half] - new_top);
      top[half] = new_top;
      total[half] *= fade[half];
      UNROLL for (int i = 0; i < KEYS / 4; i++) total[half] += score(i) =
          ptx::exp2(score(i) * scale - new_top);
    }
    ptx::pin(scores);
  }

  // The sums of 16 keys have just the layout of a first operand.
  DEVICE void round_weights() {
    UNROLL for (int i = 0; i < KEYS / 4; i++) {
      weights[i / 4][i % 4] = pack<T>(scores[2 * i], scores[2 * i + 1]);
      asm volatile("" : "+r"(weights[i / 4][i % 4]));  // as ptx::pin
    }
  }

  DEVICE void fade_out() { UNROLL for (int i = 0; i < DIM / 2; i++) out[i] *= fade[i / 2 % 2]; }

  // Writes a row's result, if it is `wanted`. Neighbouring lanes trade pairs, so that four fill a sector.
  DEVICE void store(int half, T *to, bool wanted, float sink) const {
    const float scale = __fdividef(1, warp_sum<4>(total[half]) + sink_weight(sink, top[half]));
    auto pair = [&](int i) { return pack<T>(scale * out[i + 2 * half], scale * out[i + 2 * half + 1]); };
    const bool odd = lane() % 2;
    uint2 fours[DIM / 16];
    UNROLL for (int d = 0; d < DIM; d += 16) {
      const uint32_t left = pair(d / 2), right = pair(d / 2 + 4);
      const uint32_t traded = __shfl_xor_sync(ALL_LANES, odd ? left : right, 1);
      fours[d / 16] = make_uint2(odd ? traded : left, odd ? right : traded);
    }
    if (!wanted) return;
    uint2 *mine = reinterpret_cast<uint2 *>(to) + 2 * odd + lane() % 4 / 2;
    UNROLL for (int i = 0; i < DIM / 16; i++) mine[4 * i] = fours[i];
  }
};

#endif
