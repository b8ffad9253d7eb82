package results

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/gonum/floats"

	"tacho/bench/internal/stats"
)

// A Timing is what was measured of a stage. Times are in seconds, and what is not known is zero.
type Timing struct {
	Latency float64
	// Samples has one time for each repeat. The steps of a repeat are not
	// independent, so for Decode it is their median.
	Samples   []float64
	Tokens    float64 // that the stage takes in or yields
	Floor     float64 // the least time that the ceilings allow
	Rates     Rates
	Breakdown *Breakdown
}

// Rates are those that a stage reached, or the most that a device can.
type Rates struct {
	GBPerS   float64 `json:"gb_per_s"`
	FLOPPerS float64 `json:"flop_per_s"`
}

// A Case is what was measured of one shape.
type Case struct {
	Shape
	Timings   [Stages]Timing
	Requests  Requests
	Failed    int         // requests, in all its rows
	Steps     [][]float64 // the decode steps of each repeat
	Ceilings  Rates
	throttled []string
	settings  settings
}

// Flaw says why the figures are not those of a whole run, or is "" if they are.
func (c *Case) Flaw() string {
	var flaws []string
	if c.Setting("partial") != "" {
		flaws = append(flaws, "cut short")
	}
	if c.Failed > 0 {
		flaws = append(flaws, Count(c.Failed, "request")+" failed")
	} else if c.Setting("requests") == "0" {
		flaws = append(flaws, "no request succeeded")
	}
	return strings.Join(flaws, ", and ")
}

// A row is the case of one line.
type row struct {
	Case
	tool        Tool
	name        string
	clientBound bool     // the client, and not the server, set the pace
	idle        []string // kernel files that had no launch
	line        int
	object      object   // only while it is being read
	unused      []string // why some keys were passed over
}

func newRow(tool Tool, o object, line int) (*row, error) {
	r := &row{tool: tool, name: cmp.Or(scalar(o["run_name"]), "default"), line: line, object: o}
	defer func() { r.object = nil }()
	return r, [Tools]func() error{r.readBench, r.readServerBatch, r.readServing}[tool]()
}

func (r *row) readSizes() error {
	sizes := []*int{&r.Batch, &r.Input, &r.Output}
	for i, key := range []string{"batch_size", "input_len", "output_len"} {
		var n float64
		if json.Unmarshal(r.object[key], &n) != nil || n < 1 || !isCount(n) {
			return fmt.Errorf("its %s is not a whole number above 0", key)
		}
		*sizes[i] = int(n)
	}
	return nil
}

func (r *row) readBench() error {
	if err := r.readSizes(); err != nil {
		return err
	}
	r.readTimes()
	if r.Timings[Prefill].Latency == 0 && r.Timings[Decode].Latency == 0 {
		return errors.New("neither prefill_latency nor median_decode_latency is a time in seconds")
	}
	c := optional(r, "ceilings", ceilings.valid)
	r.Ceilings = c.Rates
	r.readCosts(Prefill, c)
	r.readCosts(Decode, c)
	r.readSettings()
	return nil
}

// optional returns the value of a key, or zero if the row lacks it or it is not valid.
func optional[T any](r *row, key string, valid func(T) bool) (v T) {
	if raw := r.object[key]; raw != nil && (json.Unmarshal(raw, &v) != nil || !valid(v)) {
		r.unused = append(r.unused, "its "+key+" is not valid")
		return *new(T)
	}
	return v
}

// The bounds keep every quotient of these figures finite.
func isTime(v float64) bool   { return v > 1e-12 && v < 1e12 }
func isAmount(v float64) bool { return v == 0 || v > 1e-30 && v < 1e30 }

// isCount takes 20.0 for 20, since a table with gaps exports it so.
func isCount(n float64) bool { return n >= 0 && n <= math.MaxInt32 && n == math.Trunc(n) }

func (r *row) count(key string) int { return int(optional(r, key, isCount)) }

func all[T any](valid func(T) bool) func([]T) bool {
	return func(values []T) bool { return !slices.ContainsFunc(values, func(v T) bool { return !valid(v) }) }
}

// steps returns the times of each repeat's steps.
func (r *row) steps(key string) [][]float64 {
	return optional(r, key, all(func(steps []float64) bool { return len(steps) > 0 && all(isTime)(steps) }))
}

func medians(repeats [][]float64) (samples []float64) {
	for _, steps := range repeats {
		samples = append(samples, stats.Median(steps))
	}
	return samples
}

func (r *row) readTimes() {
	prefills := optional(r, "prefill_samples", all(isTime))
	r.Steps = r.steps("decode_samples")
	var totals []float64
	for i, steps := range r.Steps {
		if len(prefills) == len(r.Steps) {
			totals = append(totals, prefills[i]+floats.Sum(steps))
		}
	}
	batch := float64(r.Batch)
	input := cmp.Or(optional(r, "input_tokens", isAmount), batch*float64(r.Input))
	r.Timings[Prefill] = r.timing("prefill_latency", prefills, input)
	drafts := max(optional(r, "speculative_num_draft_tokens", isAmount), 1)
	r.Timings[Decode] = r.timing("median_decode_latency", medians(r.Steps), batch*drafts)
	r.Timings[Pipelined] = r.timing("median_pipelined_decode_latency", medians(r.steps("pipelined_decode_samples")), batch*drafts)
	if r.Output > 1 {
		r.Timings[Total] = r.timing("total_latency", totals, input+batch*(1+drafts*float64(r.Output-1)))
	}
}

func (r *row) timing(key string, samples []float64, tokens float64) Timing {
	latency := optional(r, key, isTime)
	if latency == 0 {
		return Timing{}
	}
	// Samples that are not those of the figure would vouch for it wrongly.
	if len(samples) > 0 && (latency < slices.Min(samples)*0.99 || latency > slices.Max(samples)*1.01) {
		r.unused = append(r.unused, "its "+key+" lies outside its samples, so it counts as one sample")
		samples = nil
	}
	if len(samples) == 0 {
		return once(latency, tokens)
	}
	return Timing{Latency: latency, Samples: samples, Tokens: tokens}
}

// once returns a Timing of one sample, or of none for zero.
func once(latency, tokens float64) Timing {
	if latency == 0 {
		return Timing{}
	}
	return Timing{Latency: latency, Samples: []float64{latency}, Tokens: tokens}
}

func (r *row) readCosts(s Stage, c ceilings) {
	t, prefix := &r.Timings[s], s.String()
	if t.Latency == 0 {
		return
	}
	t.Floor = optional(r, prefix+"_floor", isAmount)
	t.Rates = Rates{optional(r, prefix+"_gb_per_s", isAmount), optional(r, prefix+"_flop_per_s", isAmount)}
	if t.Breakdown = optional(r, prefix+"_roofline", (*Breakdown).valid); t.Breakdown != nil {
		for i := range t.Breakdown.Ops {
			op := &t.Breakdown.Ops[i]
			op.Name, op.Variant, op.Shape = Printable(op.Name), Printable(op.Variant), Printable(op.Shape)
			op.Floor = c.floor(*op)
		}
	}
}
