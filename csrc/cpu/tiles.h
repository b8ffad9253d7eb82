// The product of some rows with a block of panels, in register tiles. tuned_linear.h describes it.
#pragma once

#include "linear.h"
#include "linear_ops.h"
#include "scaled.h"

enum {
  TILE_ROWS = 6,
  TALL_ROWS = REGISTERS == 32 ? 8 : TILE_ROWS,  // of a tile of half the width
  FEW_ROWS = 16,
  JOB_ROWS = 240,  // at most
  STRETCH = 1024,  // inputs whose weights stay in the second cache while all a job's tiles use them
  WIDE_ROWS = 32,  // from so many on, block-scaled weights are widened once for all the tiles
  WIDE_STRETCH = 256,
  IN_FLIGHT = 4096,
};

// The sums of a tile fill the registers that the products leave. Block-scaled weights cost more to load, so
// more rows share them.
INLINE int tile_rows(int type) {
  return is_scaled(type) ? TALL_ROWS : type == I8 && !INT8_DOTS ? 4 : TILE_ROWS;
}
// Dots of bfloat16 keep up with memory in a tall tile, which saves a second pass over the weights.
INLINE int lone_tile_rows(int type) { return BF16_DOTS ? TALL_ROWS : tile_rows(type); }
INLINE int tile_vectors(int rows) { return rows <= (REGISTERS == 32 ? TILE_ROWS : 2) ? 4 : 2; }

// Until so many rows share each load, memory is the limit, and rounding them to bfloat16 buys nothing.
// Block-scaled weights have too few bytes for that.
INLINE bool rounds_in_vain(int64_t type, int64_t rows) { return BF16_DOTS && rows < 4 && !is_scaled(type); }

// The bytes that a lone tile prefetches ahead of its loads, over all its panels. One with much arithmetic for
// each byte needs more to keep a quick memory busy.
INLINE int64_t bytes_in_flight(int64_t type) {
  return is_scaled(type) || BF16_DOTS ? 2 * IN_FLIGHT : IN_FLIGHT;
}

// How far along its panel an input is.
INLINE int64_t bytes_before(int64_t type, int64_t k) {
  return is_scaled(type) ? piece_at(type, k) : k * PANEL * size_of(type);
}

// What a tile prefetches of each panel, by the byte that it loads. The tiles of a stretch each take a share
// of the next, so that memory is as busy during the last as during the first.
typedef struct {
  int64_t start, pace;  // the pace is in bytes for each line loaded
} Ahead;

INLINE int64_t paced(Ahead a, int64_t bytes) { return bytes * a.pace >> 6; }
INLINE int64_t ahead_of(Ahead a, int64_t at) { return a.start + paced(a, at); }

// The weights for one word of inputs. A unit without dots of bfloat16 takes the two of a pair in turn.
INLINE vec weights_of(int type, const char *line, int second) {
  if (type == F32 || type == F16) return load_as(type, line, second * PANEL);
  uvec words = (uvec)load(line);
  if (type == I8) return (vec)(words ^ WEIGHT_OFFSET * 0x01010101u);
  return (vec)(BF16_DOTS ? words : second ? words & 0xffff0000 : words << 16);
}

// Where a tile finds its operands.
typedef struct {
  const char *x;
  int64_t row_bytes;
  const char *w[BLOCK_COLS / LANES];  // for each vector of sums; of a block-scaled type, its panel
  Ahead ahead;
} Operands;

// Adds the products of the inputs from `from` to `to` to a tile of sums, from vector `first` on.
INLINE void multiply_tile(int type, int rows, float *sums, const Operands *o, int first, int64_t from,
                          int64_t to) {
  const int input = input_type(type), words = input == F32 ? 2 : 1, vectors = tile_vectors(rows);
  const char *x = o->x + from / PIECE * piece_bytes(input), *const *w = o->w + first;
  const int64_t pitch = o->row_bytes, pace = o->ahead.pace * (type == F32 ? 2 : 1);
  sums += first * LANES;
  vec sum[TALL_ROWS][4];
  UNROLL for (int r = 0; r < rows; r++) {
    UNROLL for (int v = 0; v < vectors; v++) {
      sum[r][v] = type == I8 ? splat_word(&((const Int8Piece *)(x + r * pitch))->start)
                  : from     ? load(sums + r * BLOCK_COLS + v * LANES)
                             : splat(0);
    }
  }
  int64_t k = 0, ahead = ahead_of(o->ahead, bytes_before(type, from));
  do {
    int64_t at = bytes_before(type, from + k);
    UNROLL for (int second = 0; second < words; second++) {
      vec weights[4];
      UNROLL for (int v = 0; v < vectors; v++) {
        if (v * LANES % PANEL == 0 && (type == F32 || !second))
          __builtin_prefetch(w[v] + ahead + 64 * second, 0, STREAM_LOCALITY);
        weights[v] = weights_of(type, w[v] + at, second);
      }
      UNROLL for (int r = 0; r < rows; r++) {
        vec word = splat_word(x + r * pitch + (k + second) * size_of(input));
        UNROLL for (int v = 0; v < vectors; v++) sum[r][v] = dot(input, sum[r][v], word, weights[v]);
      }
    }
    ahead += pace;
  } while ((k += words * inputs_in_word(input)) < to - from);
  UNROLL for (int r = 0; r < rows; r++) {
    UNROLL for (int v = 0; v < vectors; v++) {
      float *kept = sums + r * BLOCK_COLS + v * LANES;
      if (type == I8)
        sum[r][v] =
            __builtin_convertvector((ivec)sum[r][v], vec) * ((const Int8Piece *)(x + r * pitch))->scale +
            (from ? load(kept) : splat(0));
      store(kept, sum[r][v]);
    }
  }
}

