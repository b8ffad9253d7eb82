// One warp's share of attention on the tensor cores, with a running softmax.
#pragma once

#include "pages.cuh"
#include "reduce.cuh"
#include "tile.cuh"

// A warp's copies of ROWS positions of one KV head at a time, `stride` apart.
// Positions from `end` on become zeros: a weight of zero would not remove a stale NaN.
// A lane's 16 bytes of an 8-bit cache land in one of the two chunks that it later widens them into.
template <int ROWS>
struct KeyStream {
  const Sequence &seq;
  int kv_head, first, stride, end;
  int my_slot = find_slot();  // always one copy ahead, so that no copy waits for the page table

  DEVICE int find_slot() const { return seq.slot(min(first + lane() % ROWS, end - 1)); }

  // Starts the next copy.
  template <class T, int DIM>
  DEVICE void fetch(const AttnArgs &a, Tile<T, DIM> k, Tile<T, DIM> v) {
    if (is_float8(a.k_cache.type))
      copy<uint8_t>(a, k, v);
    else
      copy<T>(a, k, v);
    first += stride;
    my_slot = find_slot();
  }

  // Gives the tiles type T, once this lane's copies have landed and before other lanes look.
  template <class T, int DIM>
  DEVICE static void widen(const AttnArgs &a, Tile<T, DIM> k, Tile<T, DIM> v) {
    if (a.k_cache.type == E4M3) widen_from<E4M3>(k, v);
    if (a.k_cache.type == E5M2) widen_from<E5M2>(k, v);
  }

 private:
  // Every other four pieces take the second of their chunks, so that eight lie in different banks.
  DEVICE static int landing(int piece) { return 2 * piece + piece / 4 % 2; }

  template <class Stored, class T, int DIM>
  DEVICE void copy(const AttnArgs &a, Tile<T, DIM> k, Tile<T, DIM> v) const {
    constexpr int PIECES = DIM * sizeof(Stored) / 16;
    const int piece = lane() % PIECES, chunk = sizeof(Stored) == 1 ? landing(piece) : piece;
    UNROLL for (int i = 0; i < ROWS * PIECES; i += 32) {
      int row = (i + lane()) / PIECES;
      int64_t at = slot_at(a.k_cache, __shfl_sync(ALL_LANES, my_slot, row), kv_head) + DIM / PIECES * piece;
      ptx::cp_async(k.chunk(row, chunk), data<Stored>(a.k_cache) + at, first + row < end);
      ptx::cp_async(v.chunk(row, chunk), data<Stored>(a.v_cache) + at, first + row < end);
    }
  }

  template <int TYPE, class T, int DIM>
  DEVICE static void widen_from(Tile<T, DIM> k, Tile<T, DIM> v) {
    constexpr int PIECES = DIM / 16;
    const int chunk = landing(lane() % PIECES);
    auto pair = [](uint32_t bits) {
      const float2 values = unpack_float8(TYPE, bits);
      return pack<T>(values.x, values.y);
    };
    auto eight = [&](uint32_t a, uint32_t b) {
      return make_uint4(pair(a), pair(a >> 16), pair(b), pair(b >> 16));
    };
    ROLLED for (int row = lane() / PIECES; row < ROWS; row += 32 / PIECES) {
      auto at = [&](Tile<T, DIM> t, int index) -> uint4 & {
        return *reinterpret_cast<uint4 *>(t.chunk(row, index));
      };
      auto spread = [&](Tile<T, DIM> t, uint4 bytes) {
        if (chunk % 2) bytes = make_uint4(bytes.z, bytes.w, bytes.x, bytes.y);
        at(t, chunk) = eight(bytes.x, bytes.y), at(t, chunk ^ 1) = eight(bytes.z, bytes.w);
      };
      const uint4 keys = at(k, chunk), values = at(v, chunk);
      spread(k, keys), spread(v, values);
    }
  }
};

// The state of 16·M queries. A lane has the two rows of each 16 that sum_row gives it.
template <class T, int DIM, int M>
struct Softmax {
  static constexpr float FLOOR = -1e30f;  // finite, in case a tile hides all its keys from a query

