// matmul, matmul_add, norm_matmul and norm_matmul_act with two multiplications
// for every three products, by Winograd's inner product:
//
//   x₀w₀ + x₁w₁ = (x₀ + w₁)(x₁ + w₀) − x₀x₁ − w₀w₁
//
// The last two terms are summed once for each row and each column, and the two
// additions go to adders that would idle. The third product is a plain one.
//
//   x, y, residual  [rows, …]  float32
//   w               [n, k]     packed as tensor.h describes
//
// Mapping:   one phase copies x into tiles. In the next a job takes a block of
//            rows and panels, widens a stretch of its weights to float32 in local
//            scratch, and runs all its tiles over them.
// Bound:     multiply-adds and additions alike. Wins from a few dozen rows.
// Numerics:  float32. Over each stretch, rows of x and of w are first scaled to
//            about unit length, so the error is some roundings of the product
//            of their lengths. A row's result does not depend on the other rows.
// Limits:    16-bit weights, whose own rounding dwarfs that; values whose squares
//            are normal floats; and those of tuned_linear.h.
// Reference: kernels/matmul.go, kernels/fused.go
#include <immintrin.h>

#include "tensor.h"

#define ISA "winograd"
#define TIER TIER_AVX512_ADDERS
#define LANES 16
#define REGISTERS 32

BEGIN_TARGET("avx512f,avx512vl,avx512bw,avx512dq,avx2,fma,f16c")

// What the four linear ops have in common, and their two ends: the copy of x
// before the product, and what follows it. tiles.h has the product.

#include "dot.h"

enum { NO_ACTIVATION = -1 };

typedef struct {
  const Tensor *y, *x, *w, *bias, *residual, *norm_weight, *norm_bias;
  float eps;
  bool center;
  int activation;
  const int32_t *y_rows;  // if set, the row of y for each row of the copy of x
} Linear;

INLINE int64_t y_row_at(const Linear *l, int64_t r) { return row_at(l->y, l->y_rows ? l->y_rows[r] : r); }

INLINE bool is_gated(const Linear *l) { return l->w->shape[0] != l->y->shape[1]; }

// Copies of a tensor that the compiler can keep in registers, and whose type it knows if they are floats.
INLINE Tensor or_none(const Tensor *t) { return t ? *t : (Tensor){0}; }
INLINE Tensor floats(const Tensor *t) {
  Tensor copy = or_none(t);
  copy.type = F32;
  return copy;
}

// A row of the copy of x is pieces of this many inputs. Zeros pad the last.
enum { PIECE = QUANT_BLOCK };

typedef struct {
  int8_t steps[PIECE];
  float scale;
  int32_t start;  // of the sums: what undoes WEIGHT_OFFSET
} Int8Piece;

INLINE int64_t piece_bytes(int input) { return input == I8 ? sizeof(Int8Piece) : PIECE * size_of(input); }

// An odd number of cache lines, so that neighbouring rows fall in different sets.
INLINE int64_t row_bytes(const Linear *l) {
  return (ceil_div(ceil_div(l->x->shape[1], PIECE) * piece_bytes(input_type(l->w->type)), 64) | 1) * 64;
}

INLINE int64_t copy_floats(const Linear *l) { return l->x->shape[0] * row_bytes(l) / sizeof(float); }

INLINE void quantize_piece(Int8Piece *piece, const vec *values) {
  vec largest = {0}, nan = {0}, sum = {0};
  UNROLL for (int i = 0; i < PIECE / LANES; i++) {
    largest = larger(largest, (vec)((uvec)values[i] & 0x7fffffff));
    nan += 0 * values[i];
  }
  Quantizer q = quantizer_for(max_of(largest) + sum_of(nan));
  UNROLL for (int i = 0; i < PIECE / LANES; i++) {
    vec scaled = values[i] * q.inverse;
    KEEP(scaled);  // rounded as a product first, as the reference has it
    vec shifted = scaled + TO_INTEGER;
    store_bytes(piece->steps + i * LANES, (ivec)shifted - (ivec)splat(TO_INTEGER));
    sum += shifted - TO_INTEGER;
  }
  piece->scale = q.scale;
  piece->start = q.inverse ? -WEIGHT_OFFSET * (int32_t)sum_of(sum) : 0;
}

