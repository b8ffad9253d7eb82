// matmul, matmul_add, norm_matmul and norm_matmul_act of bfloat16 weights, in
// dots of 16-bit integers. Those have up to twice float32's rate, on processors
// that have no dots of bfloat16.
//
//   x, y, residual  [rows, …]  float32
//   w               [n, k]     packed as tensor.h describes
//
// Mapping:   one phase rounds x to integers, in tiles. In the next a job takes a
//            block of rows and panels, rounds a piece of its weights into the
//            first cache, and runs all its tiles over them.
// Bound:     dots. Wins from about 12 rows, or 24 in AVX2.
// Numerics:  each piece of a row of x or of w is scaled to a length below 2^15, so
//            no sum can overflow. A usual value then keeps 11 bits, where bfloat16
//            has 8, and most weights are exact. But a value far below its neighbours
//            keeps fewer. So the error of each sum is estimated, and where it is not
//            well within bfloat16's, the row is multiplied again in float32.
//            A row's result does not depend on the other rows.
// Limits:    float32 rows. A gated activation needs a width that is a multiple of 16.
// Reference: kernels/matmul.go, kernels/fused.go
#pragma once

#include "linear.h"
#include "linear_ops.h"

enum {
  TILE_ROWS = 6,
  TILE_VECTORS = REGISTERS / 8,
  VECTORS = BLOCK_COLS / LANES,         // of a block
  JOB_ROWS = 516,                       // at most
  ENOUGH_ROWS = LANES == 16 ? 16 : 32,  // to pay for rounding the weights
};

// A piece of a tile's rows of x. A value is its integer times its step.
typedef struct {
  float step[TILE_ROWS], length[TILE_ROWS];  // the second bounds the row's, up to this piece's end
  _Alignas(64) int16_t values[TILE_ROWS][PIECE];
} Inputs;

// What rounding has changed in the pieces of a row so far.
typedef struct {
  vec sum, squared_steps;
} Roundings;

// A piece of a block's columns of w, in steps as x is.
typedef struct {
  vec step[VECTORS], pairs[PIECE / 2][VECTORS];
  vec coarsest[VECTORS];  // of the steps so far, or an infinity once the roundings lean
  Roundings roundings[VECTORS];
} Weights;

// A thread's scratch.
typedef struct {
  Weights weights;
  float sums[JOB_ROWS][BLOCK_COLS];
  float row[];  // of x, normed
} Local;

INLINE int64_t tiles_of(const Linear *l) { return ceil_div(l->x->shape[0], TILE_ROWS); }

INLINE Inputs *inputs_at(const Linear *l, const Job *job, int64_t k, int64_t tile) {
  return (Inputs *)job->shared + k / PIECE * tiles_of(l) + tile;
}

// The least power of two that brings a length below 2^15, from its square; or an infinity. The margins cover
// rounding, and keep the step's square normal. A bfloat16 of 128 steps or more is a whole number of them.
INLINE vec step_for(vec squares) {
  const uvec exponent = (uvec)(squares * 1.001f + 0x1p-96f) >> 23 & 0xff;
  return choose(exponent < 0xff, (vec)(((exponent + 127) / 2 - 14) << 23), splat(INFINITY));
}

static const float *normed_row(const Linear *l, Local *local, int64_t r) {
  Tensor row = *l->x;
  Linear one = *l;
  row.data = (float *)row.data + row_at(&row, r), one.x = &row;
  copy_row(&one, F32, (char *)local->row, 0);
  return local->row;
}

// The integers nearest to two vectors, in the low and the high half of each lane.
INLINE vec pair_int16(vec low, vec high) {
  return (vec)(((uvec)(low + TO_INTEGER) & 0xffff) | (uvec)(high + TO_INTEGER) << 16);
}

// Independent roundings of a piece add up to about 3 steps. Those that lean one way, as of equal values,
// would add up in a sum too, which is_precise does not allow for. This takes in a piece's, and reports
// whether those so far do.
INLINE ivec leans(Roundings *so_far, vec in_steps, vec step) {
  so_far->sum += in_steps * step, so_far->squared_steps += step * step;
  return so_far->sum * so_far->sum > 18 * 18 * so_far->squared_steps;
}

