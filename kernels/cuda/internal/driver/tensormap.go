//go:build cuda

package driver

/*
#include <cuda.h>
#include <stdbool.h>
#include <string.h>

static CUresult encode_map(void *out, CUtensorMapDataType type, int rank, uint64_t address, cuuint64_t *shape, cuuint64_t *strides,
                           cuuint32_t *box, CUtensorMapSwizzle swizzle, bool is_small) {
  CUtensorMap map;  // which must be aligned
  const cuuint32_t steps[] = {1, 1, 1, 1};
  const CUresult status = cuTensorMapEncodeTiled(&map, type, rank, (void *)address, shape, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                                 swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  // Up to CUDA 13.1 the driver sets a bit that is wrong for a small tensor. CUTLASS and Triton clear it too.
  int version = 0;
  cuDriverGetVersion(&version);
  if (version <= 13010 && is_small) map.opaque[1] &= ~(1ull << 21);
  memcpy(out, &map, sizeof map);
  return status;
}
*/
import "C"

import (
	"fmt"
	"slices"
	"unsafe"

	"tacho/kernels"
)

var mapTypes = map[kernels.DType]C.CUtensorMapDataType{
	kernels.F32: C.CU_TENSOR_MAP_DATA_TYPE_FLOAT32, kernels.F16: C.CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
	kernels.BF16: C.CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, kernels.I32: C.CU_TENSOR_MAP_DATA_TYPE_INT32,
	kernels.I8: C.CU_TENSOR_MAP_DATA_TYPE_UINT8, kernels.FP8: C.CU_TENSOR_MAP_DATA_TYPE_UINT8,
	kernels.E4M3: C.CU_TENSOR_MAP_DATA_TYPE_UINT8, kernels.E5M2: C.CU_TENSOR_MAP_DATA_TYPE_UINT8, kernels.E8M0: C.CU_TENSOR_MAP_DATA_TYPE_UINT8,
}

// TensorMap returns a CUtensorMap of x, which reads zeros past its edges. The box has x's order of dimensions,
// and the swizzle is its span in bytes, or zero. Errors are worded to follow the name of a parameter.
func TensorMap(x kernels.Tensor, box []int, swizzle int) ([]byte, error) {
	t, known := mapTypes[x.Type]
	mode, rank := slices.Index([]int{0, 32, 64, 128}, swizzle), x.Rank()
	switch {
	case !known:
		return nil, fmt.Errorf("but TMA has no type for %v", x.Type)
	case len(box) != rank:
		return nil, fmt.Errorf("but the box has %d dimensions, and the operand is %v", len(box), x)
	case mode < 0:
		return nil, fmt.Errorf("but a swizzle spans 32, 64 or 128 bytes, and not %d", swizzle)
	case slices.Min(box) < 1 || slices.Max(box) > 256:
		return nil, fmt.Errorf("but the sides of a box are from 1 to 256, and these are %v", box)
	}
	var shape, strides [4]C.cuuint64_t
	var sides [4]C.cuuint32_t
	span := max(x.Type.Size(), 1)
	for i := range rank {
		from := rank - 1 - i
		shape[i], strides[i], sides[i] = C.cuuint64_t(x.Shape[from]), C.cuuint64_t(x.Stride[from]*max(x.Type.Size(), 1)), C.cuuint32_t(box[from])
		span += int(strides[i] * (shape[i] - 1))
	}
	encoded := make([]byte, C.sizeof_CUtensorMap)
	if err := check(C.encode_map(unsafe.Pointer(&encoded[0]), t, C.int(rank), C.uint64_t(x.Addr), &shape[0], &strides[1], &sides[0], C.CUtensorMapSwizzle(mode), span < 128<<10)); err != nil {
		return nil, fmt.Errorf("but the driver refuses a box of %v: %w; its rows must be multiples of 16 bytes, and within any swizzle", box, err)
	}
	return encoded, nil
}
