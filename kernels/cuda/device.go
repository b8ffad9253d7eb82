//go:build cuda

package cuda

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	"tacho/kernels"
	"tacho/kernels/cuda/internal/cublaslt"
	"tacho/kernels/cuda/internal/decl"
	"tacho/kernels/cuda/internal/driver"
	"tacho/kernels/cuda/internal/nccl"
	"tacho/kernels/cuda/internal/occupancy"
	"tacho/kernels/internal/host"
	"tacho/kernels/internal/watchdog"
	"tacho/kernels/tuning"
)

//go:embed tacho.fatbin
var fatbin []byte

const (
	oldestArch   = 80
	stagingBytes = 16 << 20
)

type device struct {
	Options
	*warner
	gpu    *driver.Context
	info   kernels.Info
	target decl.Target
	sm     occupancy.SM

	variants    map[string][]*decl.Variant
	choices     tuning.Choices
	files       []*file
	watchdog    *watchdog.Watchdog // from the first file on
	module      *driver.Module
	feeder      driver.Launch // see [program.feed]
	staging     driver.Pinned
	allocations map[uint64]bool

	scratches                  []uint64 // see commonScratch
	scratchBytes, scratchUsers int

	library          *cublaslt.Library // nil if libraryErr says why
	libraryErr       error
	libraryWorkspace uint64

	checks  selfCheck
	monitor monitor
	chained bool  // the next kernel may overlap the last thing that was queued
	fatal   error // after which nothing can run

	group  *group // nil for a device alone
	comm   *nccl.Comm
	graphs map[*driver.Graph]bool // that hold collectives
}

// Count returns how many GPUs the driver sees.
func Count() (int, error) {
	n, err := driver.Count()
	if errors.Is(err, driver.ErrNoGPU) {
		return 0, fmt.Errorf("%w, since %w", ErrUnavailable, err)
	}
	return n, err
}

// Open returns a Device on one GPU.
func Open(o Options) (kernels.Device, error) {
	d, err := openDevice(o, newWarner(o.Warnings))
	if err != nil {
		return nil, err
	}
	return d, nil
}

func openDevice(o Options, w *warner) (*device, error) {
	machine, err := host.Describe("cuda", o.Threads)
	if err != nil {
		return nil, err
	}
	if _, err := Count(); err != nil {
		return nil, err
	}
	gpu, err := driver.Open(o.GPU)
	if err != nil {
		return nil, err
	}
	d := &device{
		Options: o, gpu: gpu, target: decl.Target{SMs: gpu.SMs, Arch: gpu.Arch, MaxSharedBytes: gpu.MaxSharedBytes},
		info: kernels.Info{
			Name: "cuda", Hardware: gpu.Name, Threads: machine.Threads, CacheBytes: int64(gpu.CacheBytes),
			RowMajor: true, Graphs: !o.SyncOps, Pipelines: !o.SyncOps, SyncOps: o.SyncOps, Simulated: strings.Contains(gpu.Name, "simulator"),
		},
		choices: tuning.Choices{}, allocations: map[uint64]bool{}, warner: w,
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
	if d.info.Overlap && o.Carveout != UsualCarveout {
		d.info.Carveout = &o.Carveout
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
	if d.sm, err = d.gpu.Multiprocessor(); err != nil {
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
	d.checks = d.newSelfCheck()
	free, err := d.gpu.FreeMemory()
	d.setMemory(free)
	return err
}

func (d *device) setMemory(bytes int64) {
	// The activations of such a step take about 1 GB for an 8B model.
	if d.info.Memory, d.info.PrefillRows = bytes, 8192; bytes < 35<<30 {
		d.info.PrefillRows = 2048
	}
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

func (d *device) Info() kernels.Info { return d.info }

func (d *device) Activation(t kernels.DType) kernels.DType { return t }

func (d *device) Close() error {
	if d.group != nil {
		return d.group.close()
	}
	return d.release()
}

func (d *device) release() error {
	if errors.Is(d.fatal, errClosed) {
		return nil
	}
	d.fatal = errClosed
	d.monitor.close()
	d.watchdog.Close()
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
