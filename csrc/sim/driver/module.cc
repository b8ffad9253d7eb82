#include "driver/module.h"

#include <cstring>

#include "driver/context.h"
#include "settings.h"
#include "simt/thread.h"

using namespace sim;

namespace {

// A fatbin as nvcc writes it: this header, then entries, each a header and some code.
struct FatbinHeader {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t body_bytes;
};

struct EntryHeader {
  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t body_bytes;
  uint32_t unused[3];
  uint32_t arch;
};

constexpr uint32_t FATBIN_MAGIC = 0xba55ed50;
constexpr uint16_t KIND_PTX = 1;

template <class T>
T read(const char *bytes) {
  T value;
  memcpy(&value, bytes, sizeof value);
  return value;
}

// PTX serves any later device; machine code, later ones of its own generation.
bool runs_on(const EntryHeader &entry, unsigned arch) {
  return entry.arch <= arch && (entry.kind == KIND_PTX || entry.arch / 10 == arch / 10);
}

void check_image(const char *image) {
  REQUIRE(read<uint32_t>(image) == FATBIN_MAGIC, INVALID_IMAGE, "the image is not a fatbin");
  auto fatbin = read<FatbinHeader>(image);
  for (uint64_t offset = 0; offset + sizeof(EntryHeader) <= fatbin.body_bytes;) {
    auto entry = read<EntryHeader>(image + fatbin.header_bytes + offset);
    REQUIRE(entry.header_bytes >= sizeof entry && entry.body_bytes < fatbin.body_bytes, INVALID_IMAGE,
            "the fatbin is damaged");
    if (runs_on(entry, settings().arch)) return;
    offset += entry.header_bytes + entry.body_bytes;
  }
  throw Error{CUDA_ERROR_NO_BINARY_FOR_GPU, ""};
}

Kernels &kernels_of(const char *image) {
  const char *prefix = "host library:";
  if (strncmp(image, prefix, strlen(prefix)) == 0) return load_kernels(image + strlen(prefix));
  check_image(image);
  return built_in_kernels();
}

}  // namespace

CUresult cuModuleLoadData(CUmodule *handle, const void *image) {
  return call_in_context(__func__, [&](Context &context) {
    CUmodule &result = pointee(handle);
    forbid_captures(context);
    result = context.modules.add(
        std::make_shared<Module>(Module{kernels_of(&pointee(static_cast<const char *>(image)))}));
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return call_in_context(__func__, [&](Context &context) {
    const Module &module = *context.modules.at(handle);
    forbid_captures(context);
    advance_all(context);
    for (const auto &[kernel, function] : module.functions) context.functions.remove(function);
    if (&module.kernels != &built_in_kernels())  // a graph may still launch them
      for (auto &[name, kernel] : module.kernels)
        kernel.body = [](const void *) { fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "its module was unloaded"); };
    context.modules.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction *handle, CUmodule module_handle, const char *name) {
  return call_in_context(__func__, [&](Context &context) {
    Module &module = *context.modules.at(module_handle);
    auto found = module.kernels.find(&pointee(name));
    if (found == module.kernels.end()) throw Error{CUDA_ERROR_NOT_FOUND, ""};
    const Kernel *kernel = &found->second;
    CUfunction &function = module.functions[kernel];
    if (!function) function = context.functions.add(std::make_shared<Function>(Function{*kernel}));
    pointee(handle) = function;
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return call_in_context(__func__, [&](Context &context) {
    Function &function = *context.functions.at(handle);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
      REQUIRE(value >= -1 && value <= 100, INVALID_VALUE, "a carve-out of %d%%", value);
      return;
    }
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, INVALID_VALUE,
            "attribute %d is read-only or not simulated", attribute);
    REQUIRE(value >= 0 && value <= opt_in_shared_bytes(), INVALID_VALUE,
            "kernel %s asks for %d bytes of shared memory; the device has %d", function.kernel.name, value,
            opt_in_shared_bytes());
    function.max_shared_bytes = value;
  });
}

CUresult cuFuncGetParamInfo(CUfunction handle, size_t index, size_t *offset, size_t *bytes) {
  return call_in_context(__func__, [&](Context &context) {
    const Function &function = *context.functions.at(handle);
    if (index > 0) throw Error{CUDA_ERROR_INVALID_VALUE, ""};  // how a caller counts the parameters
    pointee(offset) = 0;
    if (bytes) *bytes = function.kernel.parameter_bytes;
  });
}
