// chunked: the gated delta rule 32 rows at a time, on the tensor cores.
//
//   q, k   [rows, k_heads, 128]           bfloat16
//   v, y   [rows, heads, v_dim]
//   state  [slots, heads, 128, v_dim]     float32
//
// Within a chunk, let g be the running sum of the decays' logarithms, β the rates, and
// D[i][j] = exp(g[i] − g[j]). With q and k at their lengths, and S the state before the chunk:
//
//   U = (I + β·D·KKᵀ below the diagonal)⁻¹ − I    E = β·(V − exp(g)·K·S)      Δ = E + U·E
//   P = D·QKᵀ on and below it                     Y = exp(g)·Q·S + P·Δ
//   S ← exp(g[31])·S + Kᵀ·D[31]·Δ
//
// Mapping:   U and P do not depend on S, so a first kernel makes them for all chunks at
//            once, a warp each. In the second a warp walks a sequence with 16 columns of S.
//            It has all its products transposed, so that each result is the first operand
//            of the next, and never leaves its registers. Four warps share the loads.
// Bound:     the latency of that walk, unless there are many sequences.
// Numerics:  float32 sums and state. U, P, and each result that is multiplied again are rounded,
//            so the largest term of Δ, which is E, is added and not multiplied by I.
// Reference: kernels/delta.go
//
//: ops      delta_rule
//: rank     40
//: needs    rows > 16 * seqs || rows - seqs >= 1024                   "more than 16 rows a sequence, or room for a long prompt"
//: needs    k_dim == 128 && v_dim % 64 == 0                           "keys of 128, and values a multiple of 64"
//: needs    is(q, bfloat16) && same(q, k, v, y) && bits(state) == 32  "bfloat16 rows, and a float32 state"
//: needs    aligned(q, k, v, y)                                       "heads aligned to 16 bytes"
//: let      chunks = rows / 32 + seqs
//: scratch  chunks * heads * 4736
//: launch   chunked_solve  grid(chunks, heads)             block(32)   shared(16384 + 5120 + 512)
//: launch   chunked_walk   grid(seqs * heads, v_dim / 64)  block(128)  shared(3 * (20480 + 4736))
#include "reduce.cuh"
#include "state.cuh"
#include "tile.cuh"

using T = bfloat16;
constexpr int ROWS = 32, DIM = 128, COLS = 64, STAGES = 3;

// What the first kernel makes of a chunk. The factors have the lengths of q and k in them.
struct Solved {
  T u_and_p[ROWS * 64];  // side by side, as a Tile
  float of_known[ROWS], of_error[ROWS], of_answer[ROWS], of_delta[ROWS], of_state[ROWS];
};

// Each sequence has enough chunks, and at most one spare.
DEVICE int first_chunk(const DeltaRuleArgs &a, int seq) { return get_int(a.row_starts, seq) / ROWS + seq; }

DEVICE int key_head(const DeltaRuleArgs &a, int head) { return head / int(a.y.shape[1] / a.k.shape[1]); }

// The block starts to copy WIDTH columns of a head, from row `first` on. Rows from `end` on become zeros.
template <int WIDTH>
DEVICE void fetch_rows(Tile<T, WIDTH> tile, const Tensor &t, int head, int col, int first, int end) {
  for (int i = threadIdx.x; i < ROWS * tile.CHUNKS; i += blockDim.x) {
    const int row = i / tile.CHUNKS, c = i % tile.CHUNKS;
    ptx::cp_async(tile.chunk(row, c), data<T>(t) + head_at(t, min(first + row, end - 1), head) + col + 8 * c,
                  first + row < end);
  }
}

// What gives this lane's row a length of one.
DEVICE float unit_of(Tile<T, DIM> rows) {
  float squares = 1e-6f;
  UNROLL for (int c = 0; c < rows.CHUNKS; c++) {
    const Eight<T> x(rows.chunk(lane(), c));
    UNROLL for (int i = 0; i < 8; i++) squares += x.v[i] * x.v[i];
  }
  return rsqrtf(squares);
}

// Gives use(i, j, two elements from there on) the product of some rows with k's, times D and each side's
// factors.
template <class Use>
DEVICE void decayed_product(Tile<T, DIM> rows, Tile<T, DIM> k, const float *g, const float *left,
                            const float *right, Use use) {
  float sums[2][4][4] = {};
  multiply_tiles(sums, rows, k);
  UNROLL for (int e = 0; e < 16; e++) {
    const int m = e / 8, n = e / 2 % 4, half = e % 2, i = 16 * m + sum_row(half), j = 8 * n + sum_col();
    auto element = [&](int c) {
      return j + c <= i ? sums[m][n][2 * half + c] * left[i] * right[j + c] * __expf(g[i] - g[j + c]) : 0;
    };
    use(i, j, make_float2(element(0), element(1)));
  }
}