// Adds both halves of each lane to an integer sum.
INLINE vec add_pairs(vec sum, vec pairs) { return dot(BF16, sum, pairs, (vec)((uvec){0} + 0x10001)); }
INLINE vec as_floats(vec integers) { return __builtin_convertvector((ivec)integers, vec); }

// Spare rows of the last tile repeat the last row.
static void round_inputs(const Linear *l, const Job *job) {
  for (int r = 0; r < TILE_ROWS; r++) {
    const float *x = normed_row(l, (Local *)job->local, min(job->index * TILE_ROWS + r, l->x->shape[0] - 1));
    Roundings so_far = {0};
    for (int64_t k = 0; k < l->x->shape[1]; k += PIECE, x += PIECE) {
      Inputs *in = inputs_at(l, job, k, job->index);
      vec each = {0}, total = {0}, rounded = {0};
      UNROLL for (int i = 0; i < PIECE; i += LANES) each += load(x + i) * load(x + i);
      const float step = step_for(splat(sum_of(each)))[0], inverse = 1 / step;
      UNROLL for (int i = 0; i < PIECE; i += 2 * LANES) {
        const vec a = load(x + i) * inverse, b = load(x + i + LANES) * inverse;
        const vec pairs = pair_int16(SHUFFLE(a, b, EVEN), SHUFFLE(a, b, ODD));
        store(in->values[r] + i, pairs);
        total += a + b, rounded = add_pairs(rounded, pairs);
      }
      if (leans(&so_far, splat(sum_of(as_floats(rounded) - total)), splat(step))[0])
        so_far.squared_steps += INFINITY;
      in->step[r] = step, in->length[r] = 0x1p15f * sqrtf(so_far.squared_steps[0]);
    }
  }
}

// A block's panels. Vector v of them has the weights of an even input k, and of the next.
typedef struct {
  const char *at[BLOCK_PANELS];
} Panels;

INLINE Panels panels_from(const Linear *l, const Block *b, int64_t k) {
  Panels panels;
  for (int p = 0; p < BLOCK_PANELS; p++)
    panels.at[p] = panel_of(l->w, b->first[p]) + k * PANEL * size_of(BF16);
  return panels;
}

INLINE uvec words_of(Panels panels, int v, int64_t k) {
  return (uvec)load(panels.at[v * LANES / PANEL] + (k / 2 * PANEL + v * LANES % PANEL) * sizeof(uint32_t));
}
INLINE vec even_of(uvec words) { return (vec)(words << 16); }
INLINE vec odd_of(uvec words) { return (vec)(words & 0xffff0000); }

// The next piece of weights. Each loop over this piece takes a turn at prefetching it, a little for each
// pair of inputs. In bursts, the prefetches would hold up the loops, and memory would idle between them.
typedef struct {
  Panels panels;
  uint64_t pace, turn;  // the pace is in bytes
} Coming;

INLINE const char *take_turn(Coming *c) {
  const uint64_t turn = c->turn++;
  return c->panels.at[turn % BLOCK_PANELS] + turn / BLOCK_PANELS * c->pace * (PIECE / 2);
}

