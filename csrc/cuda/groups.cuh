// The picks of an op with experts, sorted into groups that each fill one tile.
//
// A pick is one expert of one row, numbered row·top + i. A group has up to `height` picks of one
// expert. In scratch each is `height` + 2 ints: the expert, how many picks it has, and those. Whatever
// the routing there are group_count of them, and the last ones are empty. A pick of NO_EXPERT is in none.
#pragma once

#include "linear.cuh"
#include "reduce.cuh"

template <class Args>
constexpr bool IS_GATED = std::is_same_v<Args, NormExpertsActArgs>;

// Of w, for each expert.
template <class Args>
DEVICE int rows_an_expert(const Args &a) {
  return int(a.y.shape[2]) * (IS_GATED<Args> ? 2 : 1);
}

template <class Args>
DEVICE int expert_count(const Args &a) {
  return int(a.w.shape[0]) / rows_an_expert(a);
}

template <class Args>
DEVICE int group_count(const Args &a, int height) {
  const int picks = a.y.shape[0] * a.y.shape[1];
  return min(picks, (picks + expert_count(a) * (height - 1)) / height);
}

template <class Args>
DEVICE int expert_of(const Args &a, int pick) {
  const int top = a.y.shape[1], id = get_int(a.chosen, row_at(a.chosen, pick / top) + pick % top);
  return EXPERT_IN(a.w, rows_an_expert(a), id);
}

// Where scratch is free again.
template <class Args>
DEVICE uint8_t *after_groups(const Params<Args> &p, int height) {
  return reinterpret_cast<uint8_t *>(p.scratch) +
         16 * ceil_div(group_count(p.args, height) * (height + 2), 4);
}

// One block writes the groups of one expert, with 128 bytes of shared memory and an int for each expert.
// Its picks come in any order, on which no sum depends.
template <class Args>
DEVICE void sort_picks(const Params<Args> &p, int expert, int height) {
  const Args &a = p.args;
  const int picks = a.y.shape[0] * a.y.shape[1], experts = expert_count(a);
  int *counts = shared<int>() + 32, *groups = reinterpret_cast<int *>(p.scratch);
  auto each_pick = [&](auto use) {
    constexpr int AT_ONCE = 8;
    ROLLED for (int first = threadIdx.x; first < picks; first += AT_ONCE * blockDim.x) {
      int chosen[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const int pick = first + i * blockDim.x;
        chosen[i] = pick < picks ? expert_of(a, pick) : NO_EXPERT;
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++) use(first + i * blockDim.x, chosen[i]);
    }
  };
  ROLLED for (int e = threadIdx.x; e <= expert; e += blockDim.x) counts[e] = 0;
  __syncthreads();
  each_pick([&](int, int e) {
    if (e != NO_EXPERT && e <= expert) atomicAdd(counts + e, 1);
  });
  __syncthreads();
  const int count = counts[expert];
  int before = 0;
  ROLLED for (int e = threadIdx.x; e < expert; e += blockDim.x) before += ceil_div(counts[e], height);
  before = block_sum(before, shared<int>());

  groups += before * (height + 2);
  const int mine = expert + 1 < experts ? ceil_div(count, height) : group_count(a, height) - before;
  ROLLED for (int g = threadIdx.x; g < mine; g += blockDim.x)
      groups[g * (height + 2)] = expert,
                           groups[g * (height + 2) + 1] = max(0, min(height, count - g * height));
  each_pick([&](int pick, int e) {
    if (e != expert) return;
    const int place = atomicAdd(counts + e, 1) - count;
    groups[place / height * (height + 2) + 2 + place % height] = pick;
  });
}

// One group as the arguments of a linear op, for the code that linear.cuh serves.
template <class Args>
struct Group {
  static constexpr int BAND = 8;
  const Args &op;
  const Tensor &w;
  struct {
    int shape[2];
  } x;
  const int *picks;
  int first_row;  // of w

  // Blocks go through the columns of BAND groups at a time, so that those in flight share their inputs
  // in the L2 cache. A block's group may be empty.
  DEVICE Group(const Params<Args> &p, int height) : op(p.args), w(op.w), x{{0, int(w.shape[1])}} {
    if (index() >= group_count(op, height)) return;
    const int *group = reinterpret_cast<const int *>(p.scratch) + index() * (height + 2);
    first_row = group[0] * rows_an_expert(op), x.shape[0] = group[1], picks = group + 2;
  }

