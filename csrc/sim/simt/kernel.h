// The kernels that are compiled into the simulator, or into a library that it loads.
#pragma once

#include <cstddef>
#include <map>
#include <string>

namespace sim {

struct Kernel {
  const char *name;
  unsigned max_threads;
  size_t parameter_bytes;
  void (*body)(const void *parameter);
};

// For static initialisers. Returns true.
bool register_kernel(const Kernel &kernel);

using Kernels = std::map<std::string, Kernel>;

Kernels &built_in_kernels();

// Loads a library that host-compiler made, for good. Throws Error if it cannot.
Kernels &load_kernels(const char *path);

}  // namespace sim
