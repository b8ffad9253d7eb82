package bench

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"tacho/bench/check"
	"tacho/bench/internal/outfile"
	"tacho/engine"
	"tacho/engine/trace"
	"tacho/internal/option"
	"tacho/internal/progress"
	"tacho/kernels"
)

// Profiling says what is recorded of each case, in passes of its own that follow the timed ones.
type Profiling struct {
	Prefill, Decode bool // the stages; of decode, the middle step

	// With either of these, each stage gets a trace file and a roofline.
	HostWork, DeviceWork bool
	StartStep            *int // of decode; nil for the middle one
	Steps                int  // from there on; 0 for 1
	Shapes               bool
	Merge                bool   // the ranks' traces are written as one too
	Prefix               string // of the files' paths

	// Ranges, if set, marks the stages for a profiler outside the process; with
	// no stage chosen, it marks all steps. Brackets also starts and stops that profiler.
	Ranges   kernels.Ranges
	Brackets bool
}

func (p Profiling) traces() bool { return p.HostWork || p.DeviceWork }

const traceExtension = ".trace.json.gz"

func (p Profiling) path(b batch, stage, suffix string) string {
	return fmt.Sprintf("%s_%s_%s%s%s", p.Prefix, b.name(), stage, suffix, traceExtension)
}

func (p Profiling) check(b batch) error {
	if !p.traces() {
		return nil
	}
	path := p.path(b, "prefill", "")
	err := os.MkdirAll(filepath.Dir(path), 0o777)
	if err == nil {
		err = outfile.Check(path, outfile.Trace)
	}
	if err != nil {
		return option.Errorf("traces cannot be saved (%w); change SGLANG_TORCH_PROFILER_DIR or {Profiling.Prefix}", err)
	}
	return nil
}

// tracedSteps returns the range of decode steps to trace, as far as the case has them.
func (p Profiling) tracedSteps(b batch) (from, to int) {
	if from = max(min(b.outputLen/2, b.outputLen-2), 0); p.StartStep != nil {
		from = *p.StartStep
	}
	return from, min(from+max(p.Steps, 1), b.outputLen-1)
}

// profile runs the passes of s.Profiling for one case, and adds its rooflines to r.
func (s *Sweep) profile(ctx context.Context, e *engine.Engine, b batch, r *row, out, warnings io.Writer) error {
	p := s.Profiling
	from, to := p.tracedSteps(b)
	if p.Decode && from >= to {
		fmt.Fprintf(warnings, option.Text("warning: case %v has no decode step to profile; that takes an {OutputLens} of %d or more\n"), b, from+2)
	}
	if p.Prefill && s.SyntheticKV && !p.Decode {
		fmt.Fprintf(warnings, "warning: case %v has no prefill to profile, since its KV is synthetic\n", b)
	}
	requests := s.requests(b, e.Config.Vocab, 0)
	if p.Ranges != nil {
		if err := p.mark(ctx, e, b, requests); err != nil {
			return err
		}
	}
	if !p.traces() {
		return nil
	}
	progress.Show(ctx, "case %v: tracing", b)
	prefills, decodes, err := traceRuns(ctx, e, requests, s.Repeat)
	progress.Clear(ctx)
	if err != nil {
		return err
	}
	c, err := gauge(e, r.ceilings) // again, since the machine's speed may have changed
	if err != nil {
		return err
	}
	r.bound(c)
	report := func(stage, title string, first int, shown tracedRun, runs []tracedRun) (*roofline, error) {
		if err := p.save(e, b, stage, first, shown.steps, out); err != nil {
			return nil, fmt.Errorf("save a trace: %w", err)
		}
		table := newRoofline(middle(runs))
		table.bound(c)
		table.print(out, fmt.Sprintf("%s of case %v", title, b), r.ceilings, e.Runner.Info().Simulated)
		return table, nil
	}
	if p.Prefill && prefills != nil {
		if r.PrefillRoofline, err = report("prefill", "the prefill", 0, middle(prefills)[0], prefills); err != nil {
			return err
		}
	}
	if p.Decode && from < to {
		var shown tracedRun
		for _, step := range decodes[from:to] {
			shown.steps = append(shown.steps, step.steps...)
		}
		r.DecodeRoofline, err = report("decode", "a decode step", from, shown, decodes)
	}
	return err
}

// save writes a stage's trace for each rank of this host. That of rank 0 has the name that SGLang gives it.
func (p Profiling) save(e *engine.Engine, b batch, stage string, first int, steps [][]trace.Step, out io.Writer) error {
	write := func(suffix string, contents func(io.Writer) error) error {
		path := p.path(b, stage, suffix)
		aside, err := outfile.SetAside(path, traceExtension)
		if err != nil {
			return err
		}
		if aside != "" {
			fmt.Fprintf(out, "an earlier trace is now %s\n", aside)
		}
		err = outfile.Replace(path, contents)
		if err == nil {
			fmt.Fprintf(out, "torch profiler chrome trace for %s saved to %s\n", stage, path)
		}
		return err
	}
	suffix := func(place trace.Place) string { return map[bool]string{true: place.Suffix()}[place.Rank > 0] }
	dev, places := e.Runner.Info(), e.Runner.Places()
	var merged trace.Merged
	for i, place := range places {
		// On the processor the ops are the host's work too.
		capture := trace.Capture{
			Name: stage, First: first, Steps: trace.OfRank(steps, i), Device: dev,
			HostWork: p.HostWork, DeviceWork: p.DeviceWork || dev.Name != "cuda", Shapes: p.Shapes,
		}
		if err := write(suffix(place), capture.Write); err != nil {
			return err
		}
		capture.Rank = place.Label()
		merged = append(merged, capture)
	}
	if !p.Merge {
		return nil
	}
	return write(suffix(places[0])+"-merged", merged.Write)
}

// traceRuns runs a case with each op timed, step for step beside e itself: at
// least three times, and up to nine while that is quick. Several nodes cannot
// agree on what is, so they stop at three.
func traceRuns(ctx context.Context, e *engine.Engine, requests []engine.Request, rounds int) (prefills, decodes []tracedRun, err error) {
	o := e.Budget.Options
	o.TimeOps = true
	timed, err := e.Fork(o)
	if err != nil {
		return nil, nil, err
	}
	defer timed.Close()
	rng, start := rand.New(rand.NewPCG(0, 0)), time.Now()
	for round := 0; round < max(rounds, 3) || round < 9 && e.Runner.Nodes() == 1 && time.Since(start) < 15*time.Second; round++ {
		var passes [2]*pass
		if err := warmed(func() (err error) {
			passes, err = pair{e, timed}.run(ctx, requests, rng, [2]*check.Audit{})
			return err
		}, e, timed); err != nil {
			return nil, nil, err
		}
		plain, traced := passes[0], passes[1]
		if traced.chunks != nil {
			prefills = append(prefills, tracedRun{plain.prefill, traced.prefill, traced.chunks})
		}
		for i := range traced.decodes {
			decodes = append(decodes, tracedRun{plain.decode[i], traced.decode[i], traced.decodes[i : i+1]})
		}
	}
	return prefills, decodes, nil
}