INLINE void copy_row(const Linear *l, int input, char *copy, int64_t r) {
  const Tensor x = floats(l->x), weight = or_none(l->norm_weight), bias = or_none(l->norm_bias);
  int64_t n = x.shape[1], row = row_at(&x, r);
  float mean = 0, scale = 1;
  if (weight.data) {
    vec sum = {0}, squares = {0};
    for (int64_t k = 0; l->center && k < n; k += LANES) sum += load_first(&x, row + k, n - k);
    mean = sum_of(sum) / n;
    for (int64_t k = 0; k < n; k += LANES) {
      vec v = keep_first(n - k, load_first(&x, row + k, n - k) - mean);
      squares += v * v;
    }
    scale = 1 / sqrtf(sum_of(squares) / n + l->eps);
  }
  for (int64_t from = 0; from < n; from += PIECE) {
    char *piece = copy + r * row_bytes(l) + from / PIECE * piece_bytes(input);
    vec values[PIECE / LANES];
    for (int64_t i = 0, k = from; i < PIECE / LANES; i++, k += LANES) {
      vec v = load_first(&x, row + k, n - k);
      if (weight.data) v = (v - mean) * scale * load_first(&weight, k, n - k);
      if (bias.data) v += load_first(&bias, k, n - k);
      if (input == I8)
        values[i] = v;
      else
        store_as(input, piece, i * LANES, v);
    }
    if (input == I8) quantize_piece((Int8Piece *)piece, values);
  }
}

// Copies some rows of x, normed if asked, in the type that they are multiplied in.
static __attribute__((unused)) void copy_rows(const Linear *l, void *copy, int64_t from, int64_t to) {
  for (int64_t r = from; r < to; r++)
    if (INT8_DOTS || (!BF16_DOTS && l->w->type == I8))
      copy_row(l, I8, copy, r);
    else
      copy_row(l, input_type(BF16), copy, r);
}

INLINE vec sigmoid(vec x) {
  return 1 / (1 + exp2_of(choose(x < -87, splat(126), x * (float)-M_LOG2E), EXACT));
}

INLINE vec activate(int activation, vec x) {
  switch (activation) {
    case SILU:
      return x * sigmoid(x);
    case GELU_TANH:  // (1 + tanh u) / 2 is sigmoid(2u)
      return x * sigmoid(2 * sqrtf(2 / M_PI) * (x + 0.044715f * x * x * x));
    case GELU:
      for (int i = 0; i < LANES; i++) x[i] = x[i] / 2 * (1 + erff(x[i] * sqrtf(0.5f)));
      return x;
    case RELU:
      return choose(x < 0, splat(0), x);
    default:
      return x;
  }
}

// The sums of some rows with BLOCK_PANELS panels of w, which need not be neighbours.
// If the op is gated, the first half are the gate's and the second half up's.
enum { BLOCK_PANELS = 4, BLOCK_COLS = BLOCK_PANELS * PANEL };

typedef struct {
  int64_t first[BLOCK_PANELS];  // the row of w that each panel starts with
  int panels;                   // of y; the others repeat the last, and are dropped
} Block;

// What each of a block's columns is multiplied by, and then given.
typedef struct {
  float scale[BLOCK_COLS], bias[BLOCK_COLS];
} Ending;

INLINE void load_ending(Ending *e, const Linear *l, const Block *b) {
  for (int c = 0; c < BLOCK_COLS; c += LANES) {
    int64_t n = b->first[c / PANEL] + c % PANEL;
    store(e->scale + c, has_row_scales(l->w->type) ? load(scale_of(l->w, n)) : splat(1));
    store(e->bias + c, l->bias->data ? load_first(l->bias, n, l->w->shape[0] - n) : splat(0));
  }
}

