// grouped: the experts of many rows, sorted and padded to tiles, on the tensor cores.
//
//   x       [rows, k] or [rows, 1 or top, k]   16 bits
//   w       [experts·n, k]                     the same type, row-major
//   chosen  [rows, top]
//
// Mapping:   in a first kernel a block for each expert makes the groups of
//            groups.cuh, while others norm the rows. In the second a block takes
//            one group and some columns, and gathers the group's rows as it
//            fetches them. The grid is an upper bound, so one graph serves any
//            routing. The mean load of an expert sets the tiles' height.
// Bound:     memory up to about 100 rows an expert, then multiply-adds.
// Numerics:  float32 sums in the order of k. The normed rows are rounded, and so is the output.
// Reference: kernels/experts.go
//
//: ops      expert_matmul norm_experts_act
//: takes    bias
//: rank     40
//: needs    bits(w) == 16 && same(w, x, norm_weight)   "16-bit inputs of one type"
//: needs    k % 8 == 0 && aligned(x, w, norm_weight)   "rows aligned to 16 bytes"
//: let      experts = stacked / (n + 2 * width)
//: let      picks = rows * top
//: let      height = pick(picks <= 10 * experts, 16, pick(picks <= 128 * experts, 64, 128))
//: let      cols = pick(height == 16, 64, 128)
//: let      groups = min(picks, (picks + experts * (height - 1)) / height)
//: let      normed = pick(has(norm_weight), rows, 0)
//: scratch  16 * ceil(groups * (height + 2), 4) + 2 * normed * k
//: launch   grouped_first_{op}_{type(w)}  grid(experts + normed)  block(4 * height)  shared(128 + 4 * experts)
//: launch   grouped_{op}_{type(w)}_{height}  grid(8 * ceil(n + 2 * width, cols), ceil(groups, 8))  block(128)  shared(3 * (height + cols) * 8192 / cols * 2)
#include "gemm.cuh"
#include "groups.cuh"
#include "norm.cuh"

// The size of its blocks tells it the tiles' height.
template <class T, class Args>
DEVICE void sort_and_norm(const Params<Args> &p) {
  const Args &a = p.args;
  const int height = blockDim.x / 4, row = blockIdx.x - expert_count(a), depth = a.w.shape[1];
  await_inputs();
  if (row < 0)
    sort_picks(p, blockIdx.x, height);
  else if constexpr (IS_GATED<Args>)
    norm_row<T>(reinterpret_cast<T *>(after_groups(p, height)) + int64_t{row} * depth,
                data<T>(a.x) + row_at(a.x, row), data<T>(a.norm_weight), nullptr, depth, a.eps, false);
}

template <class T, int HEIGHT, class Args>
DEVICE void grouped(const Params<Args> &p) {
  constexpr int COLS = HEIGHT == 16 ? 64 : 128, DEPTH = 8192 / COLS;
  using G = Gemm<T, HEIGHT, COLS, DEPTH, 3, HEIGHT == 16 ? 1 : 2>;
  await_inputs();
  const Group<Args> group(p, HEIGHT);
  group.clear_unchosen(HEIGHT, G::PAIRS);
  if (group.x.shape[0] == 0) return;
  const int first_pair = group.column_block() * G::PAIRS, depth = group.x.shape[1];
  const T *x = IS_GATED<Args> ? reinterpret_cast<T *>(after_groups(p, HEIGHT)) : data<T>(p.args.x);
  G::multiply(group, x, depth, 0, first_pair, 0, ceil_div(depth, DEPTH));
  group.template finish<G>(first_pair);
}

#define GROUPED_OF(T, op, Args, HEIGHT) \
  KERNEL(grouped_##op##_##T##_##HEIGHT, 128, Params<Args>) { grouped<T, HEIGHT>(p); }
#define GROUPED(T, op, Args)                                                   \
  KERNEL(grouped_first_##op##_##T, 512, Params<Args>) { sort_and_norm<T>(p); } \
  GROUPED_OF(T, op, Args, 16) GROUPED_OF(T, op, Args, 64) GROUPED_OF(T, op, Args, 128)
FOR_16_BIT_TYPES(GROUPED, expert_matmul, ExpertMatmulArgs)
FOR_16_BIT_TYPES(GROUPED, norm_experts_act, NormExpertsActArgs)