// Rounds n inputs of a tile's vectors.
INLINE void round_weights(Weights *w, Panels panels, int first, int64_t n, Coming *coming) {
  const uint64_t pace = coming->pace;
  vec squares[TILE_VECTORS][2] = {0}, total[TILE_VECTORS] = {0}, rounded[TILE_VECTORS] = {0},
      inverse[TILE_VECTORS];
  const char *ahead = take_turn(coming);
  for (int64_t k = 0; k < n; k += 2, ahead += pace) {
    __builtin_prefetch(ahead, 0, 2);
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      const uvec words = words_of(panels, first + v, k);
      squares[v][0] += even_of(words) * even_of(words), squares[v][1] += odd_of(words) * odd_of(words);
      total[v] += even_of(words) + odd_of(words);
    }
  }
  UNROLL for (int v = 0; v < TILE_VECTORS; v++) inverse[v] =
      1 / (w->step[first + v] = step_for(squares[v][0] + squares[v][1]));
  ahead = take_turn(coming);
  for (int64_t k = 0; k < n; k += 2, ahead += pace) {
    __builtin_prefetch(ahead, 0, 2);
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      const uvec words = words_of(panels, first + v, k);
      w->pairs[k / 2][first + v] = pair_int16(even_of(words) * inverse[v], odd_of(words) * inverse[v]);
      rounded[v] = add_pairs(rounded[v], w->pairs[k / 2][first + v]);
    }
  }
  UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
    const vec step = w->step[first + v], error = as_floats(rounded[v]) - total[v] * inverse[v];
    w->coarsest[first + v] = choose(leans(w->roundings + first + v, error, step), splat(INFINITY),
                                    larger(w->coarsest[first + v], step));
  }
}

// Adds the products of n inputs to a tile of sums, or starts it with them. It prefetches the next tile's
// inputs.
INLINE void multiply_tile(float (*sums)[BLOCK_COLS], bool start, const Inputs *in, const Inputs *next,
                          const Weights *w, int first, int64_t n, Coming *coming) {
  const uint64_t pace = coming->pace;
  const char *inputs = (const char *)next, *ahead = take_turn(coming);
  const int16_t *x = in->values[0], *end = x + n;
  const vec *pairs = w->pairs[0] + first;
  vec sum[TILE_ROWS][TILE_VECTORS] = {0};
  do {
    __builtin_prefetch(inputs, 0, 3), inputs += sizeof(Inputs) / (PIECE / 2);
    __builtin_prefetch(ahead, 0, 2), ahead += pace;
    UNROLL for (int r = 0; r < TILE_ROWS; r++) {
      const vec word = splat_word(x + r * PIECE);
      UNROLL for (int v = 0; v < TILE_VECTORS; v++) sum[r][v] = dot(BF16, sum[r][v], word, pairs[v]);
    }
  } while (pairs += VECTORS, (x += 2) < end);
  UNROLL for (int r = 0; r < TILE_ROWS; r++) {
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      float *kept = sums[r] + (first + v) * LANES;
      store(kept, as_floats(sum[r][v]) * w->step[first + v] * in->step[r] + (start ? splat(0) : load(kept)));
    }
  }
}

// The standard deviation of a sum's error is at most the row's length times the column's coarsest step, over
// √6. This reports whether that is within 2^-9 of each of a row's sums, plus the mean size of those in its
// half of the block, which in a gated op is the gate's or up's. A NaN fails.
INLINE bool is_precise(const float *sums, float length, const Weights *w) {
  const float least = length * 0x1p9f / sqrtf(6);
  ivec precise = ~(ivec){0};
  UNROLL for (int half = 0; half < VECTORS; half += VECTORS / 2) {
    vec size[VECTORS / 2], total = {0};
    UNROLL for (int v = 0; v < VECTORS / 2; v++) total += size[v] =
        (vec)((uvec)load(sums + (half + v) * LANES) & 0x7fffffff);
    const float mean = sum_of(total) / (BLOCK_COLS / 2);
    UNROLL for (int v = 0; v < VECTORS / 2; v++) precise &= size[v] + mean > w->coarsest[half + v] * least;
  }
  return max_of(__builtin_convertvector(precise, vec)) < 0;  // true is −1
}

static void multiply_in_float32(float *sums, const float *x, Panels panels, int64_t depth) {
  vec sum[VECTORS] = {0};
  for (int64_t k = 0; k < depth; k += 2) {
    UNROLL for (int v = 0; v < VECTORS; v++) sum[v] +=
        even_of(words_of(panels, v, k)) * x[k] + odd_of(words_of(panels, v, k)) * x[k + 1];
  }
  memcpy(sums, sum, sizeof sum);
}