KERNEL(chunked_solve, 32, Params<DeltaRuleArgs>) {
  constexpr int PITCH = ROWS + 8;
  const DeltaRuleArgs &a = p.args;
  const int head = blockIdx.y;
  await_inputs();
  const int seq = sequence_at(blockIdx.x, a.state_slots.shape[0], [&](int i) { return first_chunk(a, i); });
  const Segment s(a, seq);
  const int first = s.from + ROWS * (blockIdx.x - first_chunk(a, seq)), row = first + lane();
  if (first >= s.to) return;
  const Tile<T, DIM> k{shared<T>()}, q = k.from(ROWS);
  fetch_rows(k, a.k, key_head(a, head), 0, first, s.to),
      fetch_rows(q, a.q, key_head(a, head), 0, first, s.to);
  ptx::cp_async_commit();

  // A decay of exp(−60) is as good as zero, and keeps the sums small enough for their differences.
  const float rate = row < s.to ? delta_rate(a, row, head) : 0,
              step = row < s.to ? delta_log_decay(a, row, head) : 0;
  const float g = sum_through(step < -60 ? -60 : step), g_last = __shfl_sync(ALL_LANES, g, ROWS - 1);
  ptx::cp_async_wait<0>();
  __syncwarp();
  float *lower = reinterpret_cast<float *>(q.from(ROWS).base), *gs = lower + ROWS * PITCH;
  float *k_units = gs + ROWS, *q_units = k_units + ROWS, *rated = q_units + ROWS;
  const float k_unit = unit_of(k), q_unit = unit_of(q) * rsqrtf(DIM);
  gs[lane()] = g, k_units[lane()] = k_unit, q_units[lane()] = q_unit, rated[lane()] = rate * k_unit;
  Solved &solved = reinterpret_cast<Solved *>(p.scratch)[int64_t{blockIdx.x} * gridDim.y + head];
  solved.of_known[lane()] = expf(g) * k_unit, solved.of_error[lane()] = rate,
  solved.of_answer[lane()] = expf(g) * q_unit;
  solved.of_delta[lane()] = expf(g_last - g) * k_unit, solved.of_state[lane()] = expf(g_last);
  __syncwarp();

  const Tile<T, 64> both{solved.u_and_p};
  decayed_product(q, k, gs, q_units, k_units, [&](int i, int j, float2 v) {
    *reinterpret_cast<uint32_t *>(both.chunk(i, (ROWS + j) / 8) + j % 8) = pack<T>(v.x, v.y);
  });
  decayed_product(k, k, gs, rated, k_units,
                  [&](int i, int j, float2 v) { *reinterpret_cast<float2 *>(lower + i * PITCH + j) = v; });
  __syncwarp();
  float column[ROWS];  // this lane's of I + U, by forward substitution
  UNROLL for (int i = 0; i < ROWS; i++) {
    column[i] = i == lane();
    UNROLL for (int j = 0; j < i; j++) column[i] -= lower[i * PITCH + j] * column[j];
    both.chunk(i, lane() / 8)[lane() % 8] = __float2bfloat16(i == lane() ? 0 : column[i]);
  }
}

struct Stage {
  T k[ROWS * DIM], q[ROWS * DIM], v[ROWS * COLS];
  Solved solved;
};

// Two neighbouring results have just the layout of a first operand.
template <int N>
DEVICE void as_operand(uint32_t (&left)[4], const float (&sums)[N][4], int from) {
  UNROLL for (int i = 0; i < 4; i++) left[i] =
      pack<T>(sums[from / 8 + i / 2][i % 2 * 2], sums[from / 8 + i / 2][i % 2 * 2 + 1]);
}

// sums += left·(the rows of a tile, from column `col` on)ᵀ
template <int N, int WIDTH>
DEVICE void times_rows(float (&sums)[ROWS / 8][4], const float (&left)[N][4], Tile<T, WIDTH> tile, int col) {
  UNROLL for (int d = 0; d < 8 * N; d += 16) {
    uint32_t mine[4], right[4];
    as_operand(mine, left, d);
    UNROLL for (int n = 0; n < ROWS / 8; n += 2) {
      tile.load_b(right, 8 * n, col + d);
      ptx::mma<T>(sums[n], mine, right[0], right[1]), ptx::mma<T>(sums[n + 1], mine, right[2], right[3]);
    }
  }
}

DEVICE void scale_rows(float (&sums)[ROWS / 8][4], const float *factors, float sign = 1) {
  UNROLL for (int n = 0; n < ROWS / 8; n++) {
    const float2 two = *reinterpret_cast<const float2 *>(factors + 8 * n + sum_col());
    UNROLL for (int e = 0; e < 4; e++) sums[n][e] *= sign * (e % 2 ? two.y : two.x);
  }
}