  DEVICE int index() const { return blockIdx.y * BAND + blockIdx.x % BAND; }
  DEVICE int column_block() const { return blockIdx.x / BAND; }

  // Gives zeros to the picks of NO_EXPERT, in the block's `pairs` of columns. The block of each group,
  // empty or not, looks at `height` picks in their own order, which covers them all.
  DEVICE void clear_unchosen(int height, int pairs) const {
    const int top = op.y.shape[1], first = index() * height,
              end = min(first + height, int(op.y.shape[0]) * top);
    const int mine = first + threadIdx.x;
    if (!__syncthreads_or(mine < end && expert_of(op, mine) == NO_EXPERT)) return;
    const int cols = IS_GATED<Args> ? pairs : 2 * pairs, from = column_block() * cols;
    ROLLED for (int pick = first + warp(); pick < end; pick += blockDim.x / 32) {
      if (expert_of(op, pick) != NO_EXPERT) continue;
      ROLLED for (int col = from + lane(); col < min(from + cols, int(op.y.shape[2])); col += 32)
          put(op.y, head_at(op.y, pick / top, pick % top) + col, 0);
    }
  }

  // The row of the op and the place among its experts, for a row of the group.
  DEVICE int2 pick(int row) const {
    return make_int2(picks[row] / int(op.y.shape[1]), picks[row] % int(op.y.shape[1]));
  }

  // Takes the sums of a tile on to y. A thread has two pairs, so a warp's reads and stores have no gaps.
  template <class Sums>
  DEVICE void finish(int first_pair) const {
    constexpr int ACROSS = Sums::PAIRS / 2, COLS = IS_GATED<Args> ? 2 : 4;
    using Packed = std::conditional_t<IS_GATED<Args>, uint32_t, uint2>;
    const int pair = threadIdx.x % ACROSS * 2, col = (first_pair + pair) * COLS / 2,
              left = op.y.shape[2] - col;
    float4 bias = {};
    if constexpr (!IS_GATED<Args>) {
      auto of = [&](int i) { return i < left ? get(op.bias, first_row + col + i) : 0; };
      if (op.bias.data) bias = make_float4(of(0), of(1), of(2), of(3));
    }
    ROLLED for (int row = threadIdx.x / ACROSS; row < x.shape[0]; row += Sums::THREADS / ACROSS) {
      float4 v = reinterpret_cast<const float4 &>(Sums::sum(row, pair));
      if constexpr (IS_GATED<Args>)
        v.x = activate(op.activation, v.x) * v.y, v.y = activate(op.activation, v.z) * v.w;
      else
        v.x += bias.x, v.y += bias.y, v.z += bias.z, v.w += bias.w;
      const int64_t at = head_at(op.y, pick(row).x, pick(row).y) + col;
      Packed *to = reinterpret_cast<Packed *>(data<uint16_t>(op.y) + at);
      auto two = [&](float a, float b) {
        return op.y.type == F16 ? pack<float16>(a, b) : pack<bfloat16>(a, b);
      };
      if (left < COLS || (op.y.type != F16 && op.y.type != BF16) || uintptr_t(to) % sizeof *to != 0)
        ROLLED for (int i = 0; i < min(left, COLS); i++, v = {v.y, v.z, v.w}) put(op.y, at + i, v.x);
      else if constexpr (IS_GATED<Args>)
        *to = two(v.x, v.y);
      else
        *to = make_uint2(two(v.x, v.y), two(v.z, v.w));
    }
  }

  // A pair's rows of the expert's own matrix.
  DEVICE int2 columns(int pair) const {
    const int width = op.y.shape[2];
    return IS_GATED<Args> ? make_int2(pair, pair + width) : make_int2(2 * pair, min(2 * pair + 1, width - 1));
  }
};

template <class Args>
DEVICE int pair_count(const Group<Args> &g) {
  return ceil_div(rows_an_expert(g.op), 2);
}

template <class Args>
DEVICE int2 weight_rows(const Group<Args> &g, int pair) {
  const int2 own = g.columns(pair);
  return make_int2(g.first_row + own.x, g.first_row + own.y);
}

// The normed rows lie in scratch, `stride` apart; the others are the op's own.
template <class Args>
DEVICE int64_t input_at(const Group<Args> &g, int row, int64_t stride) {
  const int2 pick = g.pick(row);
  if constexpr (IS_GATED<Args>) return pick.x * stride;
  return head_at(g.op.x, pick.x, g.op.x.shape[1] > 1 ? pick.y : 0);
}
