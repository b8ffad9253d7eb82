// Package bench times static batches: one prefill, then each decode step.
//
// It drives the engine's own loop. Every case runs once untimed, so that no
// sample holds compilation or the first touch of a page, and a sample's times
// hold nothing but the engine's own work.
package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"tacho/bench/autotune"
	"tacho/bench/check"
	"tacho/engine"
	"tacho/internal/option"
	"tacho/internal/progress"
	"tacho/kernels"
)

const warmUpTokens = 32

// A Sweep is every combination of some batch sizes and lengths.
type Sweep struct {
	RunName                           string
	BatchSizes, InputLens, OutputLens []int
	Prompts                           [][]int32 // if any, they replace random prompts and InputLens
	Repeat                            int       // samples of each case; at least one is taken
	LogDecodeStep                     int       // if positive, every such step is printed
	ResultFile                        string    // if set, each case's row is appended to it
	SyntheticKV                       bool      // the prefill is skipped, and decode is timed over made-up keys and values
	DraftTokens                       int       // those of the Engine; an output length then counts steps, and not tokens
	Profiling                         Profiling
	Setup                             Setup
}

// Check returns what would stop the sweep in a context of that length, so that
// it can be said before a model is loaded.
func (s *Sweep) Check(context int) error {
	sizes, batches := slices.Concat(s.BatchSizes, s.InputLens, s.OutputLens), []batch(nil)
	if len(sizes) > 0 && slices.Min(sizes) > 0 {
		batches = s.batches()
	}
	if len(batches) == 0 {
		return errors.New("a sweep needs batch sizes, input lengths and output lengths, all positive")
	}
	for _, b := range batches {
		if longest := slices.Max(b.inputLens); longest+b.newTokens() > context {
			return option.Errorf("%d input and %d output tokens are past the context length of %d; lower {InputLens} or {OutputLens}",
				longest, b.newTokens(), context)
		}
		if b.synthetic && b.outputLen < 2 {
			return option.Errorf("{SyntheticKV} times only decode steps, which take an {OutputLens} of 2 or more")
		}
	}
	return cmp.Or(checkWritable(s.ResultFile), s.Profiling.check(batches[0]))
}

// Steps returns some that have the shapes of all that e takes for the cases that fit.
func (s *Sweep) Steps(e *engine.Engine) (all []check.Batch) {
	for _, b := range s.batches() {
		if e.Holds(b.fullLengths()...) == nil {
			all = append(all, b.steps(e)...)
		}
	}
	return all
}

// Run measures each case that fits, and ends with a table of those that
// finished. The lines of sglang.bench_one_batch go to out, and why a case was
// skipped to warnings. It is an error if nothing was measured. A kernel file that
// is wrong gets no time: the error is then a [check.Fault].
func (s *Sweep) Run(ctx context.Context, e *engine.Engine, out, warnings io.Writer) error {
	if err := s.Check(e.Budget.Context); err != nil {
		return err
	}
	if _, err := e.Runner.Reading(); err != nil {
		fmt.Fprintf(warnings, "warning: rows will lack the GPU's clocks and power: %v\n", err)
	}
	batches := s.batches()
	audit, err := check.NewAudit(e)
	if err != nil {
		return err
	}
	defer audit.Close()
	if err := audit.Test(ctx, s.Steps(e)); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(out, "max_total_num_tokens=%d\nWarmup ...\n", e.Budget.MaxTokens); err != nil {
		return err
	}
	ceilings, err := gauge(e, nil)
	if err != nil {
		return err
	}
	// With a kernel file, times are held back until their whole case has proved right.
	var held bytes.Buffer
	times := out
	if audit != nil {
		times = &held
	}
	warm, err := s.warmUp(ctx, e, audit, batches[0], times) // the census of the next case, if it has just run
	if err != nil {
		return err
	}

	fmt.Fprintln(times, "Benchmark ...")
	var rows []row
	defer func() { printSummary(out, rows) }()
	for i, b := range batches {
		if err := e.Holds(b.fullLengths()...); err != nil {
			fmt.Fprintf(out, "skipping %v due to max batch size limit\n", b)
			fmt.Fprintf(warnings, "warning: case %v is skipped: %v\n", b, err)
			warm = nil
			continue
		}
		r, err := s.runCase(ctx, e, audit, b, fmt.Sprintf("case %d of %d", i+1, len(batches)), warm, times, warnings)
		if err != nil {
			return fmt.Errorf("case %v: %w", b, err)
		}
		fmt.Fprintf(out, "%s", held.Next(held.Len()))
		// The row is kept whatever becomes of these.
		if ceilings.stale(r) {
			ceilings, err = gauge(e, ceilings)
		}
		if err == nil {
			r.bound(ceilings)
			err = s.profile(ctx, e, b, &r, out, warnings)
			ceilings = r.ceilings
		}
		rows, warm = append(rows, r), nil
		if err := cmp.Or(r.save(s.ResultFile, warnings), err); err != nil {
			return err
		}
	}
	if len(rows) == 0 {
		return option.Errorf("no case fits, so nothing was measured; use smaller ones, or raise {MaxTokens}, {MaxSeqs} or {MemFraction}")
	}
	return nil
}

