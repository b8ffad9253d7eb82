// Kernels that only read, or only multiply, to measure the rates that bound a step. They are no variants.
#include "kernel.cuh"

struct CeilingParams {
  uint4 *data;
  int64_t rounds;  // of multiplying
};

KERNEL(read_all, 256, CeilingParams) {
  const uint4 *first = p.data + int64_t{blockIdx.x} * 8 * 256 + threadIdx.x;
  uint4 v[8];
  unsigned any = 0;
  UNROLL for (int j = 0; j < 8; j++) v[j] = ptx::load_streaming(first + 256 * j);
  UNROLL for (int j = 0; j < 8; j++) any |= v[j].x | v[j].y | v[j].z | v[j].w;
  if (any == 1) p.data->x = any;  // so that the loads have a use
}

// In a round a warp does the work of eight mma instructions, on sums that do not wait for each other.
template <class T>
DEVICE void multiply(const CeilingParams &p) {
  const uint4 v = p.data[threadIdx.x];
  const uint32_t a[4] = {v.x, v.y, v.z, v.w};
  std::conditional_t<std::is_same_v<T, int8_t>, int, float> sums[8][4];
  UNROLL for (int i = 0; i < 32; i++) sums[i / 4][i % 4] = i;
  ROLLED for (int round = 0; round < int(p.rounds); round++) {
    if constexpr (std::is_same_v<T, float>) {
      UNROLL for (int i = 0; i < 16 * 32; i++) {
        float &sum = sums[i / 4 % 8][i % 4];
        sum = fmaf(sum, __uint_as_float(v.x), __uint_as_float(v.y));
      }
    } else if constexpr (sizeof(T) == 1) {  // which do twice as much
      UNROLL for (int i = 0; i < 8; i++) ptx::mma_bytes(sums[i], a, v.w, v.x);
    } else {
      UNROLL for (int i = 0; i < 8; i++) ptx::mma<T>(sums[i], a, v.w, v.x);
    }
  }
  float total = 0;
  UNROLL for (int i = 0; i < 32; i++) total += sums[i / 4][i % 4];
  if (total == 0.5e9f) p.data->x = 1;  // so that the sums have a use
}

KERNEL(multiply_bfloat16, 256, CeilingParams) { multiply<bfloat16>(p); }
KERNEL(multiply_float16, 256, CeilingParams) { multiply<float16>(p); }
KERNEL(multiply_float32, 256, CeilingParams) { multiply<float>(p); }
KERNEL(multiply_int8, 256, CeilingParams) { multiply<int8_t>(p); }