INLINE void finish_as(int activation, bool gated, const Linear *l, const Block *b, const Ending *e,
                      int64_t from, int64_t rows, const float *sums) {
  const Tensor y = floats(l->y), residual = floats(l->residual);
  for (int c = 0, up = BLOCK_COLS / 2; c < b->panels * PANEL; c += LANES, up += LANES) {
    int64_t col = b->first[c / PANEL] + c % PANEL, left = y.shape[1] - col;
    for (int64_t r = 0; r < rows; r++) {
      vec v = activate(activation, load(sums + r * BLOCK_COLS + c) * load(e->scale + c) + load(e->bias + c));
      if (gated) v *= load(sums + r * BLOCK_COLS + up) * load(e->scale + up) + load(e->bias + up);
      if (residual.data) v += load_first(&residual, row_at(&residual, from + r) + col, left);
      store_first(&y, y_row_at(l, from + r) + col, left, v);
    }
  }
}

// Applies the scales, bias, activation and residual to the sums of some rows, and stores them.
static void finish(const Linear *l, const Block *b, const Ending *e, int64_t from, int64_t rows,
                   const float *sums) {
  if (l->activation == NO_ACTIVATION)  // the usual ones get loops of their own
    finish_as(NO_ACTIVATION, false, l, b, e, from, rows, sums);
  else if (l->activation == SILU && is_gated(l))
    finish_as(SILU, true, l, b, e, from, rows, sums);
  else
    finish_as(l->activation, is_gated(l), l, b, e, from, rows, sums);
}

// How each linear op's arguments become the Linear of linear.h, and its columns become blocks.

// Defines op_linear, from the fields of Linear that the op's arguments `a` add to matmul's.
#define LINEAR_OF(op, Args, ...)                               \
  INLINE const Linear *op##_linear(Linear *l, const Args *a) { \
    *l = (Linear){&a->y, &a->x, &a->w, &a->bias, __VA_ARGS__}; \
    return l;                                                  \
  }

#define NORMED .norm_weight = &a->norm_weight, .norm_bias = &a->norm_bias, .eps = a->eps, .center = a->center

LINEAR_OF(matmul, MatmulArgs, .activation = NO_ACTIVATION)
LINEAR_OF(matmul_add, MatmulAddArgs, .residual = &a->residual, .activation = NO_ACTIVATION)
LINEAR_OF(norm_matmul, NormMatmulArgs, NORMED, .activation = NO_ACTIVATION)
LINEAR_OF(norm_matmul_act, NormMatmulActArgs, NORMED, .activation = a->activation)

#define EACH_LINEAR_OP(X) X(matmul) X(matmul_add) X(norm_matmul) X(norm_matmul_act)

INLINE const char *rows_misfit(const Linear *l) {
  if (l->x->type != F32 || l->y->type != F32 || (l->residual && l->residual->type != F32))
    return "needs float32 rows";
  return is_gated(l) && l->y->shape[1] % PANEL ? "needs a width that is a multiple of 16" : 0;
}

INLINE int64_t panels_of_y(const Linear *l) { return ceil_div(l->y->shape[1], PANEL); }
INLINE int64_t panels_in_block(const Linear *l) { return is_gated(l) ? BLOCK_PANELS / 2 : BLOCK_PANELS; }
INLINE int64_t col_blocks(const Linear *l) { return ceil_div(panels_of_y(l), panels_in_block(l)); }

// The block whose panels are `apart` from each other, and before `end`.
INLINE Block block_at(const Linear *l, int64_t panel, int64_t apart, int64_t end) {
  Block b = {0};
  for (int i = 0, n = panels_in_block(l); i < n; i++, panel += apart) {
    b.panels += panel < end;
    b.first[i] = b.panels > i ? panel * PANEL : b.first[i - 1];
    if (is_gated(l)) b.first[n + i] = l->y->shape[1] + b.first[i];
  }
  return b;
}

// With many rows a job takes one block of neighbouring panels, and the next job the next.
INLINE Block block_of(const Linear *l, int64_t job) {
  return block_at(l, job % col_blocks(l) * panels_in_block(l), 1, panels_of_y(l));
}

