//go:build cuda

package cuda

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"tacho/kernels"
	"tacho/kernels/cuda/internal/cublaslt"
	"tacho/kernels/cuda/internal/driver"
)

type program struct {
	dev     *device
	calls   []call
	in, out kernels.Tensor
	options kernels.Options // as far as they are honoured

	pinned       driver.Pinned // the input, then the output
	counters     uint64        // the start of one allocation
	scratch      uint64        // which the ops use in turn: the rest of it, or the device's
	scratchBytes int
	graph        *driver.Graph
	marks        []driver.Event // the start and end of the step; if timed, then those of its ops

	collective bool // some op is
	started    bool
}

// A call is one op's launches, and then any product.
type call struct {
	op       kernels.Op
	launches []launch
	product  *cublaslt.Product
	file     *file // that the kernels are from, if it is a user's
	paces    bool  // see [program.pace]
}

type launch struct {
	driver.Launch
	awaits bool // the kernel waits for the one before it
}

func (d *device) Compile(ops []kernels.Op, in, out kernels.Tensor, o kernels.Options) (kernels.Program, error) {
	o.Timed = o.Timed && o.Observer == nil
	o.Graph = o.Graph && o.Observer == nil && !d.SyncOps
	o.NoOverlap = o.NoOverlap || o.Timed
	p := &program{dev: d, in: in, out: out, options: o}
	p.collective = slices.ContainsFunc(ops, func(op kernels.Op) bool { return op.Def.Collective() })
	if err := d.do(func() error { return p.compile(ops) }); err != nil {
		if p.collective && d.group != nil {
			err = cmp.Or(context.Cause(d.group.life), err)
		}
		_ = p.Close() // the first error is the one that tells
		return nil, err
	}
	return p, nil
}

func (p *program) compile(ops []kernels.Op) (err error) {
	d := p.dev
	plans := make([]plan, len(ops))
	counterBytes := 256
	for i, op := range ops {
		if plans[i] = d.plan(op, op.Variant); plans[i].Misfit != "" {
			return fmt.Errorf("compile %v on cuda: variant %q %s", op, op.Variant, plans[i].Misfit)
		}
		counterBytes, p.scratchBytes = max(counterBytes, (4*plans[i].Counters+255)&^255), max(p.scratchBytes, plans[i].ScratchBytes)
	}
	if p.scratchBytes < ownScratchBytes {
		p.counters, err = d.alloc(counterBytes + p.scratchBytes)
		p.scratch = p.counters + uint64(counterBytes)
	} else if p.scratch, err = d.commonScratch(p.scratchBytes); err == nil {
		p.counters, err = d.alloc(counterBytes)
	}
	if err != nil {
		return err
	}
	if err := d.gpu.Set(p.counters, 0, counterBytes); err != nil {
		return err
	}
	if p.pinned, err = d.gpu.AllocPinned(max(p.in.Bytes()+p.out.Bytes(), 1)); err != nil {
		return fmt.Errorf("reserve pinned host memory: %w", err)
	}
	marks := 2
	if p.options.Timed {
		marks += len(ops) + 1
	}
	if p.marks, err = d.newMarks(marks); err != nil {
		return err
	}

	for i, op := range ops {
		if err := p.addCall(op, plans[i]); err != nil {
			return fmt.Errorf("compile %v on cuda: %w", op, err)
		}
	}
	if p.options.Graph {
		if p.graph, err = d.gpu.Capture(p.launch); err != nil {
			return fmt.Errorf("capture a CUDA graph: %w; --disable-cuda-graph does without", err)
		}
		if p.collective {
			d.graphs[p.graph] = true
		}
	} else {
		p.pace()
	}
	return nil
}

func (p *program) addCall(op kernels.Op, how plan) (err error) {
	c, args := call{op: op, product: how.product, file: how.file}, params(op, p.scratch, p.counters)
	for _, planned := range how.Launches {
		l := launch{driver.Launch{Grid: planned.Grid, Block: planned.Block, SharedBytes: planned.SharedBytes, Params: args}, true}
		if c.file != nil {
			l.Kernel, l.awaits, err = c.file.kernel(op.Def.Name, planned)
		} else {
			l.Kernel, err = p.dev.module.Kernel(planned.Kernel, len(args), planned.SharedBytes)
		}
		if err != nil {
			return err
		}
		c.launches = append(c.launches, l)
	}
	if p.calls = append(p.calls, c); c.file != nil {
		c.file.holders++
	}
	return nil
}

// launch queues every op.
func (p *program) launch() error {
	for i := range p.calls {
		if err := cmp.Or(p.markOp(i), p.queue(&p.calls[i])); err != nil {
			return err
		}
		if p.calls[i].paces {
			if err := p.dev.group.meet(); err != nil {
				return err
			}
		}
	}
	return p.markOp(len(p.calls))
}

