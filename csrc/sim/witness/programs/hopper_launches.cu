// Launches that need Hopper: clusters with distributed shared memory, and dependent launch.
#include <cooperative_groups.h>
#include <cuda.h>

#include <cuda/ptx>

#include "status.cuh"

namespace cg = cooperative_groups;

constexpr int THREADS = 64;

// Each block reads the next block's shared memory, writes to the one before, and adds to the first.
__device__ void pass_round(const int *in, int *read, int *written, int *totals) {
  __shared__ int mine[THREADS], inbox[THREADS], total;
  const cg::cluster_group cluster = cg::this_cluster();
  const unsigned rank = cluster.block_rank(), size = cluster.num_blocks();
  const int t = threadIdx.x, i = blockIdx.x * THREADS + t;
  mine[t] = in[i];
  if (t == 0) total = 0;
  cluster.sync();
  read[i] = cluster.map_shared_rank(mine, (rank + 1) % size)[t];
  cluster.map_shared_rank(inbox, (rank + size - 1) % size)[t] = -in[i];
  atomicAdd(cluster.map_shared_rank(&total, 0), in[i]);
  cluster.sync();
  written[i] = inbox[t];
  if (cluster.thread_rank() == 0) totals[cg::this_grid().cluster_rank()] = total;
}

__global__ void in_any_cluster(const int *in, int *read, int *written, int *totals) {
  pass_round(in, read, written, totals);
}

__global__ void __cluster_dims__(2) in_pairs(const int *in, int *read, int *written, int *totals) {
  pass_round(in, read, written, totals);
}

extern "C" cudaError_t cluster_by_attribute(const int *in, int *read, int *written, int *totals, int blocks) {
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {4, 1, 1};
  const cudaLaunchConfig_t config{dim3(blocks), dim3(THREADS), 0, nullptr, &cluster, 1};
  return cudaLaunchKernelEx(&config, in_any_cluster, in, read, written, totals);
}

extern "C" cudaError_t cluster_by_declaration(const int *in, int *read, int *written, int *totals,
                                              int blocks) {
  in_pairs<<<blocks, THREADS>>>(in, read, written, totals);
  return cudaGetLastError();
}

// Block r fetches row r of a matrix for itself, and row 2 + r for both. Then it reads the other's three rows.
__global__ void __cluster_dims__(2) trade_rows(const __grid_constant__ CUtensorMap map, float4 *out) {
  namespace ptx = cuda::ptx;
  __shared__ alignas(128) float4 rows[3][8];
  __shared__ uint64_t full;
  const cg::cluster_group cluster = cg::this_cluster();
  const int rank = cluster.block_rank(), t = threadIdx.x;
  if (t == 0) ptx::mbarrier_init(&full, 1), ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  cluster.sync();
  if (t == 0) {
    const int own[] = {0, rank}, common[] = {0, 2 + rank};
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full, sizeof rows);
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, rows[0], &map, own, &full);
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, rows[1 + rank], &map, common, &full,
                              uint16_t{3});
  }
  while (!ptx::mbarrier_try_wait_parity(&full, 0)) {
  }
  cluster.sync();
  const float4 v = cluster.map_shared_rank(rows[t / 8], 1 - rank)[t % 8];
  out[24 * rank + t] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
  cluster.sync();
}

extern "C" cudaError_t multicast(const CUtensorMap *map, float4 *out) {
  trade_rows<<<2, 24>>>(*map, out);
  return cudaGetLastError();
}

// Each block sends its values to the other's shared memory, and waits for the bytes that it is sent.
__global__ void __cluster_dims__(2) trade_values(const int4 *in, int4 *out) {
  namespace ptx = cuda::ptx;
  __shared__ int4 inbox[THREADS];
  __shared__ uint64_t full;
  const cg::cluster_group cluster = cg::this_cluster();
  const int other = 1 - cluster.block_rank(), t = threadIdx.x, i = blockIdx.x * THREADS + t;
  if (t == 0) ptx::mbarrier_init(&full, 1), ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  cluster.sync();
  if (t == 0)
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full, sizeof inbox);
  const int values[] = {in[i].x, in[i].y, in[i].z, in[i].w};
  ptx::st_async(&cluster.map_shared_rank(inbox, other)[t].x, values, cluster.map_shared_rank(&full, other));
  while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, &full, 0)) {
  }
  out[i] = inbox[THREADS - 1 - t];
  cluster.sync();
}

extern "C" cudaError_t asynchronous_stores(const int4 *in, int4 *out) {
  trade_values<<<2, THREADS>>>(in, out);
  return cudaGetLastError();
}

// Lets the next kernel start at once, and waits for the last before it touches what that wrote or read.
__global__ void reverse_and_add(const int *in, int *out, int addend) {
  cudaTriggerProgrammaticLaunchCompletion();
  const int i = blockIdx.x * THREADS + threadIdx.x, count = gridDim.x * THREADS;
  cudaGridDependencySynchronize();
  out[i] = 2 * in[count - 1 - i] + addend;
}

// Step s goes from one half of `halves` to the other, and adds s.
extern "C" cudaError_t dependent_chain(int *halves, int blocks, int steps) {
  cudaStream_t stream;
  TRY(cudaStreamCreate(&stream));
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(blocks), dim3(THREADS), 0, stream, &early, 1};
  auto half = [&](int step) { return halves + step % 2 * blocks * THREADS; };
  for (int step = 0; step < steps; step++)
    TRY(cudaLaunchKernelEx(&config, reverse_and_add, half(step), half(step + 1), step));
  TRY(cudaStreamSynchronize(stream));
  return cudaStreamDestroy(stream);
}
