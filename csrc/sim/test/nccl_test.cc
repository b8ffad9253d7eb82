// The stand-in for NCCL.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "api.h"
#include "test/fixture.h"

namespace {

using Floats = std::vector<float>;

struct Rank : Gpu {
  ncclComm_t comm;
  int rank;

  Rank(ncclUniqueId id, int rank, int ranks, int device) : Gpu(device), rank(rank) {
    OK(ncclCommInitRank(&comm, ranks, id, rank));
  }

  ncclResult_t sum(void *x, size_t count, ncclDataType_t type = ncclFloat32) const {
    return ncclAllReduce(x, x, count, type, ncclSum, comm, stream);
  }

  ncclResult_t finish() const {
    ncclResult_t late;
    OK(sync());
    OK(ncclCommGetAsyncError(comm, &late));
    return late;
  }
};

ncclUniqueId new_id() {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  return id;
}

template <class Body>
void on_threads(int count, Body body) {
  set("DEVICES", "4");
  std::vector<std::thread> threads;
  for (int i = 0; i < count; i++) threads.emplace_back(body, i);
  for (std::thread &thread : threads) thread.join();
}

template <class Body>
void on_ranks(int ranks, Body body) {
  on_threads(ranks, [&, id = new_id()](int rank) { body(Rank(id, rank, ranks, rank)); });
}

// Both of two ranks must hear of the mismatch.
template <class Body>
void expect_mismatch(const char *text, Body body) {
  on_ranks(2, [&](const Rank &r) {
    body(r, r.upload(Floats(16, 1)));
    RETURNS(ncclInvalidUsage, r.finish());
  });
  EXPECT(has_printed(text));
}

}  // namespace

