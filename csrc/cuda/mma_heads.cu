// mma: a product for each head, in the tiles of gemm.cuh.
//
//   x  [rows, heads, k]   bfloat16
//   w  [heads·n, k]       the same type, row-major
//
// Mapping:   a block takes some rows of one head, and some of its columns.
// Bound:     memory up to about 100 rows, then multiply-adds.
// Numerics:  float32 sums in the order of k, with one rounding on store.
// Reference: kernels/matmul.go
//
//: name    mma
//: ops     head_matmul
//: rank    30
//: needs   is(w, bfloat16) && same(w, x, y)                "bfloat16 operands"
//: needs   k % 8 == 0 && n % 8 == 0 && aligned(x, w, y)    "rows aligned to 16 bytes"
//: let     height = pick(rows <= 16, 16, pick(rows <= 64, 64, 128))
//: let     cols = pick(height == 128, 128, 64)
//: launch  mma_head_matmul_{height}  grid(ceil(n, cols), ceil(rows, height), heads)  block(128)  shared(3 * (height + cols) * 8192 / cols * 2)
#include "gemm.cuh"

// One head as the arguments of a linear op, for the code that linear.cuh serves.
struct Head {
  const Tensor &w;
  struct {
    int shape[2];
  } x;
  int n;
};

DEVICE int pair_count(const Head &h) { return h.n / 2; }
DEVICE int2 weight_rows(const Head &h, int pair) {
  const int first = blockIdx.z * h.n + 2 * pair;
  return make_int2(first, first + 1);
}
DEVICE int64_t input_at(const Head &, int row, int64_t stride) { return row * stride; }

template <int HEIGHT, int COLS>
DEVICE void head_matmul(const HeadMatmulArgs &a) {
  using T = bfloat16;
  constexpr int DEPTH = 8192 / COLS;
  using G = Gemm<T, HEIGHT, COLS, DEPTH, 3, HEIGHT == 16 ? 1 : 2>;
  const Head head{a.w, {{int(a.x.shape[0]), int(a.x.shape[2])}}, int(a.y.shape[2])};
  const int first_row = blockIdx.y * HEIGHT, first_pair = blockIdx.x * G::PAIRS;
  G::multiply(head, data<T>(a.x) + head_at(a.x, 0, blockIdx.z), a.x.stride[0], first_row, first_pair, 0,
              ceil_div(head.x.shape[1], DEPTH));
  auto sum = [](int row, int pair) { return G::sum(row, pair); };
  G::each_sum(head, first_row, first_pair, sum, [&](int row, int pair, float2 v) {
    reinterpret_cast<uint32_t *>(
        data<T>(a.y) + head_at(a.y, first_row + row, blockIdx.z))[first_pair + pair] = pack<T>(v.x, v.y);
  });
}

KERNEL(mma_head_matmul_16, 128, Params<HeadMatmulArgs>) { head_matmul<16, 64>(p.args); }
KERNEL(mma_head_matmul_64, 128, Params<HeadMatmulArgs>) { head_matmul<64, 64>(p.args); }
KERNEL(mma_head_matmul_128, 128, Params<HeadMatmulArgs>) { head_matmul<128, 128>(p.args); }
