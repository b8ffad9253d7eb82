// mma: the indexer's scores on the tensor cores, with no shared memory.
//
//   q       [rows, heads, 128]           bfloat16
//   cache   [pages, page_size, 1, 128]   bfloat16, or 8 bits with a scale for each key
//   scores  [rows, keys]                 float32
//
// Mapping:   a warp keeps all of a row's heads in registers, and takes its keys 16 at a
//            time. A dot product does not mind the order of its terms, so each lane's
//            16-byte loads serve as fragments just as they are.
// Bound:     memory in decode. In prefill each row reads the keys again, from the L2 cache.
// Numerics:  float32 sums.
// Reference: kernels/sparse.go
//
//: name    mma
//: ops     index_scores
//: rank    30
//: needs   latent == 128 && dim == 128 && heads <= 64 && tiles <= 1   "at most 64 heads of 128, and one scale for a key"
//: needs   is(q, bfloat16) && (same(q, cache) || bits(cache) == 8)    "bfloat16 queries, and a cache of that type or of 8 bits"
//: needs   aligned(q, cache)                                          "heads aligned to 16 bytes"
//: launch  mma_index_scores  grid(rows, min(ceil(keys, 128), ceil(4 * sms, rows)))  block(128)
#include "latent.cuh"
#include "reduce.cuh"
#include "tile.cuh"

using T = bfloat16;
constexpr int HEAD_TILES = 8, CHUNKS = 4;  // of a lane

DEVICE int column(int chunk) { return 8 * (4 * chunk + lane() % 4); }

DEVICE void load_key(uint4 (&key)[CHUNKS], const Tensor &cache, int64_t at) {
  if (!is_float8(cache.type)) {
    UNROLL for (int c = 0; c < CHUNKS; c++) key[c] =
        *reinterpret_cast<const uint4 *>(data<T>(cache) + at + column(c));
    return;
  }
  auto pair = [&](uint32_t bits) {
    const float2 values = unpack_float8(cache.type, bits);
    return pack<T>(values.x, values.y);
  };
  UNROLL for (int c = 0; c < CHUNKS; c++) {
    const auto [low, high] = *reinterpret_cast<const uint2 *>(data<uint8_t>(cache) + at + column(c));
    key[c] = make_uint4(pair(low), pair(low >> 16), pair(high), pair(high >> 16));
  }
}

KERNEL(mma_index_scores, 128, Params<IndexScoresArgs>) {
  const IndexScoresArgs &a = p.args;
  const int row = blockIdx.x, heads = a.q.shape[1], start = 16 * (4 * blockIdx.y + warp());
  await_inputs();
  const PagedKeys keys(a, row, a.page_tokens, a.every);
  if (start >= keys.count) return;
  uint4 q[HEAD_TILES][CHUNKS];
  float weights[HEAD_TILES][2];
  UNROLL for (int n = 0; n < HEAD_TILES; n++) {
    const T *head = data<T>(a.q) + head_at(a.q, row, min(8 * n + lane() / 4, heads - 1));
    UNROLL for (int c = 0; c < CHUNKS; c++) q[n][c] = *reinterpret_cast<const uint4 *>(head + column(c));
    UNROLL for (int i = 0, h = 8 * n + sum_col(); i < 2; i++, h++) weights[n][i] =
        h < heads ? get(a.weights, row_at(a.weights, row) + h) : 0;
  }
  ROLLED for (int first = start; first < keys.count; first += 64 * gridDim.y) {
    uint4 key[2][CHUNKS];
    float scales[2], scores[2] = {};
    UNROLL for (int half = 0; half < 2; half++) {
      const int slot = keys.slot(min(first + sum_row(half), keys.count - 1));
      load_key(key[half], a.cache, latent_at(a.cache, slot));
      scales[half] = Latent::from(a.cache).scale(slot, 0) * float(a.scale);
    }
    UNROLL for (int n = 0; n < HEAD_TILES; n++) {
      if (8 * n >= heads) break;
      float dots[4] = {};
      UNROLL for (int c = 0; c < CHUNKS; c++) {
        ptx::mma<T>(dots, {key[0][c].x, key[1][c].x, key[0][c].y, key[1][c].y}, q[n][c].x, q[n][c].y);
        ptx::mma<T>(dots, {key[0][c].z, key[1][c].z, key[0][c].w, key[1][c].w}, q[n][c].z, q[n][c].w);
      }
      UNROLL for (int i = 0; i < 4; i++) scores[i / 2] += weights[n][i % 2] * activate(RELU, dots[i]);
    }
    UNROLL for (int half = 0; half < 2; half++) {
      const float score = warp_sum<4>(scores[half]) * scales[half];
      if (sum_col() == 0 && first + sum_row(half) < keys.count)
        data<float>(a.scores)[row_at(a.scores, row) + first + sum_row(half)] = score;
    }
  }
}