// Takes the warp's columns of the state through a chunk, and leaves their results in place of their values.
DEVICE void walk_chunk(float (&memory)[DIM / 8][4], Stage &stage) {
  const Tile<T, DIM> k{stage.k}, q{stage.q};
  const Tile<T, 64> v{stage.v}, both{stage.solved.u_and_p};
  float error[ROWS / 8][4] = {}, answer[ROWS / 8][4] = {}, delta[ROWS / 8][4];
  times_rows(error, memory, k, 0), times_rows(answer, memory, q, 0);
  scale_rows(error, stage.solved.of_known, -1), scale_rows(answer, stage.solved.of_answer);
  UNROLL for (int n = 0; n < ROWS / 8; n += 2) {
    uint32_t values[4];
    v.load_b_transposed(values, 8 * n, 16 * warp());
    UNROLL for (int i = 0; i < 4; i++) {
      const float2 two = unpack<T>(values[i]);
      error[n + i % 2][i / 2 * 2] += two.x, error[n + i % 2][i / 2 * 2 + 1] += two.y;
    }
  }
  scale_rows(error, stage.solved.of_error);
  UNROLL for (int e = 0; e < ROWS / 2; e++) delta[e / 4][e % 4] = error[e / 4][e % 4];
  times_rows(delta, error, both, 0);
  times_rows(answer, delta, both, ROWS);
  __syncwarp();
  UNROLL for (int e = 0; e < ROWS / 2; e++)
      v.chunk(8 * (e / 4) + sum_col() + e % 2, 2 * warp() + e / 2 % 2)[lane() / 4] =
      __float2bfloat16(answer[e / 4][e % 4]);

  scale_rows(delta, stage.solved.of_delta);
  UNROLL for (int e = 0; e < DIM / 2; e++) memory[e / 4][e % 4] *= stage.solved.of_state[0];
  UNROLL for (int row = 0; row < ROWS; row += 16) {
    uint32_t mine[4], right[4];
    as_operand(mine, delta, row);
    UNROLL for (int n = 0; n < DIM / 8; n += 2) {
      k.load_b_transposed(right, row, 8 * n);
      ptx::mma<T>(memory[n], mine, right[0], right[1]), ptx::mma<T>(memory[n + 1], mine, right[2], right[3]);
    }
  }
  __syncwarp();
}

KERNEL(chunked_walk, 128, Params<DeltaRuleArgs>) {
  const DeltaRuleArgs &a = p.args;
  const int heads = a.y.shape[1], head = blockIdx.x % heads, seq = blockIdx.x / heads,
            col = COLS * blockIdx.y;
  await_inputs();
  const Segment s(a, seq);
  const Solved *solved = reinterpret_cast<Solved *>(p.scratch) + int64_t{first_chunk(a, seq)} * heads + head;
  auto fetch = [&](int chunk) {
    Stage &stage = shared<Stage>()[chunk % STAGES];
    if (const int first = s.from + ROWS * chunk; first < s.to) {
      fetch_rows<DIM>({stage.k}, a.k, key_head(a, head), 0, first, s.to);
      fetch_rows<DIM>({stage.q}, a.q, key_head(a, head), 0, first, s.to);
      fetch_rows<COLS>({stage.v}, a.v, head, col, first, s.to);
      for (int i = threadIdx.x; i < sizeof(Solved) / 16; i += blockDim.x)
        ptx::cp_async(reinterpret_cast<uint4 *>(&stage.solved) + i,
                      reinterpret_cast<const uint4 *>(solved + int64_t{chunk} * heads) + i, true);
    }
    ptx::cp_async_commit();
  };
  ROLLED for (int chunk = 0; chunk < STAGES - 1; chunk++) fetch(chunk);

  float *state = data<float>(a.state) + s.state + head * a.state.stride[1] + col + 16 * warp(),
        memory[DIM / 8][4];
  const int pitch = a.state.stride[2];
  auto stored = [&](int e) -> float & {
    return state[(8 * (e / 4) + sum_col() + e % 2) * pitch + sum_row(e / 2 % 2)];
  };
  UNROLL for (int e = 0; e < DIM / 2; e++) memory[e / 4][e % 4] = s.past ? stored(e) : 0;
  for (int chunk = 0, first = s.from; first < s.to; chunk++, first += ROWS) {
    ptx::cp_async_wait<STAGES - 2>();
    __syncthreads();  // this chunk has landed, and all are done with the stage of the one before
    fetch(chunk + STAGES - 1);
    Stage &stage = shared<Stage>()[chunk % STAGES];
    walk_chunk(memory, stage);
    UNROLL for (int c = 2 * warp(); c < 2 * warp() + 2; c++) {
      const uint4 eight = *reinterpret_cast<const uint4 *>(Tile<T, COLS>{stage.v}.chunk(lane(), c));
      if (first + lane() < s.to)
        *reinterpret_cast<uint4 *>(data<T>(a.y) + head_at(a.y, first + lane(), head) + col + 8 * c) = eight;
    }
  }
  UNROLL for (int e = 0; e < DIM / 2; e++) stored(e) = memory[e / 4][e % 4];
}
