// vector: the sum of a row's experts, with 16-byte accesses.
//
// Mapping:   a thread takes eight elements of a row.
// Bound:     memory.
// Numerics:  float32 sums in the order of the row's experts, with one rounding on store.
// Reference: kernels/experts.go
//
//: name    vector
//: ops     combine
//: rank    30
//: needs   bits(x) == 16 && same(x, y, residual)   "16-bit operands of one type"
//: needs   n % 8 == 0 && aligned(x, y, residual)   "rows aligned to 16 bytes"
//: launch  vector_combine_{type(x)}  grid(rows, ceil(n, 1024))  block(128)
#include "kernel.cuh"

template <class T>
DEVICE void combine(const CombineArgs &a) {
  const int row = blockIdx.x, col = 8 * (blockIdx.y * blockDim.x + threadIdx.x), top = a.x.shape[1];
  await_inputs();
  if (col >= a.y.shape[1]) return;
  Eight<T> sum(data<T>(a.residual) + row_at(a.residual, row) + col);
  for (int i = 0; i < top; i++) {
    const float share = data<float>(a.shares)[row_at(a.shares, row) + i];
    const Eight<T> x(data<T>(a.x) + head_at(a.x, row, i) + col);
    UNROLL for (int j = 0; j < 8; j++) sum.v[j] += share * x.v[j];
  }
  sum.store(data<T>(a.y) + row_at(a.y, row) + col);
}

#define VECTOR_COMBINE(T, unused) \
  KERNEL(vector_combine_##T, 128, Params<CombineArgs>) { combine<T>(p.args); }
FOR_16_BIT_TYPES(VECTOR_COMBINE, )
