#pragma once

#include <cuda.h>

#include <map>

#include "driver/device.h"
#include "simt/kernel.h"

namespace sim {

struct Function {
  const Kernel &kernel;
  int max_shared_bytes = DEFAULT_SHARED_BYTES;
};

// A fatbin is only checked for code that the device could run, and then offers all the kernels that
// are compiled into the simulator. The image "host library:PATH" offers only those of that library.
struct Module {
  Kernels &kernels;
  std::map<const Kernel *, CUfunction> functions = {};
};

}  // namespace sim
