// A block's tile of a linear op, on the tensor cores.
#pragma once

#include "linear.cuh"
#include "reduce.cuh"
#include "tile.cuh"

// The first row and column of this block's square tile. Consecutive blocks walk down a band
// of tiles, so that those in flight share their inputs in the L2 cache.
DEVICE int2 banded_tile(int rows, int side) {
  constexpr int BAND = 8;
  const int down = ceil_div(rows, side), across = gridDim.x / down;
  const int band = blockIdx.x / (BAND * across), within = blockIdx.x % (BAND * across),
            height = min(BAND, down - band * BAND);
  return make_int2((band * BAND + within % height) * side, within / height * side);
}

// The sums of ROWS rows of x against COLS/2 pairs of w's rows, in the shared memory of a block.
template <class T, int ROWS, int COLS, int BLOCK = 128>
struct TileSums {
  static constexpr int THREADS = BLOCK, PAIRS = COLS / 2;
  static constexpr int SUM_STRIDE = PAIRS + 4;  // spreads a warp's stores over the banks

  static DEVICE float2 &sum(int row, int pair) { return shared<float2>()[row * SUM_STRIDE + pair]; }

  // Takes each warp's fragments, once all are done with shared memory.
  template <int M, int N>
  static DEVICE void keep(const float (&sums)[M][N][4], int warp_row, int warp_col) {
    __syncthreads();
    UNROLL for (int m = 0; m < M; m++) {
      UNROLL for (int n = 0; n < N; n++) {
        UNROLL for (int half = 0; half < 2; half++)
            sum(warp_row + 16 * m + sum_row(half), (warp_col + 8 * n + sum_col()) / 2) =
                make_float2(sums[m][n][2 * half], sums[m][n][2 * half + 1]);
      }
    }
    __syncthreads();
  }

  // Adds up the tiles of the gridDim.y blocks, at most 8, that share k. It is true in the one that then holds
  // the total.
  template <class Args>
  static DEVICE bool add_shares(const Args &a, int first_row, int first_pair, float2 *partials,
                                unsigned *counters) {
    const int shares = gridDim.y, height = min(ROWS, int(a.x.shape[0]));
    if (shares == 1) return true;
    auto partial = [&](int of, int row, int pair) {
      return partials + ((blockIdx.x * shares + of) * height + row) * PAIRS + pair;
    };
    auto own = [&](int row, int pair) { return sum(row, pair); };
    auto of_all = [&](int row, int pair) {
      float2 total = {};
      UNROLL for (int of = 0; of < 8; of++) {
        float2 part = of < shares ? __ldcg(partial(of, row, pair)) : float2{};
        total.x += part.x, total.y += part.y;
      }
      return total;
    };
    each_sum(a, first_row, first_pair, own,
             [&](int row, int pair, float2 v) { *partial(blockIdx.y, row, pair) = v; });
    if (!arrives_last(counters + blockIdx.x, shares)) return false;
    each_sum(a, first_row, first_pair, of_all, [&](int row, int pair, float2 v) { sum(row, pair) = v; });
    return true;
  }

  // Goes over this thread's share of the tile, as far as it lies within the op. It calls
  // load(row, pair) for several rows at once, and then use(row, pair, what that returned).
  template <class Args, class Load, class Use>
  static DEVICE void each_sum(const Args &a, int first_row, int first_pair, Load load, Use use) {
    constexpr int APART = THREADS / PAIRS, AT_ONCE = 4;
    const int pair = threadIdx.x % PAIRS, rows = min(ROWS, int(a.x.shape[0]) - first_row);
    if (first_pair + pair >= pair_count(a)) return;
    for (int row = threadIdx.x / PAIRS; row < rows; row += AT_ONCE * APART) {
      decltype(load(0, 0)) loaded[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++) loaded[i] =
          load(row + i * APART < rows ? row + i * APART : row, pair);
      UNROLL for (int i = 0; i < AT_ONCE; i++) if (row + i * APART < rows)
          use(row + i * APART, pair, loaded[i]);
    }
  }

  template <class Args>
  static DEVICE void finish(const Args &a, int first_row, int first_pair) {
    each_sum(
        a, first_row, first_pair,
        [&](int row, int pair) { return Ending<T, Args>(a, first_row + row, first_pair + pair); },
        [&](int row, int pair, const Ending<T, Args> &ending) { ending.finish(a, sum(row, pair)); });
  }
};

