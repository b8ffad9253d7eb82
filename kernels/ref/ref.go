// Package ref is the Device that runs each op's float64 reference.
//
// It is slow and plain, and other devices are checked against it. Weights and
// the KV cache have the types that they are given; what passes between ops
// stays in float64 unless [Options.Round] is set.
package ref

import (
	"cmp"
	"slices"
	"time"

	"tacho/kernels"
	"tacho/kernels/internal/host"
)

// Options configure the Device.
type Options struct {
	Threads int // zero for all that the process may use
	// Round, if set, is the type that each simple op's output is rounded to,
	// to show the error that the type alone causes.
	Round kernels.DType
	// Inputs, if it is [kernels.E4M3], rounds the inputs of FP8 weights as a variant that says so does.
	Inputs kernels.DType
}

// Open returns a new reference Device.
func Open(o Options) (kernels.Device, error) {
	info, err := host.Describe("ref", o.Threads)
	if err != nil {
		return nil, err
	}
	return newDevice(o, info, nil), nil
}

func newDevice(o Options, info kernels.Info, g *group) *device {
	info.PrefillRows = 256
	return &device{info: info, activation: cmp.Or(o.Round, kernels.F64), inputs: o.Inputs, group: g}
}

type device struct {
	host.Memory
	info       kernels.Info
	activation kernels.DType
	inputs     kernels.DType
	group      *group // nil for a device alone
}

func (d *device) Info() kernels.Info { return d.info }

func (d *device) Activation(kernels.DType) kernels.DType { return d.activation }

func (d *device) LoadWeight(t kernels.DType, src kernels.WeightSource) (kernels.Weight, error) {
	return d.Load(t, src, host.RowMajor, d.info.Threads)
}

func (d *device) Variants(op kernels.Op) []kernels.Variant {
	switch {
	case op.Def.Fused():
		return nil
	case op.Def.Collective() && d.group == nil:
		return []kernels.Variant{{Name: kernels.Plain, Misfit: host.NeedsGroup}}
	}
	return []kernels.Variant{{Name: kernels.Plain}}
}

func (d *device) Compile(ops []kernels.Op, in, out kernels.Tensor, o kernels.Options) (kernels.Program, error) {
	p := &program{dev: d, in: in, out: out, options: o}
	for _, op := range ops {
		if slices.ContainsFunc(op.In, func(x kernels.Tensor) bool { return x.Type == kernels.FP8 }) {
			op.Rounds = cmp.Or(op.Rounds, d.inputs)
		}
		p.spans = append(p.spans, kernels.Span{Op: op})
	}
	return p, nil
}

type program struct {
	dev     *device
	in, out kernels.Tensor
	spans   []kernels.Span
	options kernels.Options
}

func (p *program) Start(in []byte) error { return p.dev.Write(p.in, in) }

func (p *program) Wait(out []byte) error {
	began := time.Now()
	for i := range p.spans {
		span := &p.spans[i]
		run := func() error {
			if span.Op.Def.Collective() {
				return p.dev.collective(span.Op)
			}
			span.Op.Reference(p.dev.From, cmp.Or(p.options.Threads, p.dev.info.Threads))
			return nil
		}
		var err error
		switch {
		case p.options.Observer != nil:
			err = p.options.Observer.Around(span.Op, run)
		case p.options.Timed:
			span.Start = time.Since(began)
			err = run()
			span.Time = time.Since(began) - span.Start
		default:
			err = run()
		}
		if err != nil {
			return err
		}
	}
	return p.dev.Read(out, p.out)
}

func (p *program) Trace() []kernels.Span { return slices.Clone(p.spans) }

func (p *program) DeviceTime() time.Duration { return 0 }

func (p *program) Close() error { return nil }
