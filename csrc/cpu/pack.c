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