// Moves on by a line of each panel, and prefetches its share.
INLINE void next_line(int vectors, const char *const *w, int64_t *at, int64_t *ahead, int64_t pace) {
  UNROLL for (int v = 0; v < vectors; v += PANEL / LANES)
      __builtin_prefetch(w[v] + *ahead, 0, STREAM_LOCALITY);
  *at += 64, *ahead += pace;
}

// The same for a block-scaled type, whose sums leave the registers once for each block.
INLINE void multiply_scaled_tile(int type, int rows, float *sums, const Operands *o, int first, int64_t from,
                                 int64_t to) {
  const int input = input_type(type), vectors = tile_vectors(rows), together = inputs_in_line(type);
  const int ways = BF16_DOTS && rows == 1 ? 2 : 1;  // one row's dots would wait for each other
  const int64_t pitch = o->row_bytes, pace = o->ahead.pace;
  const char *w[4], *x = o->x + from * size_of(input);
  int lane[4];
  UNROLL for (int v = 0; v < vectors; v++) w[v] = o->w[first + v],
                                           lane[v] = (unsigned)(first + v) * LANES % PANEL;
  sums += first * LANES;
  int64_t at = piece_at(type, from), ahead = ahead_of(o->ahead, at);
  for (; from < to; from += SCALED_PIECE) {
    const int64_t scales = at - piece_at(type, 0), n = min(SCALED_PIECE, to - from);
    UNROLL for (int i = 0; i < piece_scale_bytes(type); i += 64) next_line(vectors, w, &at, &ahead, pace);
    for (int64_t block = 0; block < n; block += scale_block(type)) {
      const char *end = x + min(scale_block(type), n - block) * size_of(input);
      __asm__("" : "+r"(sums));  // or GCC keeps them in registers from block to block, and spills the rest
      vec sum[TALL_ROWS][4];
      UNROLL for (int r = 0; r < rows * ways; r++) {
        UNROLL for (int v = 0; v < vectors; v++) sum[r][v] = splat(0);
      }
      do {
        UNROLL for (int i = 0; i < together / inputs_in_word(input); i++) {
          vec weights[4];
          // Codes are loaded again, since no register is free to keep them, unless they have been looked up.
          if (rows > 2 && !(BF16_DOTS && type == FP8)) __asm__("" : "+r"(at));
          UNROLL for (int v = 0; v < vectors; v++) weights[v] =
              codes_of(type, w[v] + at + lane_at(type, lane[v]), i);
          UNROLL for (int r = 0; r < rows; r++) {
            vec word = splat_word(x + r * pitch + i * sizeof(uint32_t)), *row = sum[r + i % ways];
            UNROLL for (int v = 0; v < vectors; v++) row[v] = dot(input, row[v], word, weights[v]);
          }
        }
        next_line(vectors, w, &at, &ahead, pace);
      } while ((x += together * size_of(input)) < end);
      UNROLL for (int v = 0; v < vectors; v++) {
        const vec scale = scales_of(type, w[v] + scales, lane[v], block);
        if (ways == 2) sum[0][v] += sum[1][v];
        UNROLL for (int r = 0; r < rows; r++) {
          float *kept = sums + r * BLOCK_COLS + v * LANES;
          store(kept, load(kept) + sum[r][v] * scale);
        }
      }
    }
  }
}

INLINE void multiply_scaled_rows(int type, int64_t rows, float *sums, const Operands *o, int64_t from,
                                 int64_t to) {
  if (!from) memset(sums, 0, rows * BLOCK_COLS * sizeof(float));
  UNROLL for (int n = 1; n <= TALL_ROWS; n++) {
    for (int v = 0; n == rows && v < BLOCK_COLS / LANES; v += tile_vectors(n))
      multiply_scaled_tile(type, n, sums, o, v, from, to);
  }
}

// Why this unit leaves weights of a type to another, or nothing if it takes them.
INLINE const char *weights_misfit(int64_t type) {
  if (type == FP8 && !can_read_e4m3()) return "needs a processor with AVX-512 VBMI";
  return dot_misfit(is_scaled(type) ? input_type(type) : type);
}
INLINE bool has_code(int type) { return wanted(type) && !weights_misfit(type); }

