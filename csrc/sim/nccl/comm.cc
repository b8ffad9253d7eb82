#include "nccl/comm.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <mutex>
#include <set>
#include <thread>

#include "driver/library.h"

namespace sim::nccl {
namespace {

constexpr int VERSION = 22203;
constexpr size_t SHARED_BYTES = MAX_RANKS * sizeof(Seat);

// The shared memory is a file that the id's maker keeps open, so that no process leaves one behind.
struct Id {
  char mark[8] = "sim";
  int process, file;
};

std::mutex mutex;
std::set<void *> &comms = *new std::set<void *>;
std::string &last_error = *new std::string;

Seat *map_seats(const ncclUniqueId &unique) {
  Id id{};
  NCCL_REQUIRE(memcmp(&id.mark, &unique, sizeof id.mark) == 0, InvalidArgument,
               "the id is not from ncclGetUniqueId");
  memcpy(static_cast<void *>(&id), &unique, sizeof id);
  int file = open(format("/proc/%d/fd/%d", id.process, id.file).c_str(), O_RDWR | O_CLOEXEC);
  NCCL_REQUIRE(file >= 0, SystemError, "process %d, which made the id, is not on this host: %s", id.process,
               strerror(errno));
  void *seats = mmap(nullptr, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  NCCL_REQUIRE(seats != MAP_FAILED, SystemError, "mmap: %s", strerror(errno));
  return static_cast<Seat *>(seats);
}

bool wait_until(const std::function<bool()> &condition) {
  for (Deadline deadline; !condition(); std::this_thread::sleep_for(std::chrono::milliseconds(1)))
    if (deadline.passed()) return false;
  return true;
}

// Each process has simulated devices of its own, so only its own ranks can clash.
void await_rank(const Comm &comm, int rank) {
  const Seat &own = comm.seats[comm.rank], &other = comm.seats[rank];
  NCCL_REQUIRE(wait_until([&] { return other.ranks != 0; }), InvalidUsage, "rank %d never joined", rank);
  NCCL_REQUIRE(other.ranks == comm.ranks, InvalidUsage, "rank %d counts %d ranks, and rank %d counts %d",
               comm.rank, comm.ranks, rank, other.ranks.load());
  NCCL_REQUIRE(&other == &own || other.process != own.process || other.context != own.context, InvalidUsage,
               "ranks %d and %d are on one device", comm.rank, rank);
}

bool device_has_faulted() {
  size_t available, total;
  return cuMemGetInfo(&available, &total) != CUDA_SUCCESS;
}

}  // namespace

Deadline::Deadline() : end_(std::chrono::steady_clock::now() + std::chrono::seconds(tachoSimPatience())) {}

ncclResult_t call(const char *name, const std::function<void()> &body) {
  try {
    body();
    return ncclSuccess;
  } catch (const Refusal &refusal) {
    report(name + (": " + refusal.reason));
    std::lock_guard lock(mutex);
    last_error = refusal.reason;
    return refusal.result;
  }
}

Comm &comm_of(ncclComm_t handle) {
  std::lock_guard lock(mutex);
  NCCL_REQUIRE(comms.count(handle), InvalidArgument, "%p is not a communicator", static_cast<void *>(handle));
  Comm &comm = *reinterpret_cast<Comm *>(handle);
  NCCL_REQUIRE(!comm.ended, InvalidUsage, "the communicator has been aborted or destroyed");
  return comm;
}

}  // namespace sim::nccl

using namespace sim;
using namespace sim::nccl;

ncclResult_t ncclGetVersion(int *version) { return *version = VERSION, ncclSuccess; }

const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclSuccess ? "no error" : "refused by the simulator";
}

const char *ncclGetLastError(ncclComm_t) {
  thread_local char copy[512];
  std::lock_guard lock(mutex);
  snprintf(copy, sizeof copy, "%s", last_error.c_str());
  return copy;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *unique) {
  return call(__func__, [&] {
    Id id;
    id.process = getpid();
    id.file = memfd_create("tacho-simulator-nccl", MFD_CLOEXEC);
    NCCL_REQUIRE(id.file >= 0 && ftruncate(id.file, SHARED_BYTES) == 0, SystemError, "no shared memory: %s",
                 strerror(errno));
    *unique = {};
    memcpy(unique, &id, sizeof id);
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t *handle, int ranks, ncclUniqueId id, int rank) {
  return call(__func__, [&] {
    NCCL_REQUIRE(rank >= 0 && rank < ranks && ranks <= MAX_RANKS, InvalidArgument,
                 "there is no rank %d of %d; %d ranks are simulated at most", rank, ranks, MAX_RANKS);
    CUcontext context = nullptr;
    NCCL_REQUIRE(cuCtxGetCurrent(&context) == CUDA_SUCCESS && context, UnhandledCudaError,
                 "this thread has no current context");
    std::unique_ptr<Comm> comm(new Comm{map_seats(id), rank, ranks, context});
    Seat &seat = comm->seats[rank];
    NCCL_REQUIRE(seat.process.exchange(getpid()) == 0, InvalidUsage, "rank %d has joined already", rank);
    seat.context = context;
    seat.ranks = ranks;
    for (int other = 0; other < ranks; other++) await_rank(*comm, other);
    std::lock_guard lock(mutex);
    comms.insert(*handle = reinterpret_cast<ncclComm_t>(comm.release()));
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t *error) {
  return call(__func__, [&] { *error = comm_of(handle).late_error; });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return call(__func__, [&] {
    Comm &comm = comm_of(handle);
    NCCL_REQUIRE(comm.captured == 0, InvalidUsage, "a graph holds a collective, so this would never return");
    NCCL_REQUIRE(comm.queued == 0, InvalidUsage, "a collective is under way");
    comm.ended = comm.seats[comm.rank].destroyed = true;
  });
}

// As with the real library, the other ranks are not told.
ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return call(__func__, [&] {
    Comm &comm = comm_of(handle);
    comm.ended = true;
    NCCL_REQUIRE(wait_until([&] { return comm.captured == 0 || device_has_faulted(); }), InvalidUsage,
                 "a graph holds a collective, so this would never return");
  });
}
