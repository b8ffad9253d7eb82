#include "cublaslt/objects.h"

#include <cstring>
#include <mutex>
#include <set>

namespace sim::lt {
namespace {

// A handle is the address of its object.
template <class T>
std::set<void *> &live() {
  static auto &objects = *new std::set<void *>;
  return objects;
}

template <class T, class Handle>
void create(Handle *handle, const T &object) {
  LT_REQUIRE(handle, INVALID_VALUE, "the pointer for the result is null");
  *handle = static_cast<Handle>(*live<T>().insert(new T(object)).first);
}

template <class T>
T &find(void *handle) {
  LT_REQUIRE(live<T>().count(handle), INVALID_VALUE, "%p is not a live descriptor of the right kind", handle);
  return *static_cast<T *>(handle);
}

template <class T>
void destroy(const T &object) {
  live<T>().erase(const_cast<T *>(&object));
  delete &object;
}

struct Attribute {
  const void *value;
  size_t bytes;

  template <class T>
  T as() const {
    LT_REQUIRE(value && bytes == sizeof(T), INVALID_VALUE, "the attribute takes %zu bytes, not %zu",
               sizeof(T), value ? bytes : 0);
    T result;
    memcpy(&result, value, sizeof result);
    return result;
  }
};

}  // namespace

cublasStatus_t call(const char *name, const std::function<void()> &body) {
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  try {
    body();
    return CUBLAS_STATUS_SUCCESS;
  } catch (const Refusal &refusal) {
    if (!refusal.reason.empty()) report(name + (": " + refusal.reason));
    return refusal.status;
  }
}

const Library &library_of(cublasLtHandle_t handle) {
  LT_REQUIRE(live<Library>().count(handle), NOT_INITIALIZED, "the handle is not from cublasLtCreate");
  return find<Library>(handle);
}

const Layout &layout_of(cublasLtMatrixLayout_t handle) { return find<Layout>(handle); }
Operation &operation_of(cublasLtMatmulDesc_t handle) { return find<Operation>(handle); }
Preference &preference_of(cublasLtMatmulPreference_t handle) { return find<Preference>(handle); }

}  // namespace sim::lt

using namespace sim::lt;

const char *cublasLtGetStatusName(cublasStatus_t status) {
#define NAME(constant) \
  if (status == constant) return #constant
  NAME(CUBLAS_STATUS_SUCCESS);
  NAME(CUBLAS_STATUS_NOT_INITIALIZED);
  NAME(CUBLAS_STATUS_INVALID_VALUE);
  NAME(CUBLAS_STATUS_EXECUTION_FAILED);
  NAME(CUBLAS_STATUS_NOT_SUPPORTED);
  return "<unknown>";
}

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  return call(__func__, [&] {
    CUcontext context = nullptr;
    LT_REQUIRE(cuCtxGetCurrent(&context) == CUDA_SUCCESS && context, NOT_INITIALIZED,
               "this thread has no current context");
    create(handle, Library{context});
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return call(__func__, [&] { destroy(library_of(handle)); });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *handle, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  return call(__func__, [&] {
    LT_REQUIRE(rows <= INT32_MAX && cols <= INT32_MAX && ld <= INT32_MAX, NOT_SUPPORTED,
               "a size exceeds 31 bits");
    create(handle, Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), ld});
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return call(__func__, [&] { destroy(layout_of(handle)); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *handle, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return call(__func__, [&] {
    LT_REQUIRE(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, NOT_SUPPORTED,
               "only CUBLAS_COMPUTE_32F is simulated, and its scale type is CUDA_R_32F");
    create(handle, Operation{});
  });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t name, const void *value,
                                              size_t bytes) {
  return call(__func__, [&] {
    Operation &operation = operation_of(handle);
    const Attribute attribute{value, bytes};
    if (name == CUBLASLT_MATMUL_DESC_TRANSA)
      operation.transpose_a = attribute.as<int32_t>();
    else if (name == CUBLASLT_MATMUL_DESC_TRANSB)
      operation.transpose_b = attribute.as<int32_t>();
    else if (name == CUBLASLT_MATMUL_DESC_EPILOGUE)
      operation.epilogue = attribute.as<uint32_t>();
    else if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
      operation.bias = attribute.as<void *>();
    else if (name == CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE)
      operation.bias_type = attribute.as<int32_t>();
    else if (name == CUBLASLT_MATMUL_DESC_A_SCALE_MODE || name == CUBLASLT_MATMUL_DESC_B_SCALE_MODE)
      operation.scale_modes[name == CUBLASLT_MATMUL_DESC_B_SCALE_MODE] = attribute.as<int32_t>();
    else if (name == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER || name == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER)
      operation.scales[name == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER] = attribute.as<const float *>();
    else
      LT_REQUIRE(false, NOT_SUPPORTED, "attribute %d is not simulated", name);
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return call(__func__, [&] { destroy(operation_of(handle)); });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *handle) {
  return call(__func__, [&] { create(handle, Preference{}); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t bytes) {
  return call(__func__, [&] {
    Preference &preference = preference_of(handle);
    const Attribute attribute{value, bytes};
    if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      preference.workspace_bytes = attribute.as<uint64_t>();
    else if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
      attribute.as<uint32_t>();  // the one algorithm splits no sum
    else if (name >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES &&
             name <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)
      preference.alignment[name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES] = attribute.as<uint32_t>();
    else
      LT_REQUIRE(false, NOT_SUPPORTED, "attribute %d is not simulated", name);
  });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return call(__func__, [&] { destroy(preference_of(handle)); });
}
