// Checks a launch and queues it.
#include <cstring>

#include "driver/context.h"
#include "driver/module.h"
#include "heap.h"
#include "settings.h"

using namespace sim;

namespace {

bool within(dim3 size, dim3 limit) {
  return size.x && size.y && size.z && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
}

void check_shape(const Launch &launch, const Function &function) {
  const char *name = launch.kernel->name;
  const dim3 grid = launch.grid, block = launch.block;
  REQUIRE(within(grid, {MAX_GRID_X, MAX_GRID_YZ, MAX_GRID_YZ}), INVALID_VALUE,
          "kernel %s: grid (%u, %u, %u) is empty or too large", name, grid.x, grid.y, grid.z);
  unsigned threads = block.x * block.y * block.z;
  REQUIRE(within(block, {MAX_THREADS, MAX_THREADS, MAX_BLOCK_Z}) && threads <= MAX_THREADS, INVALID_VALUE,
          "kernel %s: block (%u, %u, %u) is empty or too large", name, block.x, block.y, block.z);
  REQUIRE(threads <= launch.kernel->max_threads, INVALID_VALUE,
          "kernel %s: %u threads exceed its launch bound of %u", name, threads, launch.kernel->max_threads);
  REQUIRE(launch.shared_bytes <= static_cast<size_t>(function.max_shared_bytes), INVALID_VALUE,
          "kernel %s: %zu bytes of shared memory exceed its limit of %d, which cuFuncSetAttribute raises",
          name, launch.shared_bytes, function.max_shared_bytes);
}

// All devices' memory is one address space here, so the most that can be checked is what a kernel is given.
void refuse_foreign_memory(const Launch &launch, int device) {
  for (size_t at = 0; at + sizeof(uintptr_t) <= launch.parameter.size(); at += sizeof(uintptr_t)) {
    uintptr_t word;
    memcpy(&word, &launch.parameter[at], sizeof word);
    const Allocation *allocation = heap().find(word);
    REQUIRE(!allocation || allocation->pinned || allocation->device == device, INVALID_VALUE,
            "kernel %s on device %d is given %#lx, which is memory of device %d", launch.kernel->name, device,
            word, allocation->device);
  }
}

bool is_dependent(const CUlaunchConfig &config) {
  bool dependent = false;
  for (unsigned i = 0; i < config.numAttrs; i++) {
    const CUlaunchAttribute &attribute = (&pointee(config.attrs))[i];
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_IGNORE) continue;
    REQUIRE(attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, NOT_SUPPORTED,
            "launch attribute %d is not simulated", attribute.id);
    dependent = attribute.value.programmaticStreamSerializationAllowed;
  }
  REQUIRE(!dependent || settings().arch >= 90, NOT_SUPPORTED, "dependent launch needs sm_90");
  return dependent;
}

}  // namespace

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction handle, void **parameters, void **extra) {
  return call_in_context(__func__, [&](Context &context) {
    const CUlaunchConfig &c = pointee(config);
    const Function &function = *context.functions.at(handle);
    Stream &stream = stream_of(context, c.hStream);
    REQUIRE(!extra, NOT_SUPPORTED, "parameters in `extra` are not simulated");
    const char *parameter = &pointee(static_cast<const char *>(pointee(parameters)));
    Launch launch{&function.kernel,
                  {c.gridDimX, c.gridDimY, c.gridDimZ},
                  {c.blockDimX, c.blockDimY, c.blockDimZ},
                  c.sharedMemBytes,
                  is_dependent(c),
                  {parameter, parameter + function.kernel.parameter_bytes}};
    check_shape(launch, function);
    if (settings().devices > 1) refuse_foreign_memory(launch, context.device);
    submit(context, stream, std::move(launch));
    log_launch(context, stream, function.kernel.name);
  });
}
