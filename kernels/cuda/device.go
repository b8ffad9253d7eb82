//go:build cuda

package cuda

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strings"

	"tacho/kernels"
	"tacho/kernels/cuda/internal/cublaslt"
	"tacho/kernels/cuda/internal/decl"
	"tacho/kernels/cuda/internal/driver"
	"tacho/kernels/internal/host"
)

//go:embed tacho.fatbin
var fatbin []byte

const (
	oldestArch   = 80
	stagingBytes = 16 << 20
)

type device struct {
	Options
	gpu    *driver.Context
	info   kernels.Info
	target decl.Target

	variants    map[string][]*decl.Variant
	files       []*file
	module      *driver.Module
	staging     driver.Pinned
	allocations map[uint64]bool

	scratch      uint64 // see commonScratch
	scratchBytes int

	library          *cublaslt.Library // nil if libraryErr says why
	libraryErr       error
	libraryWorkspace uint64

	checks  selfCheck
	monitor monitor
	warned  map[string]bool
	chained bool  // the next kernel may overlap the last thing that was queued
	fatal   error // after which nothing can run
}

// Open returns a Device on one GPU.
func Open(o Options) (kernels.Device, error) {
	machine, err := host.Describe("cuda", o.Threads)
	if err != nil {
		return nil, err
	}
	gpu, err := driver.Open(o.GPU)
	if errors.Is(err, driver.ErrNoGPU) {
		return nil, fmt.Errorf("%w, since %w", ErrUnavailable, err)
	} else if err != nil {
		return nil, err
	}
	o.Warnings = cmp.Or(o.Warnings, io.Discard)
	d := &device{
		Options: o, gpu: gpu, target: decl.Target{SMs: gpu.SMs, Arch: gpu.Arch, MaxSharedBytes: gpu.MaxSharedBytes},
		info: kernels.Info{
			Name: "cuda", Hardware: gpu.Name, Threads: machine.Threads, CacheBytes: int64(gpu.CacheBytes),
			Graphs: !o.SyncOps, Simulated: strings.Contains(gpu.Name, "simulator"),
		},
		allocations: map[uint64]bool{}, warned: map[string]bool{},
	}
	d.info.Overlap = !o.NoDependentLaunch && !o.SyncOps && gpu.Arch >= 90
	if err = d.do(d.setUp); err == nil {
		d.checkDependentLaunch()
		err = d.fatal
	}
	if err != nil {
		_ = d.Close() // the first error is the one that tells
		return nil, err
	}
	return d, nil
}

func (d *device) setUp() (err error) {
	if d.gpu.Arch < oldestArch {
		return fmt.Errorf("the %s is not supported: it has compute capability %.1f, and tacho's kernels need %.1f or later",
			d.gpu.Name, float64(d.gpu.Arch)/10, float64(oldestArch)/10)
	}
	if d.variants, err = builtIn(); err != nil {
		return err
	}
	if d.module, err = d.gpu.LoadModule(fatbin); err != nil {
		return fmt.Errorf("load tacho's kernels on the %s: %w", d.gpu.Name, err)
	}
	if d.staging, err = d.gpu.AllocPinned(stagingBytes); err != nil {
		return fmt.Errorf("reserve pinned host memory: %w", err)
	}
	if d.library, d.libraryErr = cublaslt.Open(); d.libraryErr != nil {
		d.warn("cuBLASLt cannot be used (%v), so prefill runs tacho's own GEMM; LD_LIBRARY_PATH can name the library's folder", d.libraryErr)
	} else if d.libraryWorkspace, err = d.alloc(cublaslt.WorkspaceBytes); err != nil {
		return err
	}
	d.info.Memory, err = d.gpu.FreeMemory()
	// The activations of such a step take about 1 GB for an 8B model.
	if d.info.PrefillRows = 8192; d.info.Memory < 35<<30 {
		d.info.PrefillRows = 2048
	}
	return err
}

// do runs f with the GPU's context current, unless the device is past use.
func (d *device) do(f func() error) error {
	if d.fatal != nil {
		return d.fatal
	}
	d.chained = false
	defer func() { d.chained = false }()
	return d.gpu.Do(f)
}

// warn says each thing once.
func (d *device) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !d.warned[text] {
		d.warned[text] = true
		fmt.Fprintln(d.Warnings, "warning:", text)
	}
}

func (d *device) Info() kernels.Info { return d.info }

func (d *device) Activation(t kernels.DType) kernels.DType { return t }

func (d *device) Close() error {
	if errors.Is(d.fatal, errClosed) {
		return nil
	}
	d.fatal = errClosed
	d.monitor.close()
	return d.gpu.Do(func() error {
		err := d.gpu.Synchronize()
		for addr := range d.allocations {
			err = cmp.Or(err, d.gpu.Free(addr))
		}
		if d.library != nil {
			err = cmp.Or(err, d.library.Close())
		}
		if d.staging != nil {
			err = cmp.Or(err, d.gpu.FreePinned(d.staging))
		}
		for _, f := range d.files {
			err = cmp.Or(err, f.release())
		}
		if d.module != nil {
			err = cmp.Or(err, d.module.Close())
		}
		return cmp.Or(err, d.gpu.Close())
	})
}

var errClosed = errors.New("the CUDA device is closed")