  float out[M][DIM / 8][4] = {};  // before the division by the total
  float top[M][2];                // the largest score so far, as a power of 2
  float total[M][2] = {};         // this lane's share; see row_total
  float scale;

  DEVICE explicit Softmax(const AttnArgs &a) : scale(float(a.scale) * 1.44269504f) {
    UNROLL for (int m = 0; m < M; m++) top[m][0] = top[m][1] = FLOOR;
  }

  DEVICE float row_total(int m, int half) const { return warp_sum<4>(total[m][half]); }

  // Takes in a tile of keys. If `masked`, only those count for which sees(m, half, key in the tile).
  template <int KEYS, class Sees>
  DEVICE void attend(Tile<T, DIM> q, Tile<T, DIM> k, Tile<T, DIM> v, bool masked, Sees sees) {
    constexpr int N = KEYS / 8;
    float scores[M][N][4] = {};
    multiply_tiles(scores, q, k);
    if (masked) {
      UNROLL for (int i = 0; i < M * N * 4; i++) {
        int m = i / (N * 4), n = i / 4 % N, e = i % 4;
        if (!sees(m, e / 2, 8 * n + sum_col() + e % 2)) scores[m][n][e] = -INFINITY;
      }
    }
    UNROLL for (int m = 0; m < M; m++) {
      UNROLL for (int half = 0; half < 2; half++) weigh(scores[m], m, half);
    }
    // Two neighbouring 16×8 results have just the layout of a first operand.
    UNROLL for (int n = 0; n < N; n += 2) {
      uint32_t weights[M][4], values[4];
      UNROLL for (int m = 0; m < M; m++) {
        UNROLL for (int i = 0; i < 4; i++) weights[m][i] =
            pack<T>(scores[m][n + i / 2][i % 2 * 2], scores[m][n + i / 2][i % 2 * 2 + 1]);
      }
      UNROLL for (int d = 0; d < DIM / 8; d += 2) {
        v.load_b_transposed(values, 8 * n, 8 * d);
        UNROLL for (int m = 0; m < M; m++) {
          ptx::mma<T>(out[m][d], weights[m], values[0], values[1]);
          ptx::mma<T>(out[m][d + 1], weights[m], values[2], values[3]);
        }
      }
    }
  }

 private:
  // Turns one row's scores into weights, and fades what the row has so far.
  template <int N>
  DEVICE void weigh(float (&scores)[N][4], int m, int half) {
    float largest = -INFINITY, sum = 0;
    UNROLL for (int i = 0; i < 2 * N; i++) largest = fmaxf(largest, scores[i / 2][2 * half + i % 2]);
    const float new_top = fmaxf(top[m][half], scale * warp_max<4>(largest)),
                fade = ptx::exp2(top[m][half] - new_top);
    UNROLL for (int i = 0; i < 2 * N; i++) {
      float &score = scores[i / 2][2 * half + i % 2];
      sum += score = ptx::exp2(score * scale - new_top);
    }
    UNROLL for (int i = 0; i < DIM / 4; i++) out[m][i / 2][2 * half + i % 2] *= fade;
    total[m][half] = total[m][half] * fade + sum;
    top[m][half] = new_top;
  }
};

// Four elements of a query's result over some keys, to which those over others can be added.
// A weight has the largest score, and then the total.
struct Merged {
  float4 out = {};
  float top = -1e30f, total = 0;

  DEVICE void add(float4 more, float4 weight) {
    float new_top = fmaxf(top, weight.x), old = ptx::exp2(top - new_top),
          young = ptx::exp2(weight.x - new_top);
    out = make_float4(out.x * old + more.x * young, out.y * old + more.y * young,
                      out.z * old + more.z * young, out.w * old + more.w * young);
    total = total * old + weight.y * young;
    top = new_top;
  }

  template <class T>
  DEVICE void store(T *to, float sink) const {
    float scale = __fdividef(1, total + sink_weight(sink, top));
    *reinterpret_cast<uint2 *>(to) =
        make_uint2(pack<T>(out.x * scale, out.y * scale), pack<T>(out.z * scale, out.w * scale));
  }
};
