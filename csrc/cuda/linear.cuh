// What the five linear ops do with their sums, so that one kernel serves them all.
//
// Sums come in pairs: a gate and its up, the two halves of a rotation, or just
// neighbours. For an op's arguments,
//
//   pair_count(a)          is how many pairs a row has,
//   weight_rows(a, pair)   are the rows of w that give the pair's sums, and
//   Ending(a, row, pair)   takes those on to the outputs, through the bias.
#pragma once

#include "kernel.cuh"

template <class Args>
constexpr bool HAS_NORM = !std::is_same_v<Args, MatmulArgs> && !std::is_same_v<Args, MatmulAddArgs>;

template <class Args>
DEVICE int pair_count(const Args &a) {
  return (a.w.shape[0] + 1) / 2;
}

// The offset of a row of x, or of its normed copy.
template <class Args>
DEVICE int64_t input_at(const Args &, int row, int64_t stride) {
  return row * stride;
}

// The last pair of an odd number of rows has the last row twice.
template <class Args>
DEVICE int2 neighbours(const Args &a, int pair) {
  return make_int2(2 * pair, min(2 * pair + 1, int(a.w.shape[0]) - 1));
}

template <class Args>
DEVICE int2 weight_rows(const Args &a, int pair) {
  return neighbours(a, pair);
}

DEVICE bool is_gated(const NormMatmulActArgs &a) { return a.w.shape[0] != a.y.shape[1]; }

DEVICE int2 weight_rows(const NormMatmulActArgs &a, int pair) {
  return is_gated(a) ? make_int2(pair, pair + a.y.shape[1]) : neighbours(a, pair);
}

DEVICE int2 weight_rows(const NormQkvRopeArgs &a, int pair) {
  int half = a.q.shape[2] / 2, first = pair + pair / half * half;
  return make_int2(first, first + half);
}

DEVICE void put_pair(const Tensor &t, int64_t at, int2 cols, float2 v) {
  put(t, at + cols.x, v.x);
  if (cols.y != cols.x) put(t, at + cols.y, v.y);
}

// An element of t, whose type is T; or, if T is float, any.
template <class T>
DEVICE T element(const Tensor &t, int64_t i) {
  if constexpr (std::is_same_v<T, float>)
    return get(t, i);
  else
    return data<T>(t)[i];
}

// It loads all that it needs when it is made, after the wait for the previous
// kernel, so that those loads can pass while the sums are still being worked out.
// The bias and the residual are elements of T.
template <class T, class Args>
struct Ending {
  static constexpr bool ROTATES = std::is_same_v<Args, NormQkvRopeArgs>,
                        ADDS = std::is_same_v<Args, MatmulAddArgs>;
  int row, slot;
  int2 cols;
  T bias[2] = {}, residual[2] = {};
  float cos = 1, sin = 0;

  Ending() = default;

  DEVICE Ending(const Args &a, int row, int pair) : row(row), cols(weight_rows(a, pair)) {
    if (a.bias.data) bias[0] = element<T>(a.bias, cols.x), bias[1] = element<T>(a.bias, cols.y);
    if constexpr (ADDS) {
      const int64_t at = row_at(a.residual, row);
      residual[0] = element<T>(a.residual, at + cols.x), residual[1] = element<T>(a.residual, at + cols.y);
    }
    if constexpr (ROTATES) {
      const int dim = a.q.shape[2], at = cols.x % dim;
      slot = get_int(a.slots, row);
      if (a.angles.data && cols.x < (a.q.shape[1] + a.k_cache.shape[2]) * dim) {
        const float *angles = data<float>(a.angles) + row_at(a.angles, row);
        cos = angles[at], sin = angles[at + dim / 2];
      }
    }
  }

  DEVICE void finish(const Args &a, float2 v) const {
    v.x += float(bias[0]), v.y += float(bias[1]);
    if constexpr (ADDS) v.x += float(residual[0]), v.y += float(residual[1]);
    if constexpr (ROTATES) {
      store_head(a, make_float2(v.x * cos - v.y * sin, v.y * cos + v.x * sin));
    } else if constexpr (!std::is_same_v<Args, NormMatmulActArgs>) {
      put_pair(a.y, row_at(a.y, row), cols, v);
    } else if (v.x = activate(a.activation, v.x); is_gated(a)) {
      put(a.y, row_at(a.y, row) + cols.x, v.x * v.y);
    } else {
      put_pair(a.y, row_at(a.y, row), cols, make_float2(v.x, activate(a.activation, v.y)));
    }
  }

 private:
  // The head size is even, and there is no norm of queries and keys.
  DEVICE void store_head(const Args &a, float2 v) const {
    const int heads = a.q.shape[1], kv_heads = a.k_cache.shape[2], dim = a.q.shape[2], head = cols.x / dim;
    const int2 at = make_int2(cols.x - head * dim, cols.y - head * dim);
    if (head < heads)
      put_pair(a.q, head_at(a.q, row, head), at, v);
    else if (head < heads + kv_heads)
      put_pair(a.k_cache, slot_at(a.k_cache, slot, head - heads), at, v);
    else
      put_pair(a.v_cache, slot_at(a.v_cache, slot, head - heads - kv_heads), at, v);
  }
};

// Instantiates `define(type, op, Args)` for both 16-bit types.
#define FOR_OPS_WITHOUT_NORM(define)           \
  FOR_16_BIT_TYPES(define, matmul, MatmulArgs) \
  FOR_16_BIT_TYPES(define, matmul_add, MatmulAddArgs)
#define FOR_OPS_WITH_NORM(define)                              \
  FOR_16_BIT_TYPES(define, norm_matmul, NormMatmulArgs)        \
  FOR_16_BIT_TYPES(define, norm_matmul_act, NormMatmulActArgs) \
  FOR_16_BIT_TYPES(define, norm_qkv_rope, NormQkvRopeArgs)

// Instantiates `define(op, Args)`, for kernels that look at the activations' type as they run.
#define FOR_PRODUCTS_OF_ANY_TYPE(define) define(matmul, MatmulArgs) define(matmul_add, MatmulAddArgs)
#define FOR_OPS_OF_ANY_TYPE(define)                                                                \
  define(matmul, MatmulArgs) define(matmul_add, MatmulAddArgs) define(norm_matmul, NormMatmulArgs) \
      define(norm_matmul_act, NormMatmulActArgs) define(norm_qkv_rope, NormQkvRopeArgs)
