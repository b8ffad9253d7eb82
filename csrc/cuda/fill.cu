// Fills a dummy weight with the numbers that kernels.Block gives on the host. It is no variant of an op.
#include "kernel.cuh"

struct FillParams {
  Tensor y;  // a vector
  unsigned long long seed;
  float mean, deviation;
  int64_t start, cols, gap;  // y starts so far into its whole tensor, and skips `gap` after each `cols`
};

KERNEL(fill_random, 256, FillParams) {
  for (int64_t i = thread_in_grid(); i < p.y.shape[0]; i += int64_t{gridDim.x} * blockDim.x) {
    const int64_t at = p.start + i + (p.gap ? i / p.cols * p.gap : 0);
    unsigned long long z = p.seed + (at + 1) * 0x9e3779b97f4a7c15ull;  // SplitMix64
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ z >> 27) * 0x94d049bb133111ebull;
    z ^= z >> 31;
    const int sum = (z & 0xffff) + (z >> 16 & 0xffff) + (z >> 32 & 0xffff) + (z >> 48);
    // The product is exact in double, so it makes no difference whether it is fused with the sum.
    put(p.y, i, float(p.mean + double(p.deviation) * ((sum - 2 * 0xffff) * (1.7320508f / 65536))));
  }
}