enum {
  TILE_ROWS = 8,
  TILE_VECTORS = 2,
  TILE_COLS = TILE_VECTORS * LANES,
  CHUNK = 3 * LANES,     // inputs: the first third pairs with the second
  STRETCH = 16 * CHUNK,  // inputs of one sum; more would be less precise
  JOB_ROWS = 256,        // at most
  ENOUGH_ROWS = 40,      // to pay for the widening
};

// A stretch of a tile's rows of x, and of a tile's columns of w. Each has about unit length.
// Only the whole chunks pair up, and `pairs` is what that adds to the sums.
typedef struct {
  float length[TILE_ROWS], pairs[TILE_ROWS];
  float chunks[][TILE_ROWS][CHUNK];
} Inputs;

typedef struct {
  vec length[TILE_VECTORS], pairs[TILE_VECTORS];
  vec values[STRETCH][TILE_VECTORS];
} Weights;

// Stretches are as even as whole chunks let them be.
INLINE int64_t stretch_of(const Linear *l) {
  return round_up(ceil_div(l->x->shape[1], ceil_div(l->x->shape[1], STRETCH)), CHUNK);
}

INLINE int64_t tiles_of(const Linear *l) { return ceil_div(l->x->shape[0], TILE_ROWS); }
INLINE int64_t input_floats(const Linear *l) {
  return sizeof(Inputs) / sizeof(float) + TILE_ROWS * stretch_of(l);
}

INLINE Inputs *inputs_at(const Linear *l, const Job *job, int64_t k, int64_t tile) {
  return (Inputs *)(job->shared + (k / stretch_of(l) * tiles_of(l) + tile) * input_floats(l));
}

// A length is rounded down to a power of two, so that scaling by it is exact.
INLINE vec length_of(vec squares) { return (vec)((uvec)_mm512_sqrt_ps(squares) & 0x7f800000); }
INLINE vec inverse_of(vec length) { return choose(length == 0, splat(0), 1 / length); }

// Takes n inputs, which zeros follow up to a whole chunk.
static void scale_inputs(Inputs *in, int r, const float *x, int64_t n) {
  vec squares[3] = {0}, pairs = {0};
  for (int64_t k = 0; k < n; k += CHUNK) {
    UNROLL for (int i = 0; i < 3; i++) squares[i] += load(x + k + i * LANES) * load(x + k + i * LANES);
  }
  in->length[r] = length_of(splat(sum_of(squares[0] + squares[1] + squares[2])))[0];
  vec inverse = inverse_of(splat(in->length[r]));
  for (int64_t k = 0; k < n; k += CHUNK) {
    float *chunk = in->chunks[k / CHUNK][r];
    UNROLL for (int i = 0; i < CHUNK; i += LANES) store(chunk + i, load(x + k + i) * inverse);
    if (k + CHUNK <= n) pairs += load(chunk) * load(chunk + LANES);
  }
  in->pairs[r] = sum_of(pairs);
}

// Spare rows of the last tile repeat the last row.
static void copy_tile(const Linear *l, const Job *job) {
  const int64_t depth = l->x->shape[1], stretch = stretch_of(l);
  Tensor row = *l->x;
  Linear one = *l;
  one.x = &row;
  memset(job->local + depth, 0, CHUNK * sizeof(float));
  for (int r = 0; r < TILE_ROWS; r++) {
    row.data = (float *)l->x->data + row_at(l->x, min(job->index * TILE_ROWS + r, l->x->shape[0] - 1));
    copy_row(&one, F32, (char *)job->local, 0);
    for (int64_t k = 0; k < depth; k += stretch)
      scale_inputs(inputs_at(l, job, k, job->index), r, job->local + k, min(stretch, depth - k));
  }
}

// The weights of a panel for inputs k and k + 1, where k is even.
INLINE void load_two(int type, vec two[2], const char *panel, int64_t k) {
  const char *line = panel + k * PANEL * size_of(type);
  two[0] = type == BF16 ? (vec)((uvec)load(line) << 16) : load_as(type, line, 0);
  two[1] = type == BF16 ? (vec)((uvec)load(line) & 0xffff0000) : load_as(type, line, PANEL);
}

