// Package engine schedules requests onto a model, one step at a time.
//
// Add requests, then call [Engine.Step] until the Engine is idle. Prefill,
// extend and decode all go through that one loop, and so do the benchmark, the
// logit check and the server. Package scheduler plans each step, and package
// runner runs it.
//
// An Engine is not safe for concurrent use.
package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"tacho/engine/model"
	"tacho/engine/runner"
	"tacho/engine/trace"
	"tacho/internal/option"
	"tacho/kvcache"
	"tacho/scheduler"
)

// An Engine is a loaded model with its KV cache. Its fields are for reading.
type Engine struct {
	Config model.Config
	Budget Budget
	Unused []string // tensors of the checkpoint that the model does not use
	Runner *runner.Runner
	Result runner.Result // of the step that just ran

	pool      *kvcache.Pool
	scheduler *scheduler.Scheduler
	times     trace.Step // of the host, if ops are timed
	watcher   func([]scheduler.Work) bool
}

// Admits returns the error that [Engine.Add] would. Any goroutine may call it.
func (e *Engine) Admits(r *Request) error {
	if err := r.Check(e.Config, e.Budget.Context); err != nil {
		return err
	}
	if b := e.Budget; r.Probe != nil && (b.Policy != scheduler.StaticBatch || b.ReusePrefixes) { // it must see each position just once
		return errors.New("a request can be probed only in a static batch that reuses no prefixes")
	}
	seq := r.sequence()
	if err := e.scheduler.Check(seq); err != nil {
		return err
	}
	if err := e.Holds(seq.MaxLen); err != nil {
		return option.Errorf("the sequence does not fit: %w; shorten it, or raise {MaxTokens} or {MemFraction}", err)
	}
	return nil
}

// Add queues a request. Its sequence grows with each step, until it is Done.
func (e *Engine) Add(r Request) (*scheduler.Seq, error) {
	if err := e.Admits(&r); err != nil {
		return nil, err
	}
	if e.Budget.Poison && e.Idle() && e.pool.Used()+e.pool.Cached() == 0 {
		e.pool.Shuffle(rand.New(rand.NewPCG(0, 0)))
		if err := e.Runner.PoisonState(); err != nil {
			return nil, err
		}
	}
	seq := r.sequence()
	r.forRunner().Attach(seq, e.Config.Vocab)
	if err := e.scheduler.Add(seq); err != nil {
		return nil, err
	}
	return seq, nil
}

// Cancel ends a sequence where it is. Its full pages stay in the prefix cache.
func (e *Engine) Cancel(seq *scheduler.Seq) { e.scheduler.Cancel(seq) }

// Holds returns an error unless sequences of these full lengths can run as one batch.
func (e *Engine) Holds(lengths ...int) error { return e.scheduler.Holds(lengths...) }

// Idle reports whether every sequence is done, and the device is too.
func (e *Engine) Idle() bool { return e.scheduler.Idle() && !e.Runner.Busy() }

// Load says how many sequences there are, and how full the KV cache is.
func (e *Engine) Load() scheduler.Load { return e.scheduler.Load() }

// Clear ends every sequence where it is, and empties the KV cache.
func (e *Engine) Clear() {
	e.Runner.Abandon()
	e.scheduler.Clear()
	e.pool.Reset()
}

// Lacks returns the positions whose state a sequence that receives its KV waits for, once it is Held.
func (e *Engine) Lacks(seq *scheduler.Seq) []scheduler.Range { return e.scheduler.Lacks(seq) }

// Release takes back the pages and slot of a sequence that is Held. It frees them if
// the sequence is Done. Otherwise they must hold what it lacked, and it goes on.
func (e *Engine) Release(seq *scheduler.Seq) { e.scheduler.Release(seq) }

// Close frees the programs and their temporaries, and what a fork does not share.
func (e *Engine) Close() error { return e.Runner.Close() }

// Part says what runs of the model, or nothing if that is all of it.
func (e *Engine) Part() string {
	var parts []string
	if kept := e.Config.Kept(); kept != nil {
		parts = append(parts, fmt.Sprintf("layers %v of %d", kept, e.Config.AllLayers))
	}
	if n := e.Budget.OneOf; n > 1 {
		parts = append(parts, fmt.Sprintf("the first of %d ranks", n))
	}
	return strings.Join(parts, ", on ")
}
