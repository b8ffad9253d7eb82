// The inline PTX that only sm_90a has: barriers in shared memory, TMA, clusters and wgmma.
// Code that calls it stands under `#if HOPPER`.
#pragma once

#include <cuda.h>

#include "kernel.cuh"

#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDA_ARCH__)
#define HOPPER 1
#else
#define HOPPER 0
#endif

namespace ptx {

// The block's dynamic shared memory, from a multiple of 1,024 bytes, as swizzled tiles need. A launch asks
// for so much more.
template <class T>
DEVICE T *aligned_shared() {
  return reinterpret_cast<T *>(shared_memory() + (-shared_address(shared_memory()) & 1023));
}

// A phase of it ends when it has had all its arrivals, and all the bytes that they have announced.
struct Mbarrier {
  uint64_t state;

  // Others may use it after a fence_barriers and a barrier.
  DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
  }

  DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  DEVICE void arrive_and_expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }

  // Arrives at its like in a block of the cluster.
  DEVICE void arrive_in(int rank) {
    asm volatile(
        "{\n.reg .b32 there;\nmapa.shared::cluster.u32 there, %0, %1;\nmbarrier.arrive.shared::cluster.b64 "
        "_, [there];\n}" ::"r"(shared_address(this)),
        "r"(rank)
        : "memory");
  }

  // Keeps the phase open until this thread's cp.async so far have landed. It is no arrival.
  DEVICE void track_copies() {
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // Waits for the end of the phase of that parity. The phase before the first has ended, and is odd.
  DEVICE void wait(int parity) {
    for (uint32_t ended = 0; !ended;)
      asm volatile(
          "{\n.reg .pred p;\nmbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\nselp.b32 %0, 1, 0, p;\n}"
          : "=r"(ended)
          : "r"(shared_address(this)), "r"(parity)
          : "memory");
  }

  // The same, if another block of the cluster has sent some of the bytes with send_to.
  DEVICE void wait_for_cluster(int parity) {
    for (uint32_t ended = 0; !ended;)
      asm volatile(
          "{\n.reg .pred p;\nmbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2;\n"
          "selp.b32 %0, 1, 0, p;\n}"
          : "=r"(ended)
          : "r"(shared_address(this)), "r"(parity)
          : "memory");
  }
};

DEVICE void fence_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Lets TMA and wgmma see what this thread has written to shared memory, or has seen written.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A barrier among some whole warps. Number 0 is that of __syncthreads.
DEVICE void sync_some(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

// A barrier among the cluster's threads that have not exited.
DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

// Where a block of the cluster has the like of something in this one's shared memory.
template <class T>
DEVICE T *in_block(T *own, int rank) {
  T *there;
  asm("mapa.u64 %0, %1, %2;" : "=l"(there) : "l"(own), "r"(rank));
  return there;
}

DEVICE int blocks_in_cluster() {
  int count;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(count));
  return count;
}

// Starts a store to the like of `own` in another block of the cluster, which counts on its like of `full`.
DEVICE void send_to(int rank, uint4 *own, uint4 value, Mbarrier &full) {
  auto there = [&](const void *here) {
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(here)), "r"(rank));
    return address;
  };
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
          there(own)),
      "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "r"(there(&full))
      : "memory");
}

DEVICE void prefetch_map(const CUtensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Starts a copy of the box of a matrix that starts at a row and a column. It is zero past the edges, and
// counts whole.
DEVICE void load_box(void *shared, const CUtensorMap &map, int row, int column, Mbarrier &full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [%0], [%1, {%2, "
      "%3}], "
      "[%4];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(shared_address(&full))
      : "memory");
}

// The same for both blocks of a cluster of two. It counts on the barrier of each.
DEVICE void load_box_for_both(void *shared, const CUtensorMap &map, int row, int column, Mbarrier &full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], "
      "[%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(shared_address(&full)), "h"(uint16_t{3})
      : "memory");
}

// Starts a copy whose addresses and size are multiples of 16 bytes.
DEVICE void load_bytes(void *shared, const void *global, int bytes, Mbarrier &full) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
          shared_address(shared)),
      "l"(__cvta_generic_to_global(global)), "r"(bytes), "r"(shared_address(&full))
      : "memory");
}

