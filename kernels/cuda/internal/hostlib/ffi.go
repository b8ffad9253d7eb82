package hostlib

/*
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

// As dlpack.h and tvm/ffi/c_api.h have them.
typedef struct {
  uint64_t data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;
typedef struct { int32_t type_index; uint32_t zero; uint64_t value; } Any;
typedef struct { const char *data; size_t size; } Bytes;
typedef struct { uint64_t header[3]; Bytes kind, message; } Error;
enum { NONE = 0, INT = 1, BOOL = 2, FLOAT = 3, OPAQUE = 4, TENSOR = 7, FIRST_OBJECT = 64, CPU = 1, CUDA = 2 };

// An argument, with room for what its Any points to.
typedef struct { Any any; DLTensor tensor; int64_t shape[4], strides[4]; } Argument;
typedef struct { void *set_stream, *take_error, *release; } Runtime;

static void release(Runtime r, void *object) { ((int (*)(void *))r.release)(object); }

static int call(Runtime r, void *function, Argument *given, int count, int gpu, uint64_t stream, Error **error) {
  Any all[count + 1], result = {0};
  DLTensor tensors[count + 1];
  for (int i = 0; i < count; i++) {
    all[i] = given[i].any, tensors[i] = given[i].tensor;
    tensors[i].shape = given[i].shape, tensors[i].strides = given[i].strides;
    if (all[i].type_index == TENSOR) all[i].value = (uint64_t)&tensors[i];
  }
  ((int (*)(int32_t, int32_t, void *, void **))r.set_stream)(CUDA, gpu, (void *)stream, NULL);
  const int status = ((int (*)(void *, const Any *, int32_t, Any *))function)(NULL, all, count, &result);
  if (status) ((void (*)(Error **))r.take_error)(error);
  if (!status && result.type_index >= FIRST_OBJECT) release(r, (void *)result.value);
  return status;
}
*/
import "C"

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"tacho/internal/kernelfile"
	"tacho/kernels"
	"tacho/kernels/cuda/internal/decl"
)

const exportPrefix = "__tvm_ffi_"

// ffiRuntime loads libtvm_ffi for all libraries, which may not say that they need it.
var ffiRuntime = sync.OnceValues(func() (r C.Runtime, err error) {
	library, err := load("libtvm_ffi.so", C.RTLD_GLOBAL)
	if err != nil {
		folder, missing := kernelfile.Package("tvm_ffi")
		if missing != nil {
			return r, fmt.Errorf("%w, or LD_LIBRARY_PATH can name the folder of libtvm_ffi.so", missing)
		}
		if library, err = load(filepath.Join(folder, "lib", "libtvm_ffi.so"), C.RTLD_GLOBAL); err != nil {
			return r, fmt.Errorf("needs TVM-FFI, which does not load: %w", err)
		}
	}
	r = C.Runtime{symbol(library, "TVMFFIEnvSetStream"), symbol(library, "TVMFFIErrorMoveFromRaised"), symbol(library, "TVMFFIObjectDecRef")}
	if r.set_stream == nil || r.take_error == nil || r.release == nil {
		return r, errors.New("needs TVM-FFI 0.1, and libtvm_ffi.so is of another version")
	}
	return r, nil
})

// An FFI is a library that follows TVM-FFI.
type FFI struct {
	Exports []string
	Fatbins []byte // end to end
	// NotSimulated says why the simulator cannot run it, or is empty.
	NotSimulated string

	Image
	library unsafe.Pointer
}

// ReadFFI describes the library at path, which holds image. It runs none of it.
func ReadFFI(path string, image []byte) (*FFI, error) {
	m, err := ReadImage(path, image)
	if err != nil {
		return nil, err
	}
	l, sharesRuntime := &FFI{Image: m}, false
	for _, s := range m.symbols {
		if name, ok := strings.CutPrefix(s.Name, exportPrefix); ok && s.Section != elf.SHN_UNDEF && !strings.HasPrefix(name, "_") {
			l.Exports = append(l.Exports, name)
		}
		sharesRuntime = sharesRuntime || s.Name == "__cudaRegisterFatBinary" && s.Section == elf.SHN_UNDEF
	}
	slices.Sort(l.Exports)
	if section := m.file.Section(".nv_fatbin"); section != nil {
		l.Fatbins, _ = section.Data() // what cannot be read has no PTX
	}
	switch {
	case !hasPTX(l.Fatbins) && !bytes.Contains(image, []byte("\n.target sm_")):
		l.NotSimulated = "has no PTX, which is all that the simulator runs; use a GPU, or compile it with -gencode arch=compute_XX,code=compute_XX too"
	case l.Fatbins != nil && !sharesRuntime:
		l.NotSimulated = "holds NVIDIA's own runtime, which the simulator cannot serve; use a GPU, or link it with -cudart shared"
	case m.CallsCuBLAS():
		l.NotSimulated = NoCuBLAS
	}
	return l, nil
}

