// gemm: a pipelined matrix product on the tensor cores, for many rows.
//
//   x  [rows, k]   16 bits
//   w  [n, k]      the same type, row-major
//
// Mapping:   a block takes 128×128 outputs and each warp 64×64, over three
//            stages of 64 inputs. Consecutive blocks walk down a band of eight
//            tiles, so that those in flight share their inputs in the L2 cache.
// Bound:     multiply-adds.
// Numerics:  float32 sums in the order of k, with one rounding on store.
// Reference: kernels/matmul.go, kernels/fused.go
//
//: ops     matmul matmul_add
//: rank    20
//: needs   bits(w) == 16 && same(w, x, bias, residual)   "16-bit inputs of one type"
//: needs   k % 8 == 0 && aligned(x, w)                   "rows aligned to 16 bytes"
//: launch  gemm_{op}_{type(w)}  grid(ceil(rows, 128) * ceil(n, 128))  block(128)  shared(3 * 256 * 64 * 2)
#include "gemm.cuh"

template <class T, class Args>
DEVICE void gemm(const Args &a) {
  constexpr int SIDE = 128, DEPTH = 64;
  using G = Gemm<T, SIDE, SIDE, DEPTH, 3, 2>;
  const int2 first = banded_tile(a.x.shape[0], SIDE);
  const int first_row = first.x, first_pair = first.y / 2;

  G::multiply(a, data<T>(a.x), a.x.stride[0], first_row, first_pair, 0, ceil_div(int(a.x.shape[1]), DEPTH));
  G::finish(a, first_row, first_pair);
}

#define GEMM(T, op, Args) \
  KERNEL(gemm_##op##_##T, 128, Params<Args>) { gemm<T>(p.args); }
FOR_OPS_WITHOUT_NORM(GEMM)
