// qgrouped: grouped.cu's sorted tiles, for quantised experts that are widened in registers.
//
//   x       [rows, k] or [rows, 1 or top, k]   16 bits
//   w       [experts·n, k]                     fp8, mxfp4, nvfp4 or int8
//   chosen  [rows, top]
//
// Mapping:   in a first kernel a block for each expert makes the groups of
//            groups.cuh, while others stage x. In the second a block takes one
//            group of up to 64 picks and 64 of its expert's rows, as in qsplitk.cu.
// Bound:     memory, up to about 64 rows an expert.
// Numerics:  see staged.cuh; float32 sums in the order of k.
// Reference: kernels/experts.go
//
//: ops      expert_matmul norm_experts_act
//: rank     25
//: needs    bits(w) <= 8                             "quantised weights"
//: needs    bits(x) == 16 && same(x, norm_weight)    "16-bit inputs of one type"
//: needs    k % 32 == 0 && aligned(x, norm_weight)   "k a multiple of 32, and rows aligned to 16 bytes"
//: let      experts = stacked / (n + 2 * width)
//: let      groups = min(rows * top, (rows * top + experts * 63) / 64)
//: let      staged = rows * max(inputs, 1)
//: let      pitch = pick(is(w, int8), 192, 320)
//: let      across = 8 * ceil(n + 2 * width, 64)
//: let      bytes = 3 * min(ceil(rows * top, 8) * 8, 64) * pitch + 256
//: scratch  16 * ceil(groups * 66, 4) + ceil(k, 128) * staged * pitch
//: launch   qgrouped_first_{op}      grid(experts + staged)  block(256)  shared(128 + 4 * experts)
//: launch   qgrouped_{op}_{type(w)}  grid(across, ceil(groups, 8))  block(128)  shared(bytes)  when(bits(w) == 8)
//: launch   qgrouped_{op}_fp4        grid(across, ceil(groups, 8))  block(128)  shared(bytes)  when(bits(w) == 4)
#include "gemm.cuh"
#include "groups.cuh"
#include "qstream.cuh"

constexpr int SIDE = 64, STAGES = 3;
using Sums = TileSums<float, SIDE, SIDE>;

// How many of x's vectors belong to a row.
template <class Args>
DEVICE int inputs_a_row(const Args &a) {
  return IS_GATED<Args> ? 1 : a.x.shape[1];
}

template <class Args>
DEVICE void sort_and_stage(const Params<Args> &p) {
  const Args &a = p.args;
  const int row = blockIdx.x - expert_count(a), inputs = inputs_a_row(a);
  const int form = a.w.type == I8 ? I8 : a.w.type == FP8 ? FP8 : MXFP4;
  await_inputs();
  if (row < 0) {
    sort_picks(p, blockIdx.x, SIDE);
  } else if constexpr (IS_GATED<Args>) {
    stage_row(after_groups(p, SIDE), a, row, form);
  } else {
    MatmulArgs flat = {};  // whose every row is this one
    flat.x = {data<uint16_t>(a.x) + head_at(a.x, row / inputs, row % inputs),
              a.x.type,
              {a.x.shape[0] * inputs, a.x.shape[2]},
              {}};
    stage_row(after_groups(p, SIDE), flat, row, form);
  }
}

template <class Run, class Args>
DEVICE void qgrouped(const Params<Args> &p) {
  using Stream = QuantStream<Run, Run::FORM == MXFP4 ? 4 : 2>;  // as many bytes in flight
  constexpr int PITCH = Stream::PITCH, CHUNKS = Stream::SCALE_AT / 16 + 1;
  await_inputs();
  const Group<Args> group(p, SIDE);
  group.clear_unchosen(SIDE, Sums::PAIRS);
  const int height = group.x.shape[0], steps = step_count(group), inputs = inputs_a_row(p.args);
  if (height == 0) return;
  const int first_pair = group.column_block() * Sums::PAIRS, stage_bytes = ceil_div(height, 8) * 8 * PITCH;
  const uint8_t *staged = after_groups(p, SIDE);
  int *sources = shared<int>();  // the staged row of each pick
  auto stage = [&](int step) {
    return reinterpret_cast<uint8_t *>(sources + SIDE) + step % STAGES * stage_bytes;
  };
  auto fetch = [&](int step) {
    ROLLED for (int i = threadIdx.x; step < steps && i < height * CHUNKS; i += Sums::THREADS) {
      const int row = i / CHUNKS, at = i % CHUNKS * 16;
      ptx::cp_async(stage(step) + row * PITCH + at,
                    staged + (step * p.args.x.shape[0] * inputs + sources[row]) * PITCH + at, true);
    }
    ptx::cp_async_commit();
  };

  Stream stream;
  stream.start(group, first_pair + 8 * warp(), 0, steps, 1);
  if (int(threadIdx.x) < height)
    sources[threadIdx.x] = inputs > 1 ? group.picks[threadIdx.x] : group.pick(threadIdx.x).x;
  __syncthreads();
  ROLLED for (int step = 0; step < STAGES - 1; step++) fetch(step);
  PairSums sums[SIDE / 8];
  stream.multiply(sums, height, [&](int step) {
    ptx::cp_async_wait<STAGES - 2>();
    __syncthreads();  // this step has landed, and all are done with the stage of the one before
    fetch(step + STAGES - 1);
    return stage(step);
  });

  __syncthreads();
  UNROLL for (int i = 0; i < SIDE / 4; i++) {
    if (const int row = i / 2 * 8 + sum_col() + i % 2; row < height)
      Sums::sum(row, threadIdx.x / 4) = make_float2(sums[i / 2][i % 2], sums[i / 2][i % 2 + 2]);
  }
  __syncthreads();
  group.template finish<Sums>(first_pair);
}

#define QGROUPED(op, Args)                                                  \
  KERNEL(qgrouped_first_##op, 256, Params<Args>) { sort_and_stage(p); }     \
  KERNEL(qgrouped_##op##_int8, 128, Params<Args>) { qgrouped<Int8Run>(p); } \
  KERNEL(qgrouped_##op##_fp8, 128, Params<Args>) { qgrouped<Fp8Run>(p); }   \
  KERNEL(qgrouped_##op##_fp4, 128, Params<Args>) { qgrouped<Fp4Run>(p); }
QGROUPED(expert_matmul, ExpertMatmulArgs)
QGROUPED(norm_experts_act, NormExpertsActArgs)