INLINE void widen_as(int type, Weights *w, const char *const *panels, int64_t n) {
  vec squares[BLOCK_PANELS][2] = {0}, two[2];
  for (int64_t k = 0; k < n; k += 2) {
    UNROLL for (int p = 0; p < BLOCK_PANELS; p++) {
      load_two(type, two, panels[p], k);
      UNROLL for (int i = 0; i < 2; i++) squares[p][i] += two[i] * two[i];
    }
  }
  for (int t = 0; t < BLOCK_PANELS; t += TILE_VECTORS, w++) {
    vec inverse[TILE_VECTORS], pairs[TILE_VECTORS][2] = {0};
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      w->length[v] = length_of(squares[t + v][0] + squares[t + v][1]);
      inverse[v] = inverse_of(w->length[v]);
    }
    for (int64_t k = 0; k < n; k += 2) {
      bool paired = k % CHUNK / LANES == 1 && k < n - n % CHUNK;
      UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
        load_two(type, two, panels[t + v], k);
        UNROLL for (int i = 0; i < 2; i++) {
          w->values[k + i][v] = two[i] *= inverse[v];
          if (paired) pairs[v][i] += two[i] * w->values[k + i - LANES][v];
        }
      }
    }
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) w->pairs[v] = pairs[v][0] + pairs[v][1];
  }
}

// Lines of memory that a job will want next, which its tiles prefetch a few at a time.
typedef struct {
  const char *panels[BLOCK_PANELS];
  int64_t at, end;
} Coming;

static Coming coming(const Linear *l, const Block *b, int64_t k) {
  const int64_t line = PANEL * size_of(l->w->type);
  Coming c = {.end = min(stretch_of(l), l->w->shape[1] - k) * line};
  for (int p = 0; p < BLOCK_PANELS; p++) c.panels[p] = panel_of(l->w, b->first[p]) + k * line;
  return c;
}

// As multiply_add, but in the sum's own register: GCC would move sums from one to another.
INLINE vec accumulate(vec sum, vec a, vec b) {
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

// Adds the products of n inputs to a tile of sums, or starts it with them.
static void multiply_tile(float *sums, bool start, const Inputs *in, const Weights *w, int64_t n,
                          Coming *next) {
  vec sum[TILE_ROWS][TILE_VECTORS];
  UNROLL for (int r = 0; r < TILE_ROWS; r++) {
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) sum[r][v] = -in->pairs[r] - w->pairs[v];
  }
  const vec(*values)[TILE_VECTORS] = w->values;
  const float (*chunk)[TILE_ROWS][CHUNK] = in->chunks;
  for (; n >= CHUNK; n -= CHUNK, values += CHUNK, chunk++) {
    for (int64_t end = min(next->at + 128, next->end); next->at < end; next->at += 64) {
      UNROLL for (int p = 0; p < BLOCK_PANELS; p++) __builtin_prefetch(next->panels[p] + next->at, 0, 2);
    }
    for (int64_t k = 0; k < LANES; k++) {
      vec thirds[3][TILE_VECTORS];
      UNROLL for (int i = 0; i < 3 * TILE_VECTORS; i++) {
        thirds[i % 3][i / 3] = values[k + i % 3 * LANES][i / 3];
        KEEP(thirds[i % 3][i / 3]);
      }
      UNROLL for (int r = 0; r < TILE_ROWS; r++) {
        const int far = (r + TILE_ROWS / 2) % TILE_ROWS;  // whose sums are not waiting for a product
        vec x0 = splat_word(&(*chunk)[r][k]), x1 = splat_word(&(*chunk)[r][k + LANES]),
            x2 = splat_word(&(*chunk)[far][k + 2 * LANES]);
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
          sum[r][v] = accumulate(sum[r][v], x0 + thirds[1][v], x1 + thirds[0][v]);
          sum[far][v] = accumulate(sum[far][v], x2, thirds[2][v]);
        }
      }
    }
  }
  for (int64_t k = 0; k < n; k++) {
    UNROLL for (int r = 0; r < TILE_ROWS; r++) {
      vec x = splat_word(&(*chunk)[r][k]);
      UNROLL for (int v = 0; v < TILE_VECTORS; v++) sum[r][v] = accumulate(sum[r][v], x, values[k][v]);
    }
  }
  UNROLL for (int r = 0; r < TILE_ROWS; r++) {
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
      float *kept = sums + r * BLOCK_COLS + v * LANES;
      store(kept, sum[r][v] * w->length[v] * in->length[r] + (start ? splat(0) : load(kept)));
    }
  }
}

