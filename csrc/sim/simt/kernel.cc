#include "simt/kernel.h"

#include <dlfcn.h>

#include <cstdlib>

#include "error.h"

namespace sim {

static Kernels *loading;  // those of the library that is being loaded

Kernels &built_in_kernels() {
  static Kernels &all = *new Kernels;
  return all;
}

bool register_kernel(const Kernel &kernel) {
  if ((loading ? *loading : built_in_kernels()).emplace(kernel.name, kernel).second) return true;
  report(format("two kernels are named %s", kernel.name));
  abort();
}

Kernels &load_kernels(const char *path) {
  Kernels &kernels = *(loading = new Kernels);
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  loading = nullptr;
  REQUIRE(library, INVALID_IMAGE, "%s", dlerror());
  return kernels;
}

}  // namespace sim
