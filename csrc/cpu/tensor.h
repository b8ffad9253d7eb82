// Reading and writing tensors one element at a time, and where elements lie.
#pragma once

#include "kernel.h"

typedef union {
  float value;
  uint32_t bits;
} Word;

INLINE float from_bits(uint32_t bits) { return (Word){.bits = bits}.value; }
INLINE uint32_t to_bits(float value) { return (Word){.value = value}.bits; }

INLINE float from_f16(uint16_t h) {
  uint32_t sign = (uint32_t)(h & 0x8000) << 16, rest = h & 0x7fff;
  if (rest >= 0x7c00) return from_bits(sign | 0x7f800000 | rest << 13);
  if (rest < 0x400) return from_bits(sign | to_bits(rest * 0x1p-24f));
  return from_bits(sign | ((rest << 13) + ((127 - 15) << 23)));
}

INLINE uint16_t to_f16(float x) {
  uint32_t sign = to_bits(x) >> 16 & 0x8000, rest = to_bits(x) & 0x7fffffff;
  if (isnan(x)) return 0x7e00;
  if (fabsf(x) >= 65520) return sign | 0x7c00;
  // A subnormal counts units of 2^-24, which are the last place of 0.5.
  if (fabsf(x) < 0x1p-14f) return sign | (to_bits(fabsf(x) + 0.5f) & 0x7ff);
  return sign | (rest - ((127 - 15) << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
}

INLINE uint16_t to_bf16(float x) {
  return isnan(x) ? 0x7fc0 : (to_bits(x) + 0x7fff + (to_bits(x) >> 16 & 1)) >> 16;
}

// An e4m3 in the bits of a float16 is this much too small.
#define E4M3_FACTOR 0x1p8f

INLINE float finite_e4m3(uint8_t code) {
  return from_f16((code & 0x80) << 8 | (code & 0x7f) << 7) * E4M3_FACTOR;
}

// The types of one byte that a KV cache may have.
INLINE bool is_float8(int64_t type) { return type == E4M3 || type == E5M2; }

typedef struct {
  int digits, least;  // of the mantissa, and float32's exponent for the smallest normal number
  float largest;
  float unit;  // in the bits of a float16 a code is this much too small
  int infinity;
} Float8;

enum { FLOAT8_NAN = 0x7f };

INLINE Float8 float8_of(int64_t type) {
  return type == E4M3 ? (Float8){3, 127 - 6, 448, E4M3_FACTOR, FLOAT8_NAN}
                      : (Float8){2, 127 - 14, 57344, 1, 0x7c};
}

static __attribute__((noinline, unused)) float from_float8(int64_t type, uint8_t code) {
  if (type == E5M2) return from_f16(code << 8);
  return (code & 0x7f) == FLOAT8_NAN ? NAN : finite_e4m3(code);
}

// Finite values saturate, as in kernels.Encode.
static __attribute__((noinline, unused)) uint8_t to_float8(int64_t type, float x) {
  const Float8 f = float8_of(type);
  uint32_t sign = to_bits(x) >> 31 << 7;
  if (!isfinite(x)) return sign | (isnan(x) ? FLOAT8_NAN : f.infinity);
  float size = fabsf(x) < f.largest ? fabsf(x) : f.largest;
  uint32_t exponent = max(to_bits(size) >> 23, f.least);
  uint32_t shift = (exponent + 23 - f.digits) << 23;  // a float whose last place is the result's
  return sign | (((exponent - f.least) << f.digits) + to_bits(size + from_bits(shift)) - shift);
}

INLINE int64_t size_of(int64_t type) { return type >= I8 ? 1 : type == F16 || type == BF16 ? 2 : 4; }

INLINE float get(const Tensor *t, int64_t i) {
  if (t->type == F32) return ((const float *)t->data)[i];
  if (is_float8(t->type)) return from_float8(t->type, ((const uint8_t *)t->data)[i]);
  uint16_t h = ((const uint16_t *)t->data)[i];
  return t->type == F16 ? from_f16(h) : from_bits((uint32_t)h << 16);
}

INLINE void put(const Tensor *t, int64_t i, float x) {
  if (t->type == F32)
    ((float *)t->data)[i] = x;
  else if (is_float8(t->type))
    ((uint8_t *)t->data)[i] = to_float8(t->type, x);
  else
    ((uint16_t *)t->data)[i] = t->type == F16 ? to_f16(x) : to_bf16(x);
}

INLINE int64_t get_int(const Tensor *t, int64_t i) { return ((const int32_t *)t->data)[i]; }

// The offset of a row, and of one head of a row.
INLINE int64_t row_at(const Tensor *t, int64_t row) { return row * t->stride[0]; }
INLINE int64_t head_at(const Tensor *t, int64_t row, int64_t head) {
  return row_at(t, row) + head * t->stride[1];
}

// The offset of one head of a slot of the KV cache.
INLINE int64_t slot_at(const Tensor *cache, int64_t slot, int64_t head) {
  return slot * cache->stride[1] + head * cache->stride[2];
}

// The slot that holds a position of a sequence.
INLINE int64_t slot_of(const AttnArgs *a, int64_t seq, int64_t position) {
  uint32_t page_size = a->k_cache.shape[1], p = position;
  return get_int(&a->page_table, get_int(&a->page_starts, seq) + p / page_size) * page_size + p % page_size;
}

// The offsets of one KV head at n positions of a sequence. Those past `last` repeat it.
INLINE void heads_of(int64_t *at, const AttnArgs *a, int64_t seq, int64_t head, int64_t from, int64_t n,
                     int64_t last) {
  uint32_t page_size = a->k_cache.shape[1], step = a->k_cache.stride[1];
  int64_t i = 0;
  for (int64_t count = min(n, max(last + 1 - from, 1)); i < count;) {
    uint32_t position = min(from + i, last);
    int64_t next = slot_at(&a->k_cache, slot_of(a, seq, position), head);
    for (int64_t end = min(count, i + page_size - position % page_size); i < end; next += step)
      at[i++] = next;
  }
  for (; i < n; i++) at[i] = at[i - 1];
}

// The first position that a query at `position` sees.
INLINE int64_t window_start(const AttnArgs *a, int64_t position) {
  return a->window ? max(0, position + 1 - (int64_t)a->window) : 0;
}

// A weight matrix [n, k] is packed in panels of 16 rows. One load gives each row
// a 32-bit lane, with the weights of one, two or four inputs in it. Zeros pad n
// to 16, and k to 2 or 4.
//
//   float32, float16   [n/16] of [k][16]
//   bfloat16           [n/16] of [k/2][16][2]
//   int8               [n/16] of 16 float32 scales, then [k/4][16][4]
//
// The block-scaled types come in pieces of 128 inputs: the scales, then the codes, so that a panel
// is read as one stream. Zeros pad k to 32, where the last piece ends.
//
//   fp8                [n/16] of pieces: [16] float32, then [64][16][2] e4m3
//   mxfp4              [n/16] of pieces: [16][4] e8m0, then [16][16][8] e2m1
//   nvfp4              [n/16] of 16 float32 scales, then pieces: [4][16][2] e4m3, then [16][16][8] e2m1
//
// Kernels need not know the NaN of e4m3: the float32 scale above one is a NaN too.
enum { PANEL = 16, SCALE_BYTES = PANEL * sizeof(float), SCALED_PIECE = 128, SCALED_STEP = 32 };

INLINE bool is_scaled(int64_t type) { return type >= FP8; }
INLINE bool has_row_scales(int64_t type) { return type == I8 || type == NVFP4; }
INLINE int64_t scale_block(int64_t type) { return type == FP8 ? 128 : type == MXFP4 ? 32 : 16; }

// The bytes of a piece's scales, and of the codes of some inputs.
INLINE int64_t piece_scale_bytes(int64_t type) { return type == NVFP4 ? 2 * SCALE_BYTES : SCALE_BYTES; }
INLINE int64_t code_bytes(int64_t type, int64_t k) { return k * (type == FP8 ? PANEL : PANEL / 2); }

// The offset in its panel of the piece that holds input k.
INLINE int64_t piece_at(int64_t type, uint64_t k) {
  return has_row_scales(type) * SCALE_BYTES +
         k / SCALED_PIECE * (piece_scale_bytes(type) + code_bytes(type, SCALED_PIECE));
}

// The offsets in its panel of the bytes that hold a weight's code, and its block's scale.
INLINE int64_t code_at(int64_t type, int64_t lane, uint64_t k) {
  uint64_t i = k % SCALED_PIECE;
  return piece_at(type, k) + piece_scale_bytes(type) +
         (type == FP8 ? (i / 2 * PANEL + lane) * 2 + i % 2 : (i / 8 * PANEL + lane) * 4 + i % 8 / 2);
}
INLINE int64_t block_scale_at(int64_t type, int64_t lane, uint64_t k) {
  uint64_t i = k % SCALED_PIECE / scale_block(type);
  return piece_at(type, k) + (type == NVFP4 ? (i / 2 * PANEL + lane) * 2 + i % 2 : lane * 4 + i);
}

// The magnitudes of e2m1, whose fourth bit is the sign.
#define E2M1_VALUES 0, 0.5f, 1, 1.5f, 2, 3, 4, 6

INLINE float scaled_weight(int64_t type, const uint8_t *panel, int64_t lane, int64_t k) {
  static const float magnitudes[] = {E2M1_VALUES};
  const uint8_t code = panel[code_at(type, lane, k)], *scale = panel + block_scale_at(type, lane, k);
  if (type == FP8) return finite_e4m3(code) * *(const float *)scale;
  int nibble = code >> k % 2 * 4;
  float value = from_bits(to_bits(magnitudes[nibble & 7]) | (uint32_t)(nibble & 8) << 28);
  return type == MXFP4 ? value * from_bits(*scale << 23)
                       : value * finite_e4m3(*scale) * ((const float *)panel)[lane];
}

INLINE int64_t inputs_in_word(int64_t type) { return type == I8 ? 4 : type == BF16 ? 2 : 1; }

INLINE int64_t panel_bytes(int64_t type, int64_t k) {
  if (is_scaled(type))
    return code_at(type, 0, round_up(k, SCALED_STEP) - SCALED_STEP) + code_bytes(type, SCALED_STEP);
  return type == I8 ? SCALE_BYTES + PANEL * round_up(k, 4) : PANEL * round_up(k, 2) * size_of(type);
}

INLINE char *panel_of(const Tensor *w, int64_t row) {
  return (char *)w->data + row / PANEL * panel_bytes(w->type, w->shape[1]);
}

// The offset of a weight from the start of w, in elements, unless w is block-scaled.
INLINE int64_t weight_at(const Tensor *w, int64_t row, int64_t k) {
  int64_t n = inputs_in_word(w->type), within = (k - k % n) * PANEL + row % PANEL * n + k % n;
  return row / PANEL * panel_bytes(w->type, w->shape[1]) / size_of(w->type) +
         (w->type == I8 ? SCALE_BYTES : 0) + within;
}

INLINE float *scale_of(const Tensor *w, int64_t row) { return (float *)panel_of(w, row) + row % PANEL; }

INLINE float weight_of(const Tensor *w, int64_t row, int64_t k) {
  if (is_scaled(w->type)) return scaled_weight(w->type, (const uint8_t *)panel_of(w, row), row % PANEL, k);
  int64_t at = weight_at(w, row, k);
  return w->type == I8 ? ((const int8_t *)w->data)[at] * *scale_of(w, row) : get(w, at);
}

// Before they meet int8 weights, inputs are quantised in blocks of this many: kernels.QuantBlock.
enum { QUANT_BLOCK = 128 };

// Turns some values into integers within ±127, as kernels/quantize.go does.
typedef struct {
  float scale, inverse;  // the scale is NaN if a value is not finite
} Quantizer;

INLINE Quantizer quantizer_for(float largest) {
  return (Quantizer){largest / 127, largest > 1e-30f ? 127 / largest : 0};
}

INLINE Quantizer quantizer(const float *values, int64_t n) {
  float largest = 0;
  for (int64_t i = 0; i < n; i++) {
    if (!isfinite(values[i])) return quantizer_for(NAN);
    largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
  }
  return quantizer_for(largest);
}

INLINE int quantize(Quantizer q, float x) { return q.inverse ? rintf(x * q.inverse) : 0; }

// Reads the inputs from an offset on as w multiplies them: beside int8 weights, quantised block by block.
INLINE void read_inputs(float *x, const Tensor *from, int64_t at, const Tensor *w) {
  int64_t n = w->shape[1];
  for (int64_t k = 0; k < n; k++) x[k] = get(from, at + k);
  for (int64_t block = 0; w->type == I8 && block < n; block += QUANT_BLOCK) {
    int64_t end = min(block + QUANT_BLOCK, n);
    Quantizer q = quantizer(x + block, end - block);
    for (int64_t k = block; k < end; k++) x[k] = quantize(q, x[k]) * q.scale;
  }
}
