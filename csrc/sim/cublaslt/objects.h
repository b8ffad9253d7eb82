// The stand-in's handles and descriptors, and the way into each of its calls.
#pragma once

#include <cublasLt.h>

#include <functional>
#include <string>

#include "error.h"

namespace sim::lt {

struct Refusal {
  cublasStatus_t status;
  std::string reason;
};

// Throws CUBLAS_STATUS_<status>, with a printf-style reason, unless the condition holds.
#define LT_REQUIRE(condition, status, ...)                                                          \
  do {                                                                                              \
    if (!(condition)) throw ::sim::lt::Refusal{CUBLAS_STATUS_##status, ::sim::format(__VA_ARGS__)}; \
  } while (false)

// Runs the body of a call under the library's one lock, and returns the status of what it throws.
cublasStatus_t call(const char *name, const std::function<void()> &body);

struct Library {
  CUcontext context;
};

// Column-major.
struct Layout {
  cudaDataType type;
  int64_t rows, cols, ld;
};

struct Operation {
  int32_t transpose_a = CUBLAS_OP_N, transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void *bias = nullptr;
  int32_t bias_type = -1;  // that of D
  int32_t scale_modes[2] = {CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F,
                            CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F};  // of A and B
  const float *scales[2] = {};
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t alignment[4] = {256, 256, 256, 256};  // of A, B, C and D
};

// Each refuses a handle that is null or destroyed.
const Library &library_of(cublasLtHandle_t handle);
const Layout &layout_of(cublasLtMatrixLayout_t handle);
Operation &operation_of(cublasLtMatmulDesc_t handle);
Preference &preference_of(cublasLtMatmulPreference_t handle);

}  // namespace sim::lt
