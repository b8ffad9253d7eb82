//go:build cuda

package driver

// #include <cuda.h>
import "C"

import (
	"unsafe"

	"gorgonia.org/cu"
)

// FreeMemory returns the bytes that the device has left.
func (c *Context) FreeMemory() (int64, error) {
	free, _, err := cu.MemInfo()
	return free, translate(err)
}

// Alloc returns device memory that is aligned to 256 bytes.
func (c *Context) Alloc(bytes int) (uint64, error) {
	addr, err := cu.MemAlloc(int64(bytes))
	return uint64(addr), translate(err)
}

// Free frees what Alloc returned.
func (c *Context) Free(addr uint64) error { return translate(cu.MemFree(cu.DevicePtr(addr))) }

// Set queues the setting of device memory to one byte.
func (c *Context) Set(addr uint64, value byte, bytes int) error {
	if bytes == 0 {
		return nil
	}
	return translate(cu.MemsetD8Async(cu.DevicePtr(addr), value, int64(bytes), c.stream))
}

// Pinned is host memory that the device can copy from and to while the host goes on.
type Pinned []byte

// AllocPinned returns pinned memory, which lies outside Go's heap.
func (c *Context) AllocPinned(bytes int) (Pinned, error) {
	var p unsafe.Pointer
	if err := check(C.cuMemHostAlloc(&p, C.size_t(bytes), 0)); err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(p), bytes), nil
}

// FreePinned frees what AllocPinned returned.
func (c *Context) FreePinned(p Pinned) error { return translate(cu.MemFreeHost(unsafe.Pointer(&p[0]))) }

// Upload queues a copy to the device. src must not change until it is done.
func (c *Context) Upload(dst uint64, src Pinned) error {
	if len(src) == 0 {
		return nil
	}
	return translate(cu.MemcpyHtoDAsync(cu.DevicePtr(dst), unsafe.Pointer(&src[0]), int64(len(src)), c.stream))
}

// Download queues a copy from the device.
func (c *Context) Download(dst Pinned, src uint64) error {
	if len(dst) == 0 {
		return nil
	}
	return translate(cu.MemcpyDtoHAsync(unsafe.Pointer(&dst[0]), cu.DevicePtr(src), int64(len(dst)), c.stream))
}
