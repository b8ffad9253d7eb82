package engine

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"tacho/kernels"
	"tacho/scheduler"
)

// A step is some work, with its program and that program's input once it is packed.
type step struct {
	work    []scheduler.Work
	program *program
	in      []byte
}

// Step runs one step, and returns when the device has finished it. After an
// error the Engine is clear. None runs if all sequences wait for [Engine.Release].
func (e *Engine) Step() (err error) {
	defer func() {
		if err != nil {
			e.Clear()
		}
	}()
	if e.running.program == nil {
		if !e.scheduler.Idle() {
			e.last, e.lastWork = nil, nil // in case no step runs
		}
		if err := e.start(step{}); err != nil || e.running.program == nil {
			return err
		}
	}
	next := e.lookAhead()
	if err := e.finish(); err != nil || len(next.work) == 0 {
		return err
	}
	return e.start(next)
}

// Watch has before called just before each step starts, until Watch(nil). If it
// returns true, that step's ops are timed, for [Engine.LastTrace].
func (e *Engine) Watch(before func(work []scheduler.Work) (timed bool)) { e.watcher = before }

func (e *Engine) watched() bool { return e.Budget.TimeOps || e.watcher != nil }

func (e *Engine) stamp(t *time.Time) {
	if e.watched() {
		*t = time.Now()
	}
}

// lookAhead plans the next step, and packs it too unless that has to wait: a
// busy device cannot compile, and penalties follow the tokens being sampled.
func (e *Engine) lookAhead() (s step) {
	if !e.Budget.LookAhead || e.watched() {
		return s
	}
	if s.work = e.scheduler.Ahead(); len(s.work) == 0 {
		return s
	}
	if p := e.compiled(e.shapeOf(s.work)); p != nil && p.penalties == 0 {
		s.program, s.in = p, e.pack(p, s.work)
	}
	return s
}

// start launches the next step, if there is one. What was packed ahead serves
// unless one of its sequences has ended since.
func (e *Engine) start(s step) (err error) {
	e.stamp(&e.times.Began)
	stale := s.program == nil || slices.ContainsFunc(s.work, func(w scheduler.Work) bool { return w.Seq.Done })
	work := e.scheduler.Next()
	if len(work) == 0 {
		return nil
	}
	if stale {
		shape := e.shapeOf(work)
		shape.timed = e.watcher != nil && e.watcher(work)
		if s.program, err = e.programFor(shape); err != nil {
			return e.shed(work, err)
		}
		s.work, s.in = work, e.pack(s.program, work)
	}
	s.packTokens()
	if e.Budget.Poison {
		if err := e.poisonWorkspace(); err != nil {
			return err
		}
	}
	e.stamp(&e.times.Packed)
	if err := s.program.Start(s.in); err != nil {
		return err
	}
	e.running = s
	e.stamp(&e.times.Launched)
	return nil
}

// shed deals with a step that can have no program, which is no fault of the device's.
// It fails the step's prompts, or all its sequences if it has none, and starts what is left.
func (e *Engine) shed(work []scheduler.Work, err error) error {
	if errors.Is(err, ErrAborted) { // nothing else could run either
		return err
	}
	failing := slices.DeleteFunc(slices.Clone(work), scheduler.Work.Decodes)
	if len(failing) == 0 {
		failing = work
	}
	for _, w := range failing {
		if !e.fail(w, err) {
			return err
		}
	}
	return e.start(step{})
}

// fail ends w's sequence with an error, if its request can be told of one.
func (e *Engine) fail(w scheduler.Work, err error) bool {
	failed := requestOf(w).Failed
	if failed != nil {
		e.Cancel(w.Seq)
		failed(err)
	}
	return failed != nil
}

// finish waits for the running step, and hands out its results.
func (e *Engine) finish() error {
	p, work := e.running.program, e.running.work
	e.running, e.received = step{}, slices.Grow(e.received[:0], 4*len(work))[:4*len(work)]
	if err := p.Wait(e.received); err != nil {
		return err
	}
	e.stamp(&e.times.Finished)
	e.last, e.lastWork, e.sampled = p, work, e.sampled[:0]
	for i, w := range work {
		token := int32(binary.LittleEndian.Uint32(e.received[4*i:]))
		if token == kernels.NoToken {
			if err := e.notFinite(w); err != nil {
				return err
			}
		}
		e.sampled = append(e.sampled, max(token, 0))
	}
	if err := cmp.Or(e.fillProbes(p, work), e.fillScores(p, work)); err != nil {
		return err
	}
	e.scheduler.Commit(e.sampled)
	e.stamp(&e.times.Ended)
	return nil
}

// notFinite returns the error for w's logits, unless its request deals with that.
func (e *Engine) notFinite(w scheduler.Work) error {
	err := fmt.Errorf("%w at position %d, with %v weights; `tacho check` names the layer, and a wider --dtype may help",
		ErrNotFinite, w.Start+w.N-1, e.Budget.DType)
	if requestOf(w).Probe != nil || w.Seq.Done || e.fail(w, err) {
		return nil
	}
	return err
}

// abandon lets the running step end, and drops what it made.
func (e *Engine) abandon() {
	if p := e.running.program; p != nil {
		_ = p.Wait(nil) // a fault of the device's will show in the next step too
		e.running = step{}
	}
}