enum { WEIGHT_FLOATS = BLOCK_COLS / TILE_COLS * sizeof(Weights) / sizeof(float) };

static void multiply_block(const Linear *l, const Job *job) {
  const int64_t depth = l->w->shape[1], stretch = stretch_of(l), row_blocks = job->count / col_blocks(l);
  const int64_t i = job->index / col_blocks(l), from = tiles_of(l) * i / row_blocks,
                to = tiles_of(l) * (i + 1) / row_blocks;
  const Block b = block_of(l, job->index), likely_next = block_of(l, job->index + job->threads);
  Weights *w = (Weights *)job->local;
  Ending ending;
  load_ending(&ending, l, &b);
  for (int64_t k = 0; k < depth; k += stretch) {
    const int64_t n = min(stretch, depth - k);
    const bool last = k + n == depth;
    if (l->w->type == BF16) widen_as(BF16, w, coming(l, &b, k).panels, n);
    if (l->w->type == F16) widen_as(F16, w, coming(l, &b, k).panels, n);
    Coming next = last ? coming(l, &likely_next, 0) : coming(l, &b, k + n);
    for (int64_t tile = from; tile < to; tile++) {
      const int64_t row = tile * TILE_ROWS, rows = min(TILE_ROWS, l->y->shape[0] - row);
      float *sums = job->local + WEIGHT_FLOATS + (tile - from) * TILE_ROWS * BLOCK_COLS;
      for (int64_t r = row; last && r < row + rows; r++)
        for (int p = 0; p < b.panels; p++)
          __builtin_prefetch((float *)l->y->data + row_at(l->y, r) + b.first[p], 1);
      for (int t = 0; t < BLOCK_COLS / TILE_COLS; t++)
        multiply_tile(sums + t * TILE_COLS, k == 0, inputs_at(l, job, k, tile), w + t, n, &next);
      if (last) finish(l, &b, &ending, row, rows, sums);
    }
  }
}

static Plan plan_winograd(const Linear *l, int threads, void (*copy)(const Job *),
                          void (*multiply)(const Job *)) {
  if (size_of(l->w->type) != 2) return (Plan){.misfit = "needs 16-bit weights"};
  if (rows_misfit(l)) return (Plan){.misfit = rows_misfit(l)};
  // Enough jobs that threads finish together, as long as each has rows to spread its widening over.
  int64_t rows = l->y->shape[0], depth = l->x->shape[1];
  int64_t row_blocks = max(ceil_div(rows, JOB_ROWS), min(ceil_div(8 * threads, col_blocks(l)), rows / 96));
  return (Plan){
      .phases = {{copy, tiles_of(l)}, {multiply, row_blocks * col_blocks(l)}},
      .shared_floats = ceil_div(depth, stretch_of(l)) * tiles_of(l) * input_floats(l),
      .local_floats = max(WEIGHT_FLOATS + JOB_ROWS * BLOCK_COLS, depth + PIECE),
      .saves = 1.0f / 3,
      .slow = rows < ENOUGH_ROWS,
  };
}

#define WINOGRAD_VARIANT(op)                                                                               \
  static void op##_copy(const Job *job) { copy_tile(op##_linear(&(Linear){0}, job->args), job); }          \
  static void op##_multiply(const Job *job) { multiply_block(op##_linear(&(Linear){0}, job->args), job); } \
  static Plan op##_plan(const void *args, int threads) {                                                   \
    return plan_winograd(op##_linear(&(Linear){0}, args), threads, op##_copy, op##_multiply);              \
  }                                                                                                        \
  VARIANT(op, ISA, TIER, op##_plan)

EACH_LINEAR_OP(WINOGRAD_VARIANT)

END_TARGET
