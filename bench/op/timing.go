package op

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tacho/bench/check"
	"tacho/bench/internal/snapshot"
	"tacho/internal/progress"
	"tacho/kernels"
)

const (
	sampleTime = 10 * time.Millisecond // that a sample's repeats aim to fill
	maxRepeats = 4096                  // in a sample, and so the most copies
	// Cold copies touch this many times the cache, since a cache may keep part of a loop that outgrows it.
	coldCaches = 8
	// An op that touches less than one part in this many of its operands is not worth copying.
	maxSparsity = 10
)

// A timing is the samples of one variant of a subject, cold or warm.
type timing struct {
	*subject
	variant    string
	multiplies kernels.DType
	saves      float64 // as [kernels.Variant] has it
	cold       bool
	repeats    int       // of the op in each sample
	seconds    []float64 // that the op took, by sample
}

// coldCopies returns how many copies of an op outgrow the cache, or else why none do.
func coldCopies(info kernels.Info, touched, footprint int64) (n int, whyNot string) {
	copies := (coldCaches*info.CacheBytes + touched - 1) / touched
	switch {
	case info.CacheBytes == 0:
		return 0, "the size of the cache is unknown"
	case copies > maxRepeats || copies > 1 && footprint > maxSparsity*touched:
		return 0, "an op touches too little memory to outgrow the cache"
	case copies*footprint > info.Memory/2:
		return 0, "the memory cannot hold enough copies to outgrow the cache"
	}
	return int(copies), ""
}

// A stopwatch times the variants of one subject.
type stopwatch struct {
	*Workbench
	Timing
	graph  bool
	tester *check.Tester
	turns  *int // counts the sets of activations that audits have had
}

func (w *Workbench) stopwatch(o Timing) stopwatch {
	return stopwatch{w, o, w.Device.Info().Graphs && !w.Eager, &check.Tester{Device: w.Device, Forced: w.forced, Eager: w.Eager}, new(int)}
}

// time returns the warm timing of each variant, then any cold ones that are wanted, or else why there are none.
func (w stopwatch) time(ctx context.Context, s *subject, variants []string, wantCold bool) (timings []*timing, whyNoCold string, err error) {
	operands, err := w.operands(s)
	if err != nil {
		return nil, "", err
	}
	s.Count(operands.Chosen())
	copies, whyNoCold := coldCopies(w.Device.Info(), s.Cost(s.batch).Bytes, operands.Footprint()/int64(operands.Sharers()))
	if !wantCold {
		copies = 0
	}
	if timings, err = w.measure(ctx, s, operands, variants, copies); err != nil {
		return nil, "", fmt.Errorf("%v: %w", s, err)
	}
	return timings, whyNoCold, nil
}

// measure returns the warm timing of each variant, then the cold ones if copies is positive.
func (w stopwatch) measure(ctx context.Context, s *subject, operands *snapshot.Snapshot, variants []string, copies int) (all []*timing, err error) {
	for _, variant := range variants {
		if kernels.IsFile(w.Device, variant) {
			if err := w.testMemory(s, operands, variant); err != nil {
				return nil, err
			}
		}
		all = append(all, &timing{subject: s, variant: variant})
	}
	if err := w.rotate(ctx, operands, 1, all); err != nil || copies == 0 {
		return all, err
	}
	for _, warm := range all {
		cold := &timing{subject: s, variant: warm.variant, cold: true, repeats: warm.repeats}
		if w.graph || cold.repeats > copies {
			cold.repeats = max(cold.repeats/copies, 1) * copies // whole laps can be run twice
		}
		all = append(all, cold)
	}
	return all, w.rotate(ctx, operands, copies, all[len(variants):])
}