// hasPTX walks fatbins that lie end to end. Each has a header of 16 bytes, then entries that start with their kind and sizes.
func hasPTX(fatbins []byte) bool {
	const magic, kindPTX = 0xba55ed50, 1
	order := binary.LittleEndian
	for len(fatbins) >= 16 {
		size := uint64(order.Uint32(fatbins[4:])) + order.Uint64(fatbins[8:])
		switch {
		case order.Uint32(fatbins) == magic:
			size = 16
		case order.Uint16(fatbins) == kindPTX:
			return true
		case order.Uint64(fatbins) == 0: // padding
			size = 8
		}
		fatbins = fatbins[min(max(size, 8), uint64(len(fatbins))):]
	}
	return false
}

// Load loads the library.
func (l *FFI) Load() (err error) {
	if _, err := ffiRuntime(); err != nil {
		return err
	}
	if l.library, err = l.load("link it to the library that does, as with -lcublas"); err != nil {
		return fmt.Errorf("does not load: %w", err)
	}
	return nil
}

// dlTypes has DLPack's code for each type that it can describe whole.
var dlTypes = map[kernels.DType]C.uint8_t{kernels.I32: 0, kernels.F32: 2, kernels.F16: 2, kernels.BF16: 4, kernels.E4M3: 10, kernels.E5M2: 12, kernels.E8M0: 14}

// Refusal says why an argument cannot go to a TVM-FFI function, or is empty.
func Refusal(a decl.Arg) string {
	switch {
	case a.Kind == decl.TensorMap || a.Kind == decl.Operand && a.Int != 0:
		return fmt.Sprintf("passes %s, and TVM-FFI takes only whole tensors and numbers", a.Text)
	case a.Kind == decl.Operand && a.Tensor.Type.Quantized():
		return fmt.Sprintf("passes %s, which is %v with scales, and no DLTensor describes that", a.Text, a.Tensor.Type)
	}
	return ""
}

// Function returns the call of an export with some arguments, of which onHost picks those that are not on that GPU.
func (l *FFI) Function(name string, args []decl.Arg, gpu int, stream uint64, onHost func(decl.Arg) bool) func() error {
	given, function := make([]C.Argument, len(args)+1), symbol(l.library, exportPrefix+name)
	for i, a := range args {
		switch g, x := &given[i], a.Tensor; a.Kind {
		case decl.Null:
		case decl.Int:
			if g.any.type_index, g.any.value = C.INT, C.uint64_t(a.Int); a.Text == "true" || a.Text == "false" {
				g.any.type_index = C.BOOL
			}
		case decl.Real:
			g.any.type_index, g.any.value = C.FLOAT, C.uint64_t(math.Float64bits(a.Real))
		case decl.Stream:
			g.any.type_index, g.any.value = C.OPAQUE, C.uint64_t(stream)
		default:
			g.any.type_index = C.TENSOR
			g.tensor = C.DLTensor{
				data: C.uint64_t(x.Addr), device_type: C.CUDA, device_id: C.int32_t(gpu), ndim: C.int32_t(max(x.Rank(), 1)),
				code: dlTypes[x.Type], bits: C.uint8_t(8 * x.Type.Size()), lanes: 1,
			}
			if a.Kind == decl.Scratch {
				g.tensor.code = 1 // uint8
			}
			if onHost(a) {
				g.tensor.device_type, g.tensor.device_id = C.CPU, 0
			}
			for j := range x.Shape {
				g.shape[j], g.strides[j] = C.int64_t(x.Shape[j]), C.int64_t(x.Stride[j])
			}
		}
	}
	r, _ := ffiRuntime() // which Load has seen to
	return func() error {
		turn.Lock()
		defer turn.Unlock()
		var raised *C.Error
		status := C.call(r, function, &given[0], C.int(len(args)), C.int(gpu), C.uint64_t(stream), &raised)
		if raised != nil {
			defer C.release(r, unsafe.Pointer(raised))
			return errors.New(strings.TrimSpace(C.GoStringN(raised.message.data, C.int(raised.message.size))))
		}
		if status != 0 {
			return fmt.Errorf("it returned the status %d", status)
		}
		return nil
	}
}
