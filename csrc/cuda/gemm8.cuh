// A product of 8-bit inputs with 8-bit weights on the tensor cores, for many rows.
#pragma once

#include "gemm.cuh"
#include "staged.cuh"

// A block of eight warps takes 128×128 outputs, from inputs that were staged in scratch in the FORM I8
// or E4M3. Each step starts from zero, and is scaled and added in float32. It needs 99 KiB of shared memory.
template <int FORM, class Args>
DEVICE void gemm8(const Params<Args> &p) {
  constexpr int SIDE = 128, STAGES = 3, PITCH = staged_pitch(FORM);
  using Sums = TileSums<float, SIDE, SIDE, 256>;
  using Bytes = Tile<float16, QUANT_BLOCK / 2>;  // ldmatrix gives two bytes as it gives one of these
  struct Stage {
    float16 codes[2 * SIDE][QUANT_BLOCK / 2];  // x's rows, then w's
    float scales[2 * SIDE];
  };
  const Args &a = p.args;
  const int rows = a.x.shape[0], n = a.w.shape[0], depth = a.x.shape[1], steps = step_count(a);
  const int2 first = banded_tile(rows, SIDE);
  const int chunk = threadIdx.x % 8;
  auto x_at = [&](int step, int row) {
    return reinterpret_cast<uint8_t *>(p.scratch) +
           (int64_t{step} * rows + min(first.x + row, rows - 1)) * PITCH;
  };
  auto w_at = [&](int row) { return WeightRow(a.w, min(first.y + row, n - 1), FORM == I8 ? I8 : FP8); };
  auto fetch = [&](int step) {
    const Bytes tile{shared<Stage>()[step % STAGES].codes[0]};
    ROLLED for (int row = threadIdx.x / 8; step < steps && row < SIDE; row += 32) {
      ptx::cp_async(tile.chunk(row, chunk), x_at(step, row) + 16 * chunk, true);
      // Past the end of k, other weights meet zeros.
      ptx::cp_async(tile.chunk(SIDE + row, chunk),
                    w_at(row).codes + min(step * QUANT_BLOCK + 16 * chunk, depth - 16), true);
    }
    ptx::cp_async_commit();
  };
  auto my_scale = [&](int step) {
    const WeightRow w = w_at(threadIdx.x % SIDE);
    const uint8_t *of_w = FORM == I8 ? w.row_scale : w.scales + 4 * step;
    return *reinterpret_cast<const float *>(threadIdx.x < SIDE ? x_at(step, threadIdx.x) + QUANT_BLOCK
                                                               : of_w);
  };

  await_inputs();
  ROLLED for (int step = 0; step < STAGES - 1; step++) fetch(step);
  const int warp_row = warp() % 2 * 64, warp_col = warp() / 2 * 32;
  float sums[4][4][4] = {};
  float scale = my_scale(0);
  ROLLED for (int step = 0; step < steps; step++) {
    Stage &stage = shared<Stage>()[step % STAGES];
    stage.scales[threadIdx.x] = scale;
    ptx::cp_async_wait<STAGES - 2>();
    __syncthreads();  // this step has landed, and all are done with the stage of the one before
    fetch(step + STAGES - 1);
    scale = my_scale(min(step + 1, steps - 1));

    const Bytes x = Bytes{stage.codes[0]}.from(warp_row), w = Bytes{stage.codes[0]}.from(SIDE + warp_col);
    uint32_t left[4][4], right[2][4][4];
    UNROLL for (int i = 0; i < 8; i++) w.load_b(right[i / 4][i % 4], i / 4 * 16, i % 4 * 16);
    UNROLL for (int m = 0; m < 4; m++) {
      if (first.x + warp_row + 16 * m >= rows) break;  // which also keeps ptxas from spilling
      UNROLL for (int k = 0; k < 4; k++) x.load_a(left[k], 16 * m, 16 * k);
      UNROLL for (int col = 0; col < 4; col++) {
        std::conditional_t<FORM == I8, int, float> part[4] = {};
        UNROLL for (int k = 0; k < 4; k++)
            ptx::mma_bytes(part, left[k], right[col / 2][k][col % 2 * 2], right[col / 2][k][col % 2 * 2 + 1]);
        const float *x_scales = stage.scales + warp_row + 16 * m,
                    *w_scales = stage.scales + SIDE + warp_col + 8 * col;
        UNROLL for (int e = 0; e < 4; e++) sums[m][col][e] +=
            part[e] * x_scales[sum_row(e / 2)] * w_scales[sum_col() + e % 2];
      }
    }
  }
  Sums::keep(sums, warp_row, warp_col);
  Sums::finish(a, first.x, first.y / 2);
}
