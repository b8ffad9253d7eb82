// Packing of weights, into the layout that tensor.h describes.
#include "runtime.h"
#include "tensor.h"

INLINE void pack(const Tensor w, const float *values, int64_t rows) {
  for (int64_t k = 0; k < w.shape[1]; k++)
    for (int64_t row = 0; row < min(rows, PANEL); row++)
      put(&w, weight_at(&w, row, k), values[row * w.shape[1] + k]);
}

static void pack_int8(const Tensor w, const float *values, int64_t rows) {
  int64_t n = w.shape[1];
  for (int64_t row = 0; row < rows; row++, values += n) {
    Quantizer q = quantizer(values, n);
    *scale_of(&w, row) = q.scale;
    for (int64_t k = 0; k < n; k++) ((int8_t *)w.data)[weight_at(&w, row, k)] = quantize(q, values[k]);
  }
}

int64_t tacho_panel_bytes(int64_t type, int64_t k) { return panel_bytes(type, k); }

void tacho_pack(void *panel, int64_t type, const float *values, int64_t rows, int64_t k) {
  // A constant type lets the compiler take the choice out of the loops.
  if (type == F32) pack((Tensor){panel, F32, {PANEL, k}}, values, rows);
  if (type == F16) pack((Tensor){panel, F16, {PANEL, k}}, values, rows);
  if (type == BF16) pack((Tensor){panel, BF16, {PANEL, k}}, values, rows);
  if (type == I8) pack_int8((Tensor){panel, I8, {PANEL, k}}, values, rows);
}

// Copies a row's codes a lane's worth at a time, and the few that are left.
INLINE void pack_codes(int type, uint8_t *panel, int64_t lane, const uint8_t *codes, int64_t k) {
  const int64_t in_byte = type == FP8 ? 1 : 2, width = type == FP8 ? 2 : 4, bytes = ceil_div(k, in_byte);
  for (int64_t from = 0; from < bytes; from += SCALED_PIECE / in_byte) {
    uint8_t *to = panel + code_at(type, lane, from * in_byte);
    int64_t i = from, end = min(bytes, from + SCALED_PIECE / in_byte);
    for (; i + width <= end; i += width, to += width * PANEL) memcpy(to, codes + i, width);
    if (i < end) memcpy(to, codes + i, end - i);
  }
}

static bool has_nan(const uint8_t *e4m3, int64_t n) { return memchr(e4m3, 0x7f, n) || memchr(e4m3, 0xff, n); }

INLINE void pack_scaled(int type, uint8_t *panel, const uint8_t *matrix, int64_t rows, int64_t k) {
  const int64_t block = scale_block(type), blocks = ceil_div(k, block), scale_bytes = type == FP8 ? 4 : 1;
  const int64_t row_bytes = type == FP8 ? k : ceil_div(k, 2);
  const uint8_t *codes = matrix, *scales = codes + PANEL * row_bytes;
  const float *row_scales = (const float *)(scales + PANEL * blocks * scale_bytes);
  for (int64_t lane = 0; lane < rows; lane++, codes += row_bytes, scales += blocks * scale_bytes) {
    pack_codes(type, panel, lane, codes, k);
    for (int64_t i = 0; i < blocks; i++) {
      uint8_t *scale = panel + block_scale_at(type, lane, i * block);
      memcpy(scale, scales + i * scale_bytes, scale_bytes);
      if (type == FP8 && has_nan(codes + i * block, min(block, k - i * block))) *(float *)scale = NAN;
    }
    if (type == NVFP4) ((float *)panel)[lane] = has_nan(scales, blocks) ? NAN : row_scales[lane];
  }
}

void tacho_pack_scaled(void *panel, int64_t type, const void *matrix, int64_t rows, int64_t k) {
  if (type == FP8) pack_scaled(FP8, panel, matrix, rows, k);
  if (type == MXFP4) pack_scaled(MXFP4, panel, matrix, rows, k);
  if (type == NVFP4) pack_scaled(NVFP4, panel, matrix, rows, k);
}