// Covers the sums of a few rows with tiles. Each height gets code of its own, and each piece of int8 its own
// scale.
INLINE void multiply_rows(int type, int64_t rows, float *sums, const Operands *o, int64_t from, int64_t to) {
  UNROLL for (int n = 1; n <= lone_tile_rows(type); n++) {
    for (int v = 0; n == rows && v < BLOCK_COLS / LANES; v += tile_vectors(n))
      for (int64_t k = from, step = type == I8 ? PIECE : to - from; k < to; k += step)
        multiply_tile(type, n, sums, o, v, k, min(k + step, to));
  }
}

// Inlined into compute, its loops would lose registers to that function's.
static __attribute__((noinline)) void multiply(int64_t type, int64_t rows, float *sums, const Operands *o,
                                               int64_t from, int64_t to) {
  if (type == F32 && has_code(F32)) multiply_rows(F32, rows, sums, o, from, to);
  if (type == F16 && has_code(F16)) multiply_rows(F16, rows, sums, o, from, to);
  if (type == BF16 && has_code(BF16)) multiply_rows(BF16, rows, sums, o, from, to);
  if (type == I8 && has_code(I8)) multiply_rows(I8, rows, sums, o, from, to);
  if (type == FP8 && has_code(FP8)) multiply_scaled_rows(FP8, rows, sums, o, from, to);
  if (type == MXFP4 && has_code(MXFP4)) multiply_scaled_rows(MXFP4, rows, sums, o, from, to);
  if (type == NVFP4 && has_code(NVFP4)) multiply_scaled_rows(NVFP4, rows, sums, o, from, to);
}

// Computes a block for the rows from `from` to `to`. Each tile's share of y is fetched during its last
// stretch, and so is the start of the next block: the one given, or else the panels that follow these.
static void compute(const Linear *l, const Block *b, const Block *next, int64_t from, int64_t to,
                    const char *copy, float *sums) {
  const int64_t type = l->w->type, depth = l->w->shape[1];
  const bool widens = can_widen(type) && !weights_misfit(type) && to - from >= WIDE_ROWS;
  const int64_t multiplied = widens ? input_type(type) : type;
  const int64_t tiles = to - from <= lone_tile_rows(type) ? 1 : ceil_div(to - from, tile_rows(multiplied)),
                height = ceil_div(to - from, tiles);
  // A job may have to wait for its first stretch, so that is short unless many tiles make up for it.
  const int64_t longest = widens ? WIDE_STRETCH : min(tiles / 2 * PIECE, STRETCH);
  const int64_t stretch = tiles == 1 ? depth : round_up(ceil_div(depth, ceil_div(depth, longest)), PIECE);
  const int64_t lead = tiles == 1 ? bytes_in_flight(type) * PANEL / (tile_vectors(height) * LANES)
                                  : bytes_before(type, stretch);
  _Alignas(64) float wide[BLOCK_PANELS][WIDE_STRETCH * PANEL];
  Operands o = {.row_bytes = row_bytes(l), .ahead.pace = ceil_div(64, tiles)};
  for (int c = 0; c < BLOCK_COLS; c += LANES)
    o.w[c / LANES] =
        is_scaled(type)
            ? panel_of(l->w, b->first[c / PANEL])
            : (const char *)l->w->data + weight_at(l->w, b->first[c / PANEL] + c % PANEL, 0) * size_of(type);
  Ending ending;
  load_ending(&ending, l, b);
  for (int64_t k = 0; k < depth; k += stretch) {
    const int64_t end = min(k + stretch, depth), at = bytes_before(type, k);
    const int64_t coming =
        next && end == depth ? panel_of(l->w, next->first[0]) - panel_of(l->w, b->first[0]) : at + lead;
    for (int i = 0; widens && i < BLOCK_PANELS; i++) {
      const char *panel = panel_of(l->w, b->first[i]);
      widen_scaled(type, wide[i], panel, k, end);
      prefetch(panel + coming, lead);
      for (int lane = 0; lane < PANEL; lane += LANES)
        o.w[(i * PANEL + lane) / LANES] = (const char *)(wide[i] + lane) - bytes_before(multiplied, k);
    }
    o.ahead.start = coming - paced(o.ahead, at);
    for (int64_t row = from; row < to; row += height) {
      int64_t rows = min(height, to - row);
      float *tile = sums + (row - from) * BLOCK_COLS;
      for (int64_t r = row; end == depth && r < row + rows; r++)
        for (int i = 0; i < b->panels; i++)
          __builtin_prefetch((float *)l->y->data + y_row_at(l, r) + b->first[i], 1);
      o.x = copy + row * o.row_bytes;
      multiply(multiplied, rows, tile, &o, k, widens ? round_up(end, inputs_in_line(type)) : end);
      o.ahead.start += paced(o.ahead, bytes_before(type, end) - at);
      if (end == depth) finish(l, b, &ending, row, rows, tile);
    }
  }
}
