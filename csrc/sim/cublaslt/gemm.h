// The arithmetic of the cuBLASLt stand-in.
#pragma once

#include <library_types.h>

#include <cstddef>
#include <cstdint>

namespace sim {

inline size_t element_bytes(cudaDataType type) {
  return type == CUDA_R_32F ? 4 : type == CUDA_R_8F_E4M3 ? 1 : 2;
}

// Element (i, j) is at i * row_step + j * col_step.
struct Matrix {
  void *data;
  cudaDataType type;  // f32, f16, bf16, or for a and b e4m3
  int64_t row_step, col_step;
};

// d = alpha·a·b + beta·c + bias, summed in f32 and rounded once. a is m×k and b is k×n.
struct Gemm {
  int64_t m, n, k;
  float alpha, beta;  // c is not read if beta is 0
  Matrix a, b, c, d;
  Matrix bias;                       // may have no data
  const float *a_scales, *b_scales;  // with e4m3: [k / 128, m] and [k / 128, n]
};

void run_gemm(const Gemm &gemm);

}  // namespace sim