TEST(nccl_sums_and_gathers_across_processes) {
  constexpr int N = 40000;  // several pieces
  const ncclUniqueId id = new_id();
  const pid_t child = fork();
  const Rank r(id, child == 0, 2, 0);
  int *all = r.allocate(2 * N), *own = r.upload(count_from(r.rank * N, N));
  float *x = r.upload(Floats(N, 1 + r.rank));
  CUgraphExec graph = r.capture([&] {
    OK(ncclAllGather(own, all, 4 * N, ncclUint8, r.comm, r.stream));
    OK(r.sum(x, N));
  });
  for (int i = 0; i < 2; i++) OK(cuGraphLaunch(graph, r.stream));
  OK(r.finish());
  EXPECT(r.download(all, 2 * N) == count_from(0, 2 * N) && r.download(x, N) == Floats(N, 6));
  if (child == 0) _exit(0);
  int status;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

// In bfloat16 256 + 1 is 256, so the sum depends on where in the ring it starts.
TEST(nccl_rounds_after_each_addition) {
  using Bits = std::vector<uint16_t>;
  on_ranks(3, [](const Rank &r) {
    uint16_t *x = r.upload(Bits(3, r.rank == 0 ? 0x4380 : 0x3f80));
    OK(r.sum(x, 3, ncclBfloat16));
    EXPECT(r.download(x, 3) == Bits{0x4380, 0x4381, 0x4380});
  });
}

TEST(nccl_needs_no_thread_to_wait_on_the_other_devices) {
  float *sums[2];
  std::vector<Rank> first;
  on_ranks(2, [&](const Rank &r) {
    OK(r.sum(sums[r.rank] = r.upload(Floats{2}), 1));
    if (r.rank == 0) first.push_back(r);
  });
  OK(cuCtxSetCurrent(first[0].context));
  EXPECT(first[0].download(sums[0], 1) == Floats{4});
}

TEST(nccl_refuses_another_op) {
  expect_mismatch("but rank 1 runs ncclAllGather", [](const Rank &r, float *x) {
    OK(r.rank == 0 ? r.sum(x, 4) : ncclAllGather(x, x + 4, 4, ncclFloat32, r.comm, r.stream));
  });
}

TEST(nccl_refuses_another_count) {
  expect_mismatch("of 5 elements", [](const Rank &r, float *x) { OK(r.sum(x, 4 + r.rank)); });
}

TEST(nccl_refuses_another_type) {
  expect_mismatch("of type 9",
                  [](const Rank &r, float *x) { OK(r.sum(x, 4, r.rank ? ncclBfloat16 : ncclFloat16)); });
}

TEST(nccl_refuses_graphs_in_another_order) {
  expect_mismatch("(call 2, captured)", [](const Rank &r, float *x) {
    CUgraphExec graphs[2];
    for (CUgraphExec &graph : graphs) graph = r.capture([&] { OK(r.sum(x, 4)); });
    OK(cuGraphLaunch(graphs[r.rank], r.stream));
  });
}

TEST(nccl_refuses_a_graph_on_one_rank_only) {
  expect_mismatch("(call 1, not captured)", [](const Rank &r, float *x) {
    if (r.rank == 0) return OK(r.sum(x, 4));
    OK(cuGraphLaunch(r.capture([&] { OK(r.sum(x, 4)); }), r.stream));
  });
}

TEST(nccl_does_not_wait_for_a_rank_that_has_gone) {
  on_ranks(2, [](const Rank &r) {
    if (r.rank == 1) return OK(ncclCommDestroy(r.comm));
    OK(r.sum(r.allocate(1), 1));
    RETURNS(ncclRemoteError, r.finish());
  });
  EXPECT(has_printed("rank 1 never came to ncclAllReduce"));
}

TEST(nccl_does_not_wait_for_ever) {
  set("PATIENCE", "1");
  const Gpu gpu;
  ncclComm_t comm;
  RETURNS(ncclInvalidUsage, ncclCommInitRank(&comm, 2, new_id(), 0));
  EXPECT(has_printed("rank 1 never joined"));
}

TEST(nccl_refuses_ranks_that_clash) {
  ncclComm_t comm;
  on_threads(2, [&, id = new_id()](int rank) {
    const Gpu gpu;
    RETURNS(ncclInvalidUsage, ncclCommInitRank(&comm, 2, id, rank));
  });
  EXPECT(has_printed("are on one device"));

  const ncclUniqueId id = new_id();
  RETURNS(ncclUnhandledCudaError, ncclCommInitRank(&comm, 1, id, 0));
  const Rank r(id, 0, 1, 0);
  RETURNS(ncclInvalidUsage, ncclCommInitRank(&comm, 1, id, 0));
  RETURNS(ncclInvalidUsage, ncclCommInitRank(&comm, 2, id, 1));
  RETURNS(ncclInvalidArgument, ncclCommInitRank(&comm, 2, id, 2));
  RETURNS(ncclInvalidArgument, ncclCommInitRank(&comm, 1, {}, 0));
}

TEST(nccl_refuses_another_device_or_stream) {
  set("DEVICES", "2");
  const Gpu other(1);
  int *foreign = other.allocate(4);
  const Rank r(new_id(), 0, 1, 0);
  int *x = r.allocate(4);
  RETURNS(ncclUnhandledCudaError, r.sum(foreign, 4));
  RETURNS(ncclUnhandledCudaError, r.sum(x, 5));
  RETURNS(ncclUnhandledCudaError, ncclAllReduce(x, x, 4, ncclFloat32, ncclSum, r.comm, other.stream));
  RETURNS(ncclInvalidArgument, ncclAllReduce(x, x + 1, 2, ncclFloat32, ncclSum, r.comm, r.stream));
  OK(r.sum(x, 4));
  RETURNS(ncclInvalidUsage, ncclAllReduce(x, x, 4, ncclFloat32, ncclSum, r.comm, r.new_stream()));
  OK(cuCtxSetCurrent(other.context));
  RETURNS(ncclInvalidUsage, r.sum(x, 4));
}

TEST(nccl_outlives_its_graphs) {
  const Rank r(new_id(), 0, 1, 0);
  int *x = r.allocate(1);
  CUgraphExec graph = r.capture([&] { OK(r.sum(x, 1)); });
  RETURNS(ncclInvalidUsage, ncclCommDestroy(r.comm));
  OK(cuGraphExecDestroy(graph));
  OK(r.sum(x, 1));
  RETURNS(ncclInvalidUsage, ncclCommDestroy(r.comm));
  OK(r.finish());
  OK(ncclCommDestroy(r.comm));
  RETURNS(ncclInvalidUsage, r.sum(x, 1));
}

TEST(nccl_abort_ends_a_collective_and_then_refuses) {
  on_ranks(2, [](const Rank &r) {
    if (r.rank == 1) return;
    int *x = r.allocate(1);
    OK(r.sum(x, 1));
    std::thread aborter([&] { OK(ncclCommAbort(r.comm)); });
    OK(r.sync());
    aborter.join();
    RETURNS(ncclInvalidUsage, r.sum(x, 1));
    RETURNS(ncclInvalidUsage, ncclCommAbort(r.comm));
  });
}