// rotate samples the variants in turn. Each op runs on the copy that has waited longest.
func (w stopwatch) rotate(ctx context.Context, operands *snapshot.Snapshot, n int, timings []*timing) (err error) {
	copies, err := operands.Place(w.Device, n)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, copies.Free()) }()
	lowered := map[*timing][]kernels.Op{}
	for _, t := range timings {
		if lowered[t], err = w.lower(t.variant, copies.Ops...); err != nil {
			return err
		}
		t.multiplies = kernels.F32
		for _, op := range lowered[t] {
			if op.Cost(t.batch).FLOPs > 0 {
				t.multiplies, t.saves = op.Multiplies(), op.Saves
				break
			}
		}
	}
	next, audited := 0, slices.ContainsFunc(timings, func(t *timing) bool { return kernels.IsFile(w.Device, t.variant) })
	sample := func(t *timing) (_ float64, err error) {
		var ops []kernels.Op
		for parts, i := len(lowered[t])/n, 0; i < t.repeats; i, next = i+1, (next+1)%n {
			ops = append(ops, lowered[t][next*parts:][:parts]...)
		}
		var seconds float64
		if audited {
			seconds, err = w.runAudited(t, ops[:len(ops)-len(ops)/t.repeats], copies, (next+n-1)%n)
		} else {
			seconds, err = w.run(ops, nil)
		}
		return seconds / float64(t.repeats), cmp.Or(err, context.Cause(ctx))
	}
	for _, t := range timings {
		if t.repeats > 0 {
			continue
		}
		t.repeats = 1
		for range 2 { // the first run also pays for the first use of code and memory
			seconds, err := sample(t)
			if err != nil {
				return err
			}
			t.repeats = int(min(max(sampleTime.Seconds()/seconds, 1), maxRepeats))
		}
	}
	order := slices.Clone(timings)
	for range w.Samples {
		for _, t := range order {
			seconds, err := sample(t)
			if err != nil {
				return err
			}
			t.seconds = append(t.seconds, seconds)
		}
		slices.Reverse(order)
	}
	return nil
}

// run times one program. A graph is run twice, since its first launch uploads it; between them comes refresh, if there is one.
func (w stopwatch) run(ops []kernels.Op, refresh func() error) (seconds float64, err error) {
	p, err := w.Device.Compile(ops, kernels.Tensor{}, kernels.Tensor{}, kernels.Options{Graph: w.graph})
	if err != nil {
		return 0, err
	}
	defer p.Close()
	once := func() error {
		start := time.Now()
		if err := p.Start(nil); err != nil {
			return err
		}
		err := p.Wait(nil)
		took := time.Since(start)
		seconds = cmp.Or(p.DeviceTime(), took).Seconds()
		return err
	}
	if w.graph {
		err = once()
	}
	if w.graph && err == nil && refresh != nil {
		err = refresh()
	}
	if err == nil {
		err = once()
	}
	return seconds, err
}

// Timing says how [Workbench.Bench] times ops and prints their times.
type Timing struct {
	Samples int
	// GoFormat prints each sample in Go's benchmark format, after the Setup's lines of "key: value".
	GoFormat bool
	Setup    []string
}

// Bench times the ops that were added, warm and cold, and prints the times.
// If a user's file is wrong it prints none, and the error is a [check.Fault].
func (w *Workbench) Bench(ctx context.Context, o Timing) error {
	watch := w.stopwatch(o)
	defer watch.tester.Close()
	r := &report{dev: w.Device, flops: map[kernels.DType]float64{}, noCold: map[string][]string{}}
	subjects := w.toRun()
	variants := make([][]string, len(subjects))
	for i, s := range subjects {
		var err error
		if variants[i], err = w.pick(s, false); err != nil {
			return err
		}
	}
	if err := w.checkAllRan(); err != nil {
		return err
	}
	defer progress.Clear(ctx)
	for i, s := range subjects {
		progress.Show(ctx, "checking op %d of %d: %s", i+1, len(subjects), s.Def.Name)
		if err := cmp.Or(context.Cause(ctx), watch.testFiles(s, variants[i])); err != nil {
			return err
		}
	}
	if err := watch.tester.Close(); err != nil {
		return err
	}
	for i, s := range subjects {
		if variants[i] == nil {
			continue
		}
		progress.Show(ctx, "timing op %d of %d: %s", i+1, len(subjects), s.Def.Name)
		timings, whyNot, err := watch.time(ctx, s, variants[i], true)
		if err != nil {
			return err
		}
		if err := r.add(timings, whyNot); err != nil {
			return err
		}
	}
	progress.Clear(ctx)
	if r.warn(w.Log); o.GoFormat {
		return r.printGo(w.Out, o.Setup, watch.graph)
	}
	r.printTables(w.Out, o.Samples, watch.graph)
	return nil
}
