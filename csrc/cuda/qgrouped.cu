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
//: takes    bias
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
#include "groups.cuh"
#include "qgemm.cuh"

// How many of x's vectors belong to a row.
template <class Args>
DEVICE int inputs_a_row(const Args &a) {
  return IS_GATED<Args> ? 1 : a.x.shape[1];
}

template <class Args>
DEVICE void sort_and_stage(const Params<Args> &p) {
  const Args &a = p.args;
  const int row = blockIdx.x - expert_count(a), inputs = inputs_a_row(a);
  const int form = staged_form(a.w);
  await_inputs();
  if (row < 0) {
    sort_picks(p, blockIdx.x, QUANT_SIDE);
  } else if constexpr (IS_GATED<Args>) {
    stage_row(after_groups(p, QUANT_SIDE), a, row, form);
  } else {
    MatmulArgs flat = {};  // whose every row is this one
    flat.x = {data<uint16_t>(a.x) + head_at(a.x, row / inputs, row % inputs),
              a.x.type,
              {a.x.shape[0] * inputs, a.x.shape[2]},
              {}};
    stage_row(after_groups(p, QUANT_SIDE), flat, row, form);
  }
}

template <class Run, class Args>
DEVICE void qgrouped(const Params<Args> &p) {
  await_inputs();
  const Group<Args> group(p, QUANT_SIDE);
  group.clear_unchosen(QUANT_SIDE, QuantSums::PAIRS);
  const int height = group.x.shape[0], inputs = inputs_a_row(p.args);
  if (height == 0) return;
  const int first_pair = group.column_block() * QuantSums::PAIRS;
  const uint8_t *staged = after_groups(p, QUANT_SIDE);
  int *sources = shared<int>();  // the staged row of each pick

  TileStream<Run> stream;
  stream.start(group, first_pair + 8 * warp(), 0, step_count(group), 1);
  if (int(threadIdx.x) < height)
    sources[threadIdx.x] = inputs > 1 ? group.picks[threadIdx.x] : group.pick(threadIdx.x).x;
  __syncthreads();
  multiply_staged(stream, reinterpret_cast<uint8_t *>(sources + QUANT_SIDE), height, [&](int step, int row) {
    return staged + (step * p.args.x.shape[0] * inputs + sources[row]) * TileStream<Run>::PITCH;
  });
  group.template finish<QuantSums>(first_pair);
}

#define QGROUPED(op, Args)                                                  \
  KERNEL(qgrouped_first_##op, 256, Params<Args>) { sort_and_stage(p); }     \
  KERNEL(qgrouped_##op##_int8, 128, Params<Args>) { qgrouped<Int8Run>(p); } \
  KERNEL(qgrouped_##op##_fp8, 128, Params<Args>) { qgrouped<Fp8Run>(p); }   \
  KERNEL(qgrouped_##op##_fp4, 128, Params<Args>) { qgrouped<Fp4Run>(p); }
QGROUPED(expert_matmul, ExpertMatmulArgs)
QGROUPED(norm_experts_act, NormExpertsActArgs)
