// Weight matrices of any type, as kernels.MatrixBytes lays them out.
#pragma once

#include "reduce.cuh"

constexpr int QUANT_BLOCK = 128;  // kernels.QuantBlock, which is FP8's block too

DEVICE float e4m3_value(uint32_t code) { return unpack_float8(E4M3, code).x; }

// An e2m1 is a float16 with fewer bits and a smaller bias.
DEVICE float e2m1_value(uint32_t code) {
  return 0x1p14f * unpack<float16>((code & 8) << 12 | (code & 7) << 9).x;
}
DEVICE float e8m0_value(uint32_t code) {
  return code == 255 ? NAN : __uint_as_float(max(code << 23, 1u << 22));
}

// One row of a whole weight: a slice of a quantised one has lost its scales.
struct WeightRow {
  int type;
  const uint8_t *codes, *scales, *row_scale;  // the last two only in the types that have them

  WeightRow() = default;

  // A caller that knows w's type can give it, to leave the others out of its code.
  DEVICE WeightRow(const Tensor &w, int64_t row) : WeightRow(w, row, w.type) {}
  DEVICE WeightRow(const Tensor &w, int64_t row, int type) : type(type) {
    const uint8_t *base = data<uint8_t>(w);
    const int64_t rows = w.shape[0];
    const int depth = w.shape[1];
    const int64_t code_bytes = type == F32   ? 4 * w.stride[0]
                               : type < I8   ? 2 * w.stride[0]
                               : type <= FP8 ? depth
                                             : (depth + 1) / 2;
    const int scale_bytes = type == FP8     ? 4 * ceil_div(depth, QUANT_BLOCK)
                            : type == MXFP4 ? ceil_div(depth, 32)
                                            : ceil_div(depth, 16);
    const int64_t second = (rows * code_bytes + 15) & ~15, third = (second + rows * scale_bytes + 15) & ~15;
    codes = base + row * code_bytes;
    scales = base + second + row * scale_bytes;
    row_scale = base + (type == I8 ? rows * code_bytes : third) + 4 * row;
  }

  // What all the codes of an int8 or NVFP4 row are multiplied by.
  DEVICE float common_scale() const {
    float scale;
    memcpy(&scale, row_scale, sizeof scale);  // which int8 does not align
    return scale;
  }

  // What the code of input k is multiplied by, in a quantised row.
  DEVICE float scale(int k) const {
    if (type == FP8) return reinterpret_cast<const float *>(scales)[k / QUANT_BLOCK];
    if (type == MXFP4) return e8m0_value(scales[k / 32]);
    return type == NVFP4 ? e4m3_value(scales[k / 16]) * common_scale() : common_scale();
  }

  // The weight of input k.
  DEVICE float at(int k) const {
    if (type == F32) return reinterpret_cast<const float *>(codes)[k];
    if (type == F16) return __half2float(reinterpret_cast<const float16 *>(codes)[k]);
    if (type == BF16) return __bfloat162float(reinterpret_cast<const bfloat16 *>(codes)[k]);
    if (type == I8) return scale(k) * int8_t(codes[k]);
    return scale(k) * (type == FP8 ? e4m3_value(codes[k]) : e2m1_value(codes[k / 2] >> k % 2 * 4));
  }

  // The eight weights from input k on, of a quantised row. Both k and the row's length are multiples of 8.
  template <class T>
  DEVICE Eight<T> eight(int k) const {
    Eight<T> e;
    if (type > FP8) {
      const uint32_t word = *reinterpret_cast<const uint32_t *>(codes + k / 2);
      UNROLL for (int i = 0; i < 8; i++) e.v[i] = e2m1_value(word >> 4 * i);
    } else {
      const uint2 words = *reinterpret_cast<const uint2 *>(codes + k);
      UNROLL for (int i = 0; i < 8; i++) {
        const uint32_t code = (i < 4 ? words.x : words.y) >> i % 4 * 8;
        e.v[i] = type == FP8 ? e4m3_value(code) : int8_t(code);
      }
    }
    const float factor = scale(k);
    UNROLL for (int i = 0; i < 8; i++) e.v[i] *= factor;
    return e;
  }
};

// As fmaxf drops a NaN, that counts as infinite.
DEVICE float magnitude(float x) { return fminf(fabsf(x), INFINITY); }

// How a block of inputs is rounded for an int8 weight, given its largest magnitude: as the reference does it.
struct Int8Block {
  float scale, inverse;

  DEVICE explicit Int8Block(float largest)
      : scale(largest / 127 + 0 * largest), inverse(largest > 1e-30f ? 127 / largest : 0) {}
  DEVICE float code(float x) const { return inverse > 0 ? rintf(x * inverse) : 0; }
};

// The product of w with the `depth` elements of x from offset `at` on, by one warp, for any types and sizes.
DEVICE float warp_dot(const Tensor &x, int64_t at, const WeightRow &w, int depth) {
  float sum = 0;
  for (int from = 0; from < depth; from += QUANT_BLOCK) {
    const int to = min(from + QUANT_BLOCK, depth);
    float largest = 0;
    if (w.type == I8) {
      ROLLED for (int k = from + lane(); k < to; k += 32) largest = fmaxf(largest, magnitude(get(x, at + k)));
      largest = warp_max(largest);
    }
    const Int8Block block(largest);
    ROLLED for (int k = from + lane(); k < to; k += 32) {
      const float input = get(x, at + k);
      sum += (w.type == I8 ? block.code(input) * block.scale : input) * w.at(k);
    }
  }
  return warp_sum(sum);
}
