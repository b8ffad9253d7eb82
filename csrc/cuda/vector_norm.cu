// vector: RMSNorm or LayerNorm of whole rows, alone or added to a residual, with 16-byte accesses.
//
// Mapping:   a block takes a row, and reads it again from the cache for each pass.
// Bound:     memory.
// Numerics:  float32, with one rounding on store.
// Reference: kernels/norm.go, kernels/fused.go
//
//: name    vector
//: ops     norm norm_add
//: rank    30
//: needs   heads <= 1                                            "whole rows"
//: needs   bits(x) == 16 && same(x, y, bias, residual)           "16-bit operands of one type"
//: needs   same(x, weight) || bits(weight) == 32                 "a weight of that type or of float32"
//: needs   n % 8 == 0 && aligned(x, y, weight, bias, residual)   "rows aligned to 16 bytes"
//: launch  vector_{op}_{type(x)}  grid(rows)  block(min(256, 32 * ceil(n, 256)))  shared(128)
#include "norm.cuh"

template <class T, class Args>
DEVICE void vector_norm(const Args &a) {
  constexpr bool ADDS = std::is_same_v<Args, NormAddArgs>;
  auto row = [](const Tensor &t) { return data<T>(t) + row_at(t, blockIdx.x); };
  const T *residual = nullptr;
  if constexpr (ADDS) residual = row(a.residual);
  await_inputs();
  norm_row<T>(row(a.y), row(a.x), a.weight, data<T>(a.bias), a.x.shape[ADDS ? 1 : 2], a.eps, a.center,
              residual);
}

#define VECTOR_NORM(T, op, Args) \
  KERNEL(vector_##op##_##T, 256, Params<Args>) { vector_norm<T>(p.args); }
FOR_16_BIT_TYPES(VECTOR_NORM, norm, NormArgs)
FOR_16_BIT_TYPES(VECTOR_NORM, norm_add, NormAddArgs)
