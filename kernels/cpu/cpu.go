// Package cpu is the Device that runs tacho's C kernels on the processor.
//
// Weights and the KV cache have the types that they are given; what passes
// between ops, and all arithmetic, is float32. The instruction set is chosen
// when a program is compiled, from what the processor reports.
package cpu

import (
	"cmp"

	native "tacho/csrc/cpu"
	"tacho/kernels"
	"tacho/kernels/internal/abi"
	"tacho/kernels/internal/host"
)

// Options configure the Device.
type Options struct {
	Threads int // zero for all that the process may use
}

// Open returns a new CPU Device.
func Open(o Options) (kernels.Device, error) {
	info, err := host.Describe("cpu", o.Threads)
	if err != nil {
		return nil, err
	}
	// Longer steps multiply no faster, and their activations outgrow the caches.
	info.PrefillRows = 1024
	pool, err := native.NewPool(info.Threads)
	if err != nil {
		return nil, err
	}
	return &device{info: info, pool: pool}, nil
}

type device struct {
	host.Memory
	info  kernels.Info
	pool  *native.Pool
	files []*file
}

func (d *device) Info() kernels.Info { return d.info }

func (d *device) Activation(kernels.DType) kernels.DType { return kernels.F32 }

func (d *device) LoadWeight(t kernels.DType, src kernels.WeightSource) (kernels.Weight, error) {
	layout := host.RowMajor
	if k := src[0].Cols; k > 0 {
		layout = host.Layout{Rows: native.PanelRows, Cols: 2, Store: func(panel []byte, t kernels.DType, rows []float32) {
			native.Pack(panel, int64(t), rows, k)
		}}
	}
	return d.Load(t, src, layout, d.info.Threads)
}

// variants returns the built-in variants of an op, then those from files.
func (d *device) variants(op string) []native.Variant {
	all := native.Variants(op)
	for _, f := range d.files {
		if v, ok := f.variants[op]; ok {
			all = append(all, v)
		}
	}
	return all
}

func (d *device) Variants(op kernels.Op) (all []kernels.Variant) {
	args := abi.Args(op)
	for _, v := range d.variants(op.Def.Name) {
		all = append(all, kernels.Variant{Name: v.Name, Misfit: cmp.Or(abi.Misfit(op), v.MisfitOn(d.info.Threads, args))})
	}
	return all
}

func (d *device) Close() error {
	d.pool.Close()
	return d.Memory.Close()
}