// Four warps, DOWN by 4/DOWN, sum ROWS rows of x against COLS/2 pairs of w's
// rows. Slices of DEPTH inputs pass through a ring of STAGES stages in shared
// memory, (ROWS + COLS) · DEPTH · 2 bytes each.
template <class T, int ROWS, int COLS, int DEPTH, int STAGES, int DOWN>
struct Gemm : TileSums<T, ROWS, COLS> {
  using Sums = TileSums<T, ROWS, COLS>;
  using Sums::THREADS, Sums::SUM_STRIDE;
  static constexpr int M = ROWS / DOWN / 16, N = COLS / (4 / DOWN) / 8;
  static constexpr int CHUNKS = DEPTH / 8, ROWS_A_PASS = THREADS / CHUNKS;
  static_assert(ROWS * SUM_STRIDE * sizeof(float2) <= STAGES * (ROWS + COLS) * DEPTH * sizeof(T));

  // Sums the slices from `from` to `to`, for the rows from first_row of x, whose
  // stride is given, and the pairs from first_pair. It does the wait for the
  // previous kernel, once the first weights are on their way.
  template <class Args>
  static DEVICE void multiply(const Args &a, const T *x, int64_t stride, int first_row, int first_pair,
                              int from, int to) {
    const int rows = a.x.shape[0], depth = a.x.shape[1], my_row = threadIdx.x / CHUNKS,
              my_chunk = threadIdx.x % CHUNKS;
    int w_rows[COLS / ROWS_A_PASS];  // pairs past the edge repeat the last
    UNROLL for (int i = 0; i < COLS / ROWS_A_PASS; i++) {
      int2 pair = weight_rows(a, min(first_pair + (my_row + i * ROWS_A_PASS) / 2, pair_count(a) - 1));
      w_rows[i] = my_row % 2 ? pair.y : pair.x;
    }
    const T *x_rows[ROWS / ROWS_A_PASS];
    UNROLL for (int i = 0; i < ROWS / ROWS_A_PASS; i++) x_rows[i] =
        x + input_at(a, min(first_row + my_row + i * ROWS_A_PASS, rows - 1), stride);
    auto stage = [&](int slice) {
      return Tile<T, DEPTH>{shared<T>()}.from((slice - from) % STAGES * (ROWS + COLS));
    };
    auto fetch_w = [&](int slice) {
      int k = slice * DEPTH + 8 * my_chunk;
      UNROLL for (int i = 0; i < COLS / ROWS_A_PASS; i++)
          ptx::cp_async(stage(slice).chunk(ROWS + my_row + i * ROWS_A_PASS, my_chunk),
                        data<T>(a.w) + row_at(a.w, w_rows[i]) + min(k, depth - 8), k < depth);
    };
    auto fetch_x = [&](int slice) {
      int k = slice * DEPTH + 8 * my_chunk;
      UNROLL for (int i = 0; i < ROWS / ROWS_A_PASS; i++) {
        int row = my_row + i * ROWS_A_PASS;
        ptx::cp_async(stage(slice).chunk(row, my_chunk), x_rows[i] + min(k, depth - 8),
                      k < depth && first_row + row < rows);
      }
    };

    ptx::release_next();
    for (int slice = from; slice < min(from + STAGES - 1, to); slice++) fetch_w(slice);
    ptx::await_previous();
    for (int slice = from; slice < from + STAGES - 1; slice++) {
      if (slice < to) fetch_x(slice);
      ptx::cp_async_commit();
    }

    const int warp_row = warp() % DOWN * 16 * M, warp_col = warp() / DOWN * 8 * N;
    float sums[M][N][4] = {};
    for (int slice = from; slice < to; slice++) {
      ptx::cp_async_wait<STAGES - 2>();
      __syncthreads();  // this slice has landed, and all are done with the stage of the one before
      if (int next = slice + STAGES - 1; next < to) fetch_w(next), fetch_x(next);
      ptx::cp_async_commit();
      multiply_tiles(sums, stage(slice).from(warp_row), stage(slice).from(ROWS + warp_col));
    }
    Sums::keep(sums, warp_row, warp_col);
  }
};
