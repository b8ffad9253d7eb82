//go:build cuda

// Package nccl runs collectives through NVIDIA's NCCL, which is opened at run time.
//
// [Load] comes first. Calls on a Comm need its device's context to be current.
package nccl

/*
#cgo LDFLAGS: -ldl
#include <stdint.h>
#include "api.h"

const char *tacho_nccl_load(void);

// Go must not see a device's address as a pointer.
static ncclResult_t sum(uint64_t x, uint64_t y, size_t count, ncclDataType_t type, ncclComm_t comm, void *stream) {
  return ncclAllReduce((void *)x, (void *)y, count, type, ncclSum, comm, stream);
}
static ncclResult_t gather(uint64_t x, uint64_t y, size_t bytes, ncclComm_t comm, void *stream) {
  return ncclAllGather((void *)x, (void *)y, bytes, ncclUint8, comm, stream);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"tacho/kernels"
)

// oldest is the version whose header and symbols .ci/run checks.
const oldest = 22200

func versionName(v int) string { return fmt.Sprintf("%d.%d.%d", v/10000, v/100%100, v%100) }

// Load opens the library, and returns its version.
var Load = sync.OnceValues(func() (string, error) {
	// Left to itself, NCCL connects ranks in a collective's first call and registers buffers in a
	// capture. Both allocate and wait for the other ranks, where a Comm cannot safely be aborted.
	for _, name := range []string{"NCCL_RUNTIME_CONNECT", "NCCL_GRAPH_REGISTER"} {
		if _, set := os.LookupEnv(name); !set {
			_ = os.Setenv(name, "0") // only a bad name fails
		}
	}
	runtime.LockOSThread() // dlerror's text is the thread's
	defer runtime.UnlockOSThread()
	if problem := C.tacho_nccl_load(); problem != nil {
		return "", fmt.Errorf("several GPUs need NCCL, which cannot be loaded (%s); LD_LIBRARY_PATH can name its folder", C.GoString(problem))
	}
	var version C.int
	if err := check(C.ncclGetVersion(&version)); err != nil {
		return "", err
	}
	if version < oldest {
		return "", fmt.Errorf("NCCL %s is too old: tacho needs %s or later", versionName(int(version)), versionName(oldest))
	}
	return versionName(int(version)), nil
})

// ErrNetwork is the cause of an error that the death of another host could explain.
var ErrNetwork = errors.New("NCCL lost a connection, or a call to the system failed")

func check(status C.ncclResult_t) error {
	if status == C.ncclSuccess {
		return nil
	}
	err := ErrNetwork
	if status != C.ncclSystemError && status != C.ncclRemoteError {
		err = fmt.Errorf("NCCL: %s", C.GoString(C.ncclGetErrorString(status)))
	}
	if detail := C.GoString(C.ncclGetLastError(nil)); detail != "" {
		return fmt.Errorf("%w: %s", err, detail)
	}
	return err
}

// An ID is what the ranks of a group find each other by.
type ID [C.sizeof_ncclUniqueId]byte

func (id *ID) c() *C.ncclUniqueId { return (*C.ncclUniqueId)(unsafe.Pointer(id)) }

// NewID returns the ID of a new group.
func NewID() (id ID, err error) {
	err = check(C.ncclGetUniqueId(id.c()))
	return id, err
}

// A Comm is one rank's communicator. [Comm.Err] and [Comm.Abort] may be called while another call is under way.
type Comm struct {
	handle C.ncclComm_t
	stream unsafe.Pointer
	calls  sync.RWMutex // read-locked by each call, since the end of a Comm frees it
	ended  atomic.Bool
}

// Join returns a Comm that queues its work on a CUstream, once every rank has called it.
func Join(id ID, rank, ranks int, stream unsafe.Pointer) (*Comm, error) {
	var handle C.ncclComm_t
	if err := check(C.ncclCommInitRank(&handle, C.int(ranks), *id.c(), C.int(rank))); err != nil {
		return nil, err
	}
	return &Comm{handle: handle, stream: stream}, nil
}

func (c *Comm) call(f func() C.ncclResult_t) error {
	c.calls.RLock()
	defer c.calls.RUnlock()
	if c.ended.Load() {
		return errors.New("the NCCL communicator has ended")
	}
	return check(f())
}

var summable = map[kernels.DType]C.ncclDataType_t{kernels.F32: C.ncclFloat32, kernels.F16: C.ncclFloat16, kernels.BF16: C.ncclBfloat16}

// CanSum reports whether [Comm.AllReduce] takes that type.
func CanSum(t kernels.DType) bool { return summable[t] != 0 }

// AllReduce queues y = the sum of x over the ranks. Both are contiguous.
func (c *Comm) AllReduce(y, x kernels.Tensor) error {
	return c.call(func() C.ncclResult_t {
		return C.sum(C.uint64_t(x.Addr), C.uint64_t(y.Addr), C.size_t(x.Len()), summable[x.Type], c.handle, c.stream)
	})
}

// AllGather queues y[rank] = that rank's x. Both are contiguous.
func (c *Comm) AllGather(y, x kernels.Tensor) error {
	return c.call(func() C.ncclResult_t {
		return C.gather(C.uint64_t(x.Addr), C.uint64_t(y.Addr), C.size_t(x.Bytes()), c.handle, c.stream)
	})
}

// Err returns the error that queued work has met, if any.
func (c *Comm) Err() error {
	return c.call(func() C.ncclResult_t {
		var late C.ncclResult_t
		if status := C.ncclCommGetAsyncError(c.handle, &late); status != C.ncclSuccess {
			return status
		}
		return late
	})
}

// Abort has queued collectives end, with wrong results, and frees c. It returns only
// when the process's other ranks have called it, and no graph holds a collective of c's.
func (c *Comm) Abort() error {
	c.retire()
	return check(C.ncclCommAbort(c.handle))
}

// Close frees a Comm that has no work queued or in a graph. The host's other ranks must call it meanwhile.
func (c *Comm) Close() error {
	c.retire()
	return check(C.ncclCommDestroy(c.handle))
}

// retire refuses further calls, and lets those under way finish. One that takes
// a second is behind a full queue of launches, which only an abort will move.
func (c *Comm) retire() {
	c.ended.Store(true)
	for start := time.Now(); time.Since(start) < time.Second; time.Sleep(time.Millisecond) {
		if c.calls.TryLock() {
			c.calls.Unlock()
			return
		}
	}
}