// queue queues one op. A kernel may overlap the one before it only if it waits
// for that, and neither is a library's.
func (p *program) queue(c *call) (err error) {
	d := p.dev
	for i := range c.launches {
		l := &c.launches[i]
		err, d.chained = cmp.Or(err, d.gpu.Launch(&l.Launch, d.chained && l.awaits)), d.info.Overlap && !p.options.NoOverlap
	}
	if c.product != nil {
		// Loading a kernel waits for the GPU inside the driver, and could keep another rank from the collective that it waits for.
		if p.collective && !p.options.Graph && c.product.Fresh() {
			err = cmp.Or(err, d.gpu.Synchronize())
		}
		err, d.chained = cmp.Or(err, c.product.Run(d.libraryWorkspace, p.scratch, d.gpu.Stream())), false
	}
	if c.op.Def.Collective() {
		err, d.chained = d.queueCollective(c.op), false
	}
	if err == nil && !p.options.Graph {
		c.count()
	}
	if d.SyncOps {
		err = cmp.Or(err, d.gpu.Synchronize())
	}
	if err != nil {
		return fmt.Errorf("%v (variant %s) failed on cuda: %w", c.op, c.op.Variant, err)
	}
	return nil
}

func (p *program) replay() error {
	err := p.dev.gpu.Replay(p.graph)
	for i := 0; err == nil && i < len(p.calls); i++ {
		p.calls[i].count()
	}
	return err
}

func (c *call) count() {
	if c.file != nil {
		c.file.Launches += int64(len(c.launches))
	}
}

// observe has the Observer queue every op. It may make another GPU current meanwhile.
func (p *program) observe() error {
	d := p.dev
	for i := range p.calls {
		c := &p.calls[i]
		err := p.options.Observer.Around(c.op, func() error {
			if d.fatal != nil {
				return d.fatal
			}
			return d.gpu.Do(func() error { return d.fault(p.queue(c)) })
		})
		if err == nil {
			continue
		}
		// A Read of the Observer's may be the first to meet a kernel's fault.
		if explained := d.do(func() error { return d.fault(err) }); errors.As(err, new(driver.Error)) {
			return explained
		}
		return err
	}
	return nil
}

// fault explains an error that the driver may have kept back from any earlier
// op. If a kernel faulted, the device is past use.
func (d *device) fault(err error) error {
	if err == nil {
		return nil
	}
	if lasting := d.gpu.Synchronize(); lasting != nil {
		if !d.SyncOps {
			err = fmt.Errorf("%w: %w", ErrFault, lasting)
		}
		d.fatal = err
	}
	return err
}

func (p *program) Start(in []byte) error {
	if len(in) > p.in.Bytes() {
		return fmt.Errorf("%v does not hold an input of %d bytes", p.in, len(in))
	}
	if !p.collective {
		return p.start(in)
	}
	if err := p.enterStep(); err != nil {
		return err
	}
	return p.dev.shareFailure(p.start(in))
}

func (p *program) start(in []byte) error {
	d := p.dev
	return d.do(func() error {
		err := p.begin(in)
		switch {
		case err != nil:
		case p.options.Observer != nil:
			if err := p.observe(); err != nil {
				return err
			}
			return d.do(func() error { return d.fault(p.end()) })
		case p.graph != nil:
			err = p.replay()
		default:
			err = p.launch()
		}
		return d.fault(cmp.Or(err, p.end()))
	})
}

func (p *program) begin(in []byte) (err error) {
	gpu := p.dev.gpu
	if p.options.Poison {
		err = gpu.Set(p.scratch, 0xff, p.scratchBytes) // which is NaN in every type
	}
	return cmp.Or(err, gpu.Record(p.marks[0]), gpu.Upload(p.in.Addr, p.pinned[:copy(p.pinned, in)]))
}

func (p *program) end() error {
	return cmp.Or(p.dev.gpu.Download(p.output(), p.out.Addr), p.dev.gpu.Record(p.marks[1]))
}

func (p *program) output() driver.Pinned { return p.pinned[p.in.Bytes():][:p.out.Bytes()] }

func (p *program) Wait(out []byte) error {
	err := p.dev.do(func() error { return p.dev.fault(p.dev.gpu.Synchronize()) })
	if copy(out, p.output()); p.collective {
		return p.dev.shareFailure(cmp.Or(err, p.dev.collectiveErr()))
	}
	return err
}

func (p *program) Close() error {
	d := p.dev
	defer func() { *p = program{dev: d} }()
	return d.do(func() error {
		err := d.gpu.Synchronize()
		if p.graph != nil {
			delete(d.graphs, p.graph)
			err = cmp.Or(err, p.graph.Close())
		}
		err = cmp.Or(err, closeMarks(p.marks))
		for _, c := range p.calls {
			if c.file != nil {
				err = cmp.Or(err, c.file.release())
			}
		}
		if p.pinned != nil {
			err = cmp.Or(err, d.gpu.FreePinned(p.pinned))
		}
		if p.counters != 0 {
			err = cmp.Or(err, d.free(p.counters))
		}
		return err
	})
}