// warmUp runs and prints the start of b, as SGLang does. It returns a census if that was all of b.
func (s *Sweep) warmUp(ctx context.Context, e *engine.Engine, audit *check.Audit, b batch, out io.Writer) (*census, error) {
	whole := b.outputLen <= warmUpTokens
	if b.outputLen = min(b.outputLen, warmUpTokens); e.Holds(b.fullLengths()...) != nil {
		return nil, nil //nolint:nilerr // the case is skipped, and says why
	}
	if err := b.prepare(e); err != nil {
		return nil, err
	}
	ran := &census{}
	progress.Show(ctx, "warming up")
	sample, err := measure(ctx, e, s.requests(b, e.Config.Vocab, audit.Turn()), ran, audit)
	progress.Clear(ctx)
	if err != nil {
		return nil, err
	}
	if sample.print(out, b, s.LogDecodeStep, e.Runner.Info().Simulated); !whole {
		return nil, nil
	}
	return ran, nil
}

// runCase warms b up, unless it has just run and left a census, and then samples it.
func (s *Sweep) runCase(ctx context.Context, e *engine.Engine, audit *check.Audit, b batch, place string, ran *census, out, warnings io.Writer) (_ row, err error) {
	defer progress.Clear(ctx)
	if s.Prompts != nil && len(s.Prompts) > b.size() {
		fmt.Fprintf(out, "The prompt file has %d prompts, more than the batch size of %d; using the first %[2]d.\n", len(s.Prompts), b.size())
	} else if s.Prompts != nil && len(s.Prompts) < b.size() {
		fmt.Fprintf(out, "The prompt file has %d prompts, fewer than the batch size of %d; repeating the last.\n", len(s.Prompts), b.size())
	}
	requests := func() []engine.Request { return s.requests(b, e.Config.Vocab, audit.Turn()) }
	if ran == nil {
		progress.Show(ctx, "%s %v: warming up", place, b)
		if err := b.prepare(e); err != nil {
			return row{}, err
		}
		ran = &census{}
		if _, err := measure(ctx, e, requests(), ran, audit); err != nil {
			return row{}, err
		}
	}
	var files []kernels.File // with their launches in the samples
	var samples []sample
	var readings []kernels.Reading
	for len(samples) < max(s.Repeat, 1) {
		var sample sample
		progress.Show(ctx, "%s %v: sample %d of %d", place, b, len(samples)+1, max(s.Repeat, 1))
		var before []kernels.File
		if err := warmed(func() (err error) {
			before = kernels.Files(e.Runner.Device())
			sample, err = measure(ctx, e, requests(), nil, audit)
			return err
		}, e); err != nil {
			return row{}, err
		}
		files = addLaunches(files, before, kernels.Files(e.Runner.Device()))
		if e.Runner.Info().Pipelines && b.outputLen > 1 {
			if sample.pipelined, err = measurePipelined(ctx, e, requests(), audit); err != nil {
				return row{}, err
			}
		}
		progress.Clear(ctx)
		samples = append(samples, sample)
		if reading, _ := e.Runner.Reading(); reading != nil { // why there is none was said at the start
			readings = append(readings, *reading)
			if len(reading.Throttled) > 0 {
				fmt.Fprintf(warnings, "warning: the GPU was throttled in case %v: %s\n", b, strings.Join(reading.Throttled, ", "))
			}
		}
		sample.print(out, b, s.LogDecodeStep, e.Runner.Info().Simulated)
	}
	r := s.newRow(e.Runner.Info(), e.Budget, b, ran, samples)
	r.GPU, r.KernelFiles, r.part = readings, files, e.Part()
	if kept := e.Config.Kept(); kept != nil {
		r.KeptLayers = fmt.Sprintf("%v of %d", kept, e.Config.AllLayers)
	}
	if r.Autotuned, err = autotune.InUse(e, ran.batches); err != nil {
		return row{}, err
	}
	if err := audit.Test(ctx, b.steps(e)); err != nil { // it may have stopped working after so many calls
		return row{}, err
	}
	if e.Runner.Nodes() > 1 {
		r.Nodes = e.Runner.Nodes()
	}
	if experts := e.Config.Experts; experts != nil {
		r.ExpertRouting, r.PrefillExperts, r.DecodeExperts = experts.Routing.String(), ran.prefill.experts, ran.decode.experts
		r.PrefillExperts.print(out, "prefill", r.ExpertRouting)
		r.DecodeExperts.print(out, "decode", r.ExpertRouting)
	}
	return r, nil
}

// addLaunches returns a device's files as they are after a sample, but with only the launches of that and of the earlier samples.
func addLaunches(earlier, before, after []kernels.File) []kernels.File {
	for i := range after {
		if after[i].Launches -= before[i].Launches; earlier != nil {
			after[i].Launches += earlier[i].Launches
		}
	}
	return after
}
