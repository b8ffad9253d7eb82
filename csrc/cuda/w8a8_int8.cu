// w8a8_int8: int8 weights on the integer tensor cores, for many rows.
//
//   x  [rows, k]   16 bits
//   w  [n, k]      int8
//
// Mapping:   a first kernel quantises x into scratch, in steps of 128 inputs.
//            Then as gemm: 128×128 outputs to a block, over three stages.
// Bound:     multiply-adds.
// Numerics:  as the reference, with exact sums within a step and float32 across them.
// Reference: kernels/matmul.go, kernels/fused.go
//
//: ops      matmul matmul_add
//: rank     28
//: needs    is(w, int8)                 "int8 weights"
//: needs    rows > 256                  "over 256 rows"
//: needs    bits(x) == 16               "16-bit inputs"
//: needs    k % 32 == 0 && aligned(x)   "k a multiple of 32, and rows aligned to 16 bytes"
//: scratch  ceil(k, 128) * rows * 192
//: launch   w8a8_int8_first_{op}  grid(rows)  block(256)
//: launch   w8a8_int8_{op}  grid(ceil(rows, 128) * ceil(n, 128))  block(256)  shared(99 * 1024)
#include "gemm8.cuh"

#define W8A8_INT8(op, Args)                                                    \
  KERNEL(w8a8_int8_first_##op, 256, Params<Args>) { stage_to_scratch(p, I8); } \
  KERNEL(w8a8_int8_##op, 256, Params<Args>) { gemm8<I8>(p); }
FOR_PRODUCTS_OF_ANY_TYPE(W8A8_INT8)
