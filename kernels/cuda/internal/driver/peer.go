//go:build cuda

package driver

/*
#include <cuda.h>

static CUresult copy_rows(CUdeviceptr dst, size_t dst_pitch, CUdeviceptr src, size_t src_pitch, size_t width,
                          size_t rows, CUstream stream) {
  CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED, .srcDevice = src, .srcPitch = src_pitch,
                        .dstMemoryType = CU_MEMORYTYPE_UNIFIED, .dstDevice = dst, .dstPitch = dst_pitch,
                        .WidthInBytes = width, .Height = rows};
  return cuMemcpy2DAsync(&copy, stream);
}
*/
import "C"

import (
	"fmt"
	"unsafe"
)

// Rows lie in the device's memory, a peer's, or pinned memory. Each starts Pitch bytes after the last.
type Rows struct {
	Addr  uint64
	Pitch int
}

// Copy queues a copy of so many rows of that many bytes.
func (c *Context) Copy(dst, src Rows, rows, width int) error {
	to, from := C.CUdeviceptr(dst.Addr), C.CUdeviceptr(src.Addr)
	if dst.Pitch == width && src.Pitch == width {
		return check(C.cuMemcpyAsync(to, from, C.size_t(rows*width), c.cStream()))
	}
	return check(C.copy_rows(to, C.size_t(dst.Pitch), from, C.size_t(src.Pitch), C.size_t(width), C.size_t(rows), c.cStream()))
}

// Addr returns the address by which [Context.Copy] knows p.
func (p Pinned) Addr() uint64 { return uint64(uintptr(unsafe.Pointer(&p[0]))) }

// Export returns a handle by which another process can import what Alloc returned.
func (c *Context) Export(addr uint64) ([]byte, error) {
	var handle C.CUipcMemHandle
	err := check(C.cuIpcGetMemHandle(&handle, C.CUdeviceptr(addr)))
	return C.GoBytes(unsafe.Pointer(&handle), C.CU_IPC_HANDLE_SIZE), err
}

// Import maps another process's memory, which may be on another GPU.
func (c *Context) Import(handle []byte) (uint64, error) {
	if len(handle) != C.CU_IPC_HANDLE_SIZE {
		return 0, fmt.Errorf("a handle has %d bytes, not %d", C.CU_IPC_HANDLE_SIZE, len(handle))
	}
	var addr C.CUdeviceptr
	err := check(C.cuIpcOpenMemHandle(&addr, *(*C.CUipcMemHandle)(unsafe.Pointer(&handle[0])), C.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS))
	return uint64(addr), err
}

// Unmap undoes one Import.
func (c *Context) Unmap(addr uint64) error { return check(C.cuIpcCloseMemHandle(C.CUdeviceptr(addr))) }
