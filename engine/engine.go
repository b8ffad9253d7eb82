// Package engine runs a model on a device, one step at a time.
//
// Add requests, then call [Engine.Step] until the Engine is idle. Prefill,
// extend and decode all go through that one loop, and so do the benchmark and
// the logit check. The Engine knows the device only as a [kernels.Device].
//
// An Engine is not safe for concurrent use.
package engine

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"tacho/engine/checkpoint"
	"tacho/engine/model"
	"tacho/engine/trace"
	"tacho/kernels"
	"tacho/kvcache"
	"tacho/scheduler"
)

// ErrNotFinite reports logits that hold a NaN or an infinity.
var ErrNotFinite = errors.New("the logits hold a NaN or an infinity")

// An Engine is a loaded model with its KV cache. Its fields are for reading.
type Engine struct {
	Config checkpoint.Config
	Budget Budget
	Unused []string // tensors of the checkpoint that the model does not use

	dev       kernels.Device
	model     model.Model
	kv        []kernels.KV
	pool      *kvcache.Pool
	scheduler *scheduler.Scheduler

	workspace    *workspace
	compilations int
	ran          variants
	misfits      map[string]string // by preferred variant, why it could not run an op
	output       kernels.Tensor    // the sampled tokens, which outlast their step
	parent       *Engine           // of a fork
	owned        []kernels.Tensor  // what a fork allocated

	// These are reused, so that a steady step allocates nothing.
	staging  []byte
	sampled  []int32
	last     *program
	lastWork []scheduler.Work
	times    trace.Step // of the host, if ops are timed
}

// Device describes the device that the model is on, as the Options let it run.
func (e *Engine) Device() kernels.Info {
	info := e.dev.Info()
	info.Overlap = info.Overlap && !e.Budget.NoOverlap
	info.Threads = min(info.Threads, cmp.Or(e.Budget.Threads, info.Threads))
	return info
}

// Backend returns the device that the model is on.
func (e *Engine) Backend() kernels.Device { return e.dev }

// Add queues a request. Its sequence grows with each step, until it is Done.
func (e *Engine) Add(r Request) (*scheduler.Seq, error) {
	if err := r.Check(e.Config, e.Budget.Context); err != nil {
		return nil, err
	}
	if e.Budget.Poison && e.Idle() {
		if err := e.poisonCache(); err != nil {
			return nil, err
		}
	}
	seq := &scheduler.Seq{
		Tokens: r.Prompt, MaxLen: len(r.Prompt) + r.NewTokens, Stop: r.Stop, Forced: r.Forced, Cut: r.Cut, Prefilled: r.Prefilled, Tag: &r,
	}
	if err := e.scheduler.Add(seq); err != nil {
		return nil, fmt.Errorf("%w; shorten it, or raise --max-total-tokens or --mem-fraction-static", err)
	}
	return seq, nil
}

// Holds returns an error unless sequences of these full lengths can run as one batch.
func (e *Engine) Holds(lengths ...int) error { return e.scheduler.Holds(lengths...) }

// Idle reports whether every sequence is done.
func (e *Engine) Idle() bool { return e.scheduler.Idle() }

// Clear ends every sequence where it is, and empties the KV cache.
func (e *Engine) Clear() {
	e.scheduler.Clear()
	e.pool.Reset()
}

// Step runs one step, and returns when the device has finished it. After an
// error the Engine is clear.
func (e *Engine) Step() error {
	e.stamp(&e.times.Began)
	work := e.scheduler.Next()
	if len(work) == 0 {
		return nil
	}
	if err := e.run(work); err != nil {
		e.Clear()
		return err
	}
	e.scheduler.Commit(e.sampled)
	e.stamp(&e.times.Ended)
	return nil
}

func (e *Engine) stamp(t *time.Time) {
	if e.Budget.TimeOps {
		*t = time.Now()
	}
}

func (e *Engine) run(work []scheduler.Work) error {
	p, err := e.programFor(e.shapeOf(work))
	if err != nil {
		return err
	}
	if e.Budget.Poison {
		if err := e.fill(e.workspace.Tensor, notANumber()); err != nil {
			return err
		}
	}
	in := e.pack(p, work)
	e.stamp(&e.times.Packed)
	if err := p.Start(in); err != nil {
		return err
	}
	e.stamp(&e.times.Launched)
	out := e.staging[:4*len(work)]
	if err := p.Wait(out); err != nil {
		return err
	}
	e.stamp(&e.times.Finished)
	e.last, e.lastWork, e.sampled = p, work, e.sampled[:0]
	for i, w := range work {
		token := int32(binary.LittleEndian.Uint32(out[4*i:]))
		if token == kernels.NoToken && requestOf(w).Probe == nil {
			return fmt.Errorf("%w at position %d, with %v weights; `tacho check` names the layer, and a wider --dtype may help",
				ErrNotFinite, w.Start+w.N-1, e.Budget.DType)
		}
		e.sampled = append(e.sampled, max(token, 0))
	}
	return e.fillProbes(p, work)
}
