// The file that TACHO_SIM_LOG names, which the driver and the NVTX recorder share.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

namespace sim {

// Appends a line in one write, so that the lines of both libraries keep their order.
inline void append_to_log(std::string line) {
  static const char *const path = getenv("TACHO_SIM_LOG");
  if (!path || !*path) return;
  static const int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  line += '\n';
  if (file >= 0 && write(file, line.data(), line.size()) == ssize_t(line.size())) return;
  fprintf(stderr, "simulator: TACHO_SIM_LOG=%s cannot be written\n", path);
  abort();
}

}  // namespace sim
