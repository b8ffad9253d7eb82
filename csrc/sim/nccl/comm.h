// The stand-in's communicators, whose ranks meet in memory that their processes share.
#pragma once

#include <cuda.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "api.h"
#include "error.h"

namespace sim::nccl {

struct Refusal {
  ncclResult_t result;
  std::string reason;
};

// Throws nccl<result>, with a printf-style reason, unless the condition holds.
#define NCCL_REQUIRE(condition, result, ...)                                                \
  do {                                                                                      \
    if (!(condition)) throw ::sim::nccl::Refusal{nccl##result, ::sim::format(__VA_ARGS__)}; \
  } while (false)

// Runs the body of a call, and returns the result of what it throws.
ncclResult_t call(const char *name, const std::function<void()> &body);

constexpr int MAX_RANKS = 16;
constexpr size_t PIECE_BYTES = 64 << 10;

// What the ranks of a collective must agree on.
struct Call {
  bool gathers, captured;
  ncclDataType_t type;
  uint64_t count;
  uint64_t number;  // among the communicator's calls, so that the graphs of two captures differ
};

// What one rank shows the others. A collective goes piece by piece, and a rank is never two ahead.
struct Seat {
  std::atomic<int> process;  // zero until it is taken
  std::atomic<int> ranks;    // zero until the rest is filled in
  CUcontext context;
  std::atomic<bool> destroyed;
  std::atomic<uint64_t> offered;  // pieces
  struct Piece {
    Call call;
    alignas(float) char bytes[PIECE_BYTES];
  } pieces[2];
};

// Where the real library would wait for ever, the stand-in waits until one of these has passed.
class Deadline {
 public:
  Deadline();
  bool passed() const { return std::chrono::steady_clock::now() > end_; }

 private:
  std::chrono::steady_clock::time_point end_;
};

// Never freed, so that a call after its end is refused.
struct Comm {
  Seat *seats;
  int rank, ranks;
  CUcontext context;

  std::atomic<ncclResult_t> late_error{ncclSuccess};
  std::atomic<bool> ended{false};
  std::atomic<int> queued{0}, captured{0};  // calls that a stream or a graph still holds

  // For the thread that makes the calls.
  std::optional<CUstream> stream = {};
  uint64_t calls = 0;

  // For the collective that is running.
  uint64_t pieces_done = 0;
  size_t bytes_done = 0;
  Deadline deadline = {};
};

// Refuses a handle that is not a live communicator's.
Comm &comm_of(ncclComm_t handle);

}  // namespace sim::nccl
