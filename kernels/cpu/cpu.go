// Package cpu is the Device that runs tacho's C kernels on the processor.
//
// Weights and the KV cache have the types that they are given; what passes
// between ops, and all sums, are float32. A variant that multiplies in 16 or
// 8 bits first rounds its inputs to as many. The instruction set is chosen when a
// program is compiled, from what the processor reports.
package cpu

import (
	"cmp"
	"io"
	"slices"

	native "tacho/csrc/cpu"
	"tacho/kernels"
	"tacho/kernels/internal/host"
	"tacho/kernels/internal/watchdog"
)

// Options configure the Device.
type Options struct {
	Threads int  // zero for all that the process may use
	Pin     bool // keep each rank of a group on cores of its own

	NoSelfCheck bool      // trust the variants without trying them first
	Warnings    io.Writer // nil for none
	// Hung, if set, is called on a goroutine of its own when a file's kernel does not return.
	Hung func(kernels.Hang)
}

// Open returns a new CPU Device.
func Open(o Options) (kernels.Device, error) {
	info, err := host.Describe("cpu", o.Threads)
	if err != nil {
		return nil, err
	}
	d, err := newDevice(o, info, newSelfCheck())
	if err != nil {
		return nil, err
	}
	return d, nil
}

func newDevice(o Options, info kernels.Info, checks *selfCheck) (*device, error) {
	// Longer steps multiply no faster, and their activations outgrow the caches.
	info.PrefillRows = 1024
	pool, err := native.NewPool(info.Threads)
	if err != nil {
		return nil, err
	}
	o.Warnings = cmp.Or(o.Warnings, io.Discard)
	return &device{Options: o, info: info, pool: pool, builtIn: native.Variants, checks: checks}, nil
}

type device struct {
	Options
	host.Memory
	info     kernels.Info
	pool     *native.Pool
	builtIn  func(op string) []native.Variant
	files    []*file
	watchdog *watchdog.Watchdog // from the first file on
	held     typeSet            // of all that it has been given
	checks   *selfCheck
	group    *group // nil for a device alone
	vetting  bool   // the self-check is running on it
}

func (d *device) Info() kernels.Info { return d.info }

func (d *device) Activation(kernels.DType) kernels.DType { return kernels.F32 }

// panels is the layout of a matrix, which csrc/cpu/tensor.h describes.
var panels = host.Layout{
	Rows: native.PanelRows,
	Bytes: func(t kernels.DType, rows, cols int) int {
		return (rows + native.PanelRows - 1) / native.PanelRows * native.PanelBytes(int64(t), cols)
	},
	Store: func(memory []byte, w kernels.Tensor, src kernels.WeightSource, first, n int) {
		t, cols := int64(w.Type), w.Shape[1]
		values, matrix := make([]float32, native.PanelRows*cols), make([]byte, kernels.MatrixBytes(w.Type, native.PanelRows, cols))
		for row := first; row < first+n; row += native.PanelRows {
			panel, rows := memory[row/native.PanelRows*native.PanelBytes(t, cols):], min(native.PanelRows, first+n-row)
			if w.Type.ScaleBlock() > 0 {
				src.Store(matrix, kernels.NewTensor(0, w.Type, native.PanelRows, cols), 0, row, rows)
				native.PackScaled(panel, t, matrix, rows, cols)
			} else {
				src.Read(values[:rows*cols], row)
				native.Pack(panel, t, values[:rows*cols], cols)
			}
		}
	},
}

func (d *device) Alloc(t kernels.DType, shape ...int) (kernels.Tensor, error) {
	d.held |= 1 << t
	return d.Memory.Alloc(t, shape...)
}

func (d *device) LoadWeight(t kernels.DType, src kernels.WeightSource) (kernels.Weight, error) {
	d.held |= 1 << t
	if src[0].Cols == 0 {
		return d.Load(t, src, host.RowMajor, d.info.Threads)
	}
	return d.Load(t, src, panels, d.info.Threads)
}

// variants returns the built-in variants of an op, then those from files, and apart the files that do not compile for it.
func (d *device) variants(op kernels.Op) (all []native.Variant, broken []kernels.Variant) {
	all = d.builtIn(op.Def.Name)
	for _, f := range d.files {
		if !slices.Contains(f.Ops, op.Def.Name) {
			continue
		}
		if v, err := f.variantFor(op, d.held); err != nil {
			broken = append(broken, kernels.Variant{Name: f.Variant, Unsupported: "has no code for this op: " + err.Error()})
		} else {
			all = append(all, v)
		}
	}
	return all, broken
}

func (d *device) Variants(op kernels.Op) (all []kernels.Variant) {
	var slow []kernels.Variant
	args, unsupported := d.args(op)
	if args == nil {
		return []kernels.Variant{{Name: kernels.Plain, Unsupported: unsupported}}
	}
	variants, broken := d.variants(op)
	for _, v := range variants {
		plan, list := v.Plan(d.info.Threads, args), &all
		if plan.Slow || op.Exact && plan.Rounds != 0 {
			list = &slow
		}
		if at := d.fileOf(v.Name); at >= 0 {
			plan.Unsupported = cmp.Or(op.Untaken(d.files[at].takes), plan.Unsupported)
		}
		*list = append(*list, kernels.Variant{Name: v.Name, Unsupported: cmp.Or(unsupported, plan.Unsupported), Rounds: kernels.DType(plan.Rounds), Saves: plan.Saves})
	}
	all = append(all, slow...)
	d.vet(op, all)
	return append(all, broken...)
}

func (d *device) Close() error {
	d.watchdog.Close()
	d.pool.Close()
	return d.Memory.Close()
}