static void multiply_block(const Linear *l, const Job *job) {
  const int64_t depth = l->w->shape[1], row_blocks = job->count / col_blocks(l),
                i = job->index / col_blocks(l);
  const int64_t from = tiles_of(l) * i / row_blocks, to = tiles_of(l) * (i + 1) / row_blocks;
  const int64_t turns = (2 + to - from) * (VECTORS / TILE_VECTORS);
  const Block b = block_of(l, job->index), likely_next = block_of(l, job->index + job->threads);
  Local *local = (Local *)job->local;
  Weights *w = &local->weights;
  memset(w->coarsest, 0, sizeof w->coarsest), memset(w->roundings, 0, sizeof w->roundings);
  Ending ending;
  load_ending(&ending, l, &b);
  for (int64_t k = 0; k < depth; k += PIECE) {
    const int64_t n = min(PIECE, depth - k), next_k = k + n < depth ? k + n : 0;
    Coming coming = {panels_from(l, next_k ? &b : &likely_next, next_k),
                     ceil_div(64, max(turns / BLOCK_PANELS, 1))};
    UNROLL for (int v = 0; v < VECTORS; v += TILE_VECTORS)
        round_weights(w, panels_from(l, &b, k), v, n, &coming);
    const Inputs *in = inputs_at(l, job, k, from);
    for (int64_t tile = from; tile < to; tile++, in++) {
      const int64_t row = tile * TILE_ROWS, rows = min(TILE_ROWS, l->y->shape[0] - row);
      float (*sums)[BLOCK_COLS] = local->sums + (tile - from) * TILE_ROWS;
      for (int64_t r = row; !next_k && r < row + rows; r++)
        for (int p = 0; p < b.panels; p++)
          __builtin_prefetch((float *)l->y->data + row_at(l->y, r) + b.first[p], 1);
      const Inputs *next = tile + 1 < to ? in + 1 : inputs_at(l, job, next_k, from);
      for (int v = 0; v < VECTORS; v += TILE_VECTORS) multiply_tile(sums, k == 0, in, next, w, v, n, &coming);
      if (next_k) continue;
      for (int r = 0; r < rows; r++)
        if (!is_precise(sums[r], in->length[r], w))
          multiply_in_float32(sums[r], normed_row(l, local, row + r), panels_from(l, &b, 0), depth);
      finish(l, &b, &ending, row, rows, sums[0]);
    }
  }
}

static Plan plan_int16(const Linear *l, int threads, void (*round)(const Job *),
                       void (*multiply)(const Job *)) {
  if (dot_misfit(l->w->type)) return (Plan){.misfit = dot_misfit(l->w->type)};
  if (rows_misfit(l)) return (Plan){.misfit = rows_misfit(l)};
  // Enough jobs that threads finish together, as long as each has rows to spread its rounding of w over.
  const int64_t rows = l->y->shape[0], depth = l->x->shape[1];
  const int64_t row_blocks =
      max(ceil_div(rows, JOB_ROWS), min(ceil_div(8 * threads, col_blocks(l)), rows / 96));
  return (Plan){
      .phases = {{round, tiles_of(l)}, {multiply, row_blocks * col_blocks(l)}},
      .shared_floats = ceil_div(depth, PIECE) * tiles_of(l) * sizeof(Inputs) / sizeof(float),
      .local_floats = sizeof(Local) / sizeof(float) + round_up(depth, PIECE),
      .rounds = BF16,
      .slow = rows < ENOUGH_ROWS,
  };
}

#define INT16_VARIANT(op)                                                                                  \
  static void op##_round(const Job *job) { round_inputs(op##_linear(&(Linear){0}, job->args), job); }      \
  static void op##_multiply(const Job *job) { multiply_block(op##_linear(&(Linear){0}, job->args), job); } \
  static Plan op##_plan(const void *args, int threads) {                                                   \
    return plan_int16(op##_linear(&(Linear){0}, args), threads, op##_round, op##_multiply);                \
  }                                                                                                        \
  VARIANT(op, ISA, TIER, op##_plan)

EACH_LINEAR_OP(INT16_VARIANT)
