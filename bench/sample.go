package bench

import (
	"fmt"
	"io"
	"slices"

	"gonum.org/v1/gonum/floats"

	"tacho/bench/check"
	"tacho/bench/internal/stats"
	"tacho/engine/runner"
)

// times are the seconds that one run of a case took.
type times struct {
	prefill float64
	decode  []float64
}

// A sample is one run of a case.
type sample struct {
	times
	onDevice  times     // by the device's own clock; zero if it has none
	pipelined []float64 // the decode steps of another run, with no host between them
}

func (s times) total() float64 { return s.prefill + floats.Sum(s.decode) }

// A census is what a case runs, which is the same every time.
type census struct {
	prefill, decode stage
	variants        map[string][]string
	batches         []check.Batch // of the prefill's steps, and of the first that decodes
}

type stage struct {
	steps, rows int // rows of its last step, with padding
	graph       bool
	cost        work
	experts     *expertLoad
}

func (c *census) add(result *runner.Result, decode bool) {
	s, step := &c.prefill, result.Trace()
	if decode {
		s = &c.decode
	}
	*s = stage{s.steps + 1, result.Rows, result.Graph, s.cost, s.experts.plus(result.ExpertRows())}
	if !decode || s.steps == 1 {
		c.batches = append(c.batches, step.Batch)
	}
	if c.variants == nil {
		c.variants = map[string][]string{}
	}
	for _, span := range step.Spans {
		if !span.Op.Def.Collective() { // which a link bounds, and not the device's ceilings
			cost := span.Op.Cost(step.Batch)
			s.cost = s.cost.plus(workOf(multiplies(span.Op, cost), cost))
		}
		if name := span.Op.Def.Name; !slices.Contains(c.variants[name], span.Op.Variant) {
			c.variants[name] = append(c.variants[name], span.Op.Variant)
		}
	}
}

// labelOf returns what goes beside every time that is not a real device's.
func labelOf(simulated bool) string {
	if simulated {
		return " (simulator, not a GPU figure)"
	}
	return ""
}

// print writes the lines of sglang.bench_one_batch.
func (s times) print(w io.Writer, b batch, logEvery int, simulated bool) {
	const alwaysLogged = 5
	line := func(format string, args ...any) { fmt.Fprintf(w, format+labelOf(simulated)+"\n", args...) }
	size, input := float64(b.size()*b.stepTokens()), float64(b.inputTokens())
	if b.synthetic {
		fmt.Fprintf(w, "Prefill skipped: decode runs over %d tokens of synthetic KV.\n", b.inputTokens())
	} else {
		line("Prefill. latency: %6.5f s, throughput: %9.2f token/s", s.prefill, input/s.prefill)
	}
	for i, t := range s.decode {
		if i < alwaysLogged || logEvery > 0 && i%logEvery == 0 {
			line("Decode %d. Batch size: %d, latency: %6.5f s, throughput: %9.2f token/s", i, b.size(), t, size/t)
		}
	}
	if len(s.decode) > 0 {
		m := stats.Median(s.decode)
		line("Decode.  median latency: %6.5f s, median throughput: %9.2f token/s", m, size/m)
	}
	if !b.synthetic {
		line("Total. latency: %6.3f s, throughput: %9.2f token/s", s.total(), (input+float64(b.size()*b.newTokens()))/s.total())
	}
}