// A warpgroup gives up registers, or takes those that another has given up. The kernel must be bounded to one
// block a multiprocessor.
template <int COUNT>
DEVICE void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
DEVICE void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Describes to wgmma a tile whose rows have 128 bytes, and in which chunk c of 16 bytes of row r lies at c ^
// (r % 8). If the rows run along k, adding 2 moves it 32 bytes along k. If they run across k, as those of
// values do, adding 128 moves it 16 rows down, and `panel_bytes` is the way from one panel of 64 columns to
// the next.
DEVICE uint64_t describe(const void *tile, uint32_t panel_bytes = 16) {
  return uint64_t{1} << 62 | uint64_t{1024 / 16} << 32 | panel_bytes / 16 << 16 |
         (shared_address(tile) & 0x3ffff) / 16;
}

// Goes before the first wgmma, and before any whose registers other instructions have touched.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most the last PENDING of the warp's groups are under way.
template <int PENDING>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of the sums across this point, such as to before a wait.
// nvcc may leave a loop over a range rolled, which would put them in local memory.
template <int COUNT>
DEVICE void pin(float (&sums)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

struct e4m3;

// clang-format off
#define LIST_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define LIST_16 LIST_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define LIST_32 LIST_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define LIST_64 LIST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define LIST_128 LIST_64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define SUMS_16(i) SUMS_8(i), SUMS_8(i + 8)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 32)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 64)
#define WGMMA(COUNT, form, flag, rest, ...) \
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %" #flag ", 0;\nwgmma.mma_async.sync.aligned." form " {" LIST_##COUNT "}, " rest ";\n}" \
               : SUMS_##COUNT(0) : "r"(int(adds)), __VA_ARGS__)

// A warpgroup starts d = a·bᵀ, or adds that to d. a has 64 rows and b has N, each of 32 bytes of T. Sum 4j + 2h + e of a
// lane is of row 16·(warp % 4) + lane / 4 + 8h, and column 8j + 2·(lane % 4) + e.
//
// In the second form a is in registers, as for mma, and b has 16 rows of N elements.
#define WGMMAS(N, COUNT, n0, n1, n2, n3, n4, n5) \
  template <class T> \
  DEVICE void wgmma(float (&d)[COUNT], uint64_t a, uint64_t b, bool adds) { \
    if constexpr (std::is_same_v<T, e4m3>) \
      WGMMA(COUNT, "m64n" #N "k32.f32.e4m3.e4m3", n0, "%" #n1 ", %" #n2 ", p, 1, 1", "l"(a), "l"(b)); \
    else if constexpr (std::is_same_v<T, __half>) \
      WGMMA(COUNT, "m64n" #N "k16.f32.f16.f16", n0, "%" #n1 ", %" #n2 ", p, 1, 1, 0, 0", "l"(a), "l"(b)); \
    else \
      WGMMA(COUNT, "m64n" #N "k16.f32.bf16.bf16", n0, "%" #n1 ", %" #n2 ", p, 1, 1, 0, 0", "l"(a), "l"(b)); \
  } \
  template <class T> \
  DEVICE void wgmma(float (&d)[COUNT], const uint32_t (&a)[4], uint64_t b, bool adds) { \
    if constexpr (std::is_same_v<T, __half>) \
      WGMMA(COUNT, "m64n" #N "k16.f32.f16.f16", n0, "{%" #n1 ", %" #n2 ", %" #n3 ", %" #n4 "}, %" #n5 ", p, 1, 1, 1", \
            "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)); \
    else \
      WGMMA(COUNT, "m64n" #N "k16.f32.bf16.bf16", n0, "{%" #n1 ", %" #n2 ", %" #n3 ", %" #n4 "}, %" #n5 ", p, 1, 1, 1", \
            "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)); \
  }
WGMMAS(32, 16, 16, 17, 18, 19, 20, 21)
WGMMAS(64, 32, 32, 33, 34, 35, 36, 37)
WGMMAS(128, 64, 64, 65, 66, 67, 68, 69)
WGMMAS(256, 128, 128, 129, 130, 131, 132, 133)
// clang-format on

}  // namespace ptx
