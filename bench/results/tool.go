package results

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// A Tool is the command that wrote a row, or the tool of SGLang's that it replaces.
type Tool int

// The tools, and their number.
const (
	Bench Tool = iota
	BenchServer
	BenchServing
	Tools
)

func (t Tool) String() string { return [...]string{"bench", "bench-server", "bench-serving"}[t] }

// toolOf tells a row by its keys, since SGLang's have no format.
func toolOf(o object) (t Tool, known bool) {
	switch {
	case o["prefill_latency"] != nil || o["median_decode_latency"] != nil:
		return Bench, true
	case o["last_ttft"] != nil || o["latency"] != nil && o["batch_size"] != nil:
		return BenchServer, true
	case o["request_rate"] != nil || o["request_throughput"] != nil || strings.HasPrefix(scalar(o["format"]), disaggFormat):
		return BenchServing, true
	}
	return 0, false
}

// checkFormat refuses a later version of a tool's format.
func checkFormat(format string) error {
	prefixes := []string{disaggFormat}
	for t := range Tools {
		prefixes = append(prefixes, fmt.Sprintf("tacho-%v/", t))
	}
	for _, prefix := range prefixes {
		if version, ok := strings.CutPrefix(format, prefix); ok && version != "1" {
			return fmt.Errorf("its format %s needs a newer tacho, as this one reads %s1", format, prefix)
		}
	}
	return nil
}

// A Shape names a case. One of [BenchServing] has no Batch, and lengths only if its dataset is random.
type Shape struct {
	Batch, Input, Output int

	Dataset string
	Rate    float64 // requests a second: infinite if all come at once, and zero if a trace times them
	Cap     int     // on concurrent requests; zero for none
}

func (s Shape) String() string {
	if s.Batch == 0 {
		return s.Workload() + ", " + s.Load()
	}
	return fmt.Sprintf("batch %d, input %d, output %d", s.Batch, s.Input, s.Output)
}

// Workload says which requests a case of [BenchServing] sent.
func (s Shape) Workload() string {
	if s.Input == 0 {
		return s.Dataset
	}
	return fmt.Sprintf("%s %d/%d", s.Dataset, s.Input, s.Output)
}

// Load says how a case of [BenchServing] sent its requests.
func (s Shape) Load() string {
	rate := "rate " + strings.Replace(strconv.FormatFloat(s.Rate, 'f', -1, 64), "+Inf", "inf", 1)
	if s.Rate == 0 {
		rate = "trace"
	}
	switch {
	case s.Cap == 0:
		return rate
	case math.IsInf(s.Rate, 1):
		return fmt.Sprint("cap ", s.Cap)
	}
	return fmt.Sprint(rate, ", cap ", s.Cap)
}

// compare puts the smaller batch, or the lighter load, first.
func (s Shape) compare(t Shape) int {
	return cmp.Or(strings.Compare(s.Dataset, t.Dataset), cmp.Compare(s.Batch, t.Batch), cmp.Compare(s.Input, t.Input), cmp.Compare(s.Output, t.Output),
		cmp.Compare(cmp.Or(s.Cap, math.MaxInt), cmp.Or(t.Cap, math.MaxInt)), cmp.Compare(s.Rate, t.Rate))
}

// A Stage is a figure of a case that runs are compared by.
type Stage int

// The time of Decode is that of one step, Pipelined that of one with no host before it, and Total is the prefill
// and every step. Through a server, the prefill ends at the last prompt's first token. A case of [BenchServing]
// has the other Stages instead: Throughput, whose time is the run's for each output token, and two for each [Metric].
const (
	Prefill Stage = iota
	Decode
	Total
	Pipelined
	Throughput
	Stages = Throughput + 1 + 2*Stage(Metrics)
)

func (s Stage) String() string {
	if i := s - TTFT.Median(); i >= 0 {
		return fmt.Sprint([]string{"median ", "p99 "}[i%2], Metric(i/2))
	}
	return [...]string{"prefill", "decode", "total", "pipelined decode", "output token/s"}[s]
}

// A Metric is a latency of single requests.
type Metric int

// The time to the first token, the mean time of each later one, the gap between two, the whole time, and their number.
const (
	TTFT Metric = iota
	TPOT
	ITL
	E2E
	Metrics
)

func (m Metric) String() string { return [...]string{"TTFT", "TPOT", "ITL", "E2E"}[m] }

// Median returns the Stage of the metric's median.
func (m Metric) Median() Stage { return Throughput + 1 + 2*Stage(m) }

// Tail returns the Stage of the metric's 99th percentile.
func (m Metric) Tail() Stage { return m.Median() + 1 }
