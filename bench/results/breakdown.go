package results

import (
	"cmp"
	"math"
	"strings"
)

// A Breakdown is a traced pass, whose ops and gaps add up to Traced. That of pooled rows is the mean of theirs.
type Breakdown struct {
	Latency float64 `json:"latency"`
	Traced  float64 `json:"traced_latency"`
	Gaps    float64 `json:"gaps"`
	Ops     []Op    `json:"ops"`

	rows []*Breakdown // of which it is the mean
}

// An Op holds the totals of all calls of one variant on one shape.
type Op struct {
	Name    string  `json:"op"`
	Variant string  `json:"variant"`
	Shape   string  `json:"shape"`
	Calls   int     `json:"calls"`
	Time    float64 `json:"time"`
	Bytes   float64 `json:"bytes"`
	FLOPs   float64 `json:"flops"`
	Saved   float64 `json:"flops_saved"`
	Ceiling float64 `json:"flop_per_s"` // if absent, the row's

	Collective bool `json:"collective"` // no ceiling of the device bounds it

	Floor   float64   `json:"-"` // the least time that its row's ceilings allow, or zero without them
	samples []float64 // its time in each pooled row
}

// OfRoof returns the op's floor over its time, or zero if either is not known.
func (op Op) OfRoof() float64 {
	if op.Time == 0 {
		return 0
	}
	return op.Floor / op.Time
}

// Rows returns how many rows the breakdown is the mean of.
func (b *Breakdown) Rows() int { return len(b.rows) }

// valid allows gaps below zero, which kernels that overlap leave.
func (b *Breakdown) valid() bool {
	validOp := func(op Op) bool {
		return isAmount(op.Time) && isAmount(op.Bytes) && isAmount(op.FLOPs) && isAmount(op.Ceiling)
	}
	return b == nil || isTime(b.Traced) && isAmount(b.Latency) && isAmount(math.Abs(b.Gaps)) && all(validOp)(b.Ops)
}

// ceilings are those of a row. Attention has a rate of its own if it multiplies another type.
type ceilings struct {
	Rates
	Attention float64 `json:"attention_flop_per_s"`
}

func (c ceilings) valid() bool {
	return isAmount(c.GBPerS) && isAmount(c.FLOPPerS) && isAmount(c.Attention)
}

// hasQueries reports whether the ceiling of attention is the op's.
func hasQueries(op string) bool { return strings.HasPrefix(op, "attn_") || op == "index_scores" }

func (c ceilings) floor(op Op) (seconds float64) {
	if op.Collective {
		return 0
	}
	if c.Attention > 0 && hasQueries(op.Name) {
		c.FLOPPerS = c.Attention
	}
	c.FLOPPerS = cmp.Or(op.Ceiling, c.FLOPPerS)
	if c.GBPerS > 0 {
		seconds = op.Bytes / 1e9 / c.GBPerS
	}
	if c.FLOPPerS > 0 {
		seconds = max(seconds, (op.FLOPs-op.Saved)/c.FLOPPerS)
	}
	return seconds
}

// pooledBreakdown takes the mean over the rows that have one, since means add up as medians do not.
func pooledBreakdown(rows []*row, s Stage) *Breakdown {
	b := &Breakdown{}
	for _, r := range rows {
		if own := r.Timings[s].Breakdown; own != nil {
			b.rows = append(b.rows, own)
		}
	}
	if b.rows == nil {
		return nil
	}
	n, index := float64(len(b.rows)), map[[3]string]int{}
	for i, own := range b.rows {
		b.Latency, b.Traced, b.Gaps = b.Latency+own.Latency/n, b.Traced+own.Traced/n, b.Gaps+own.Gaps/n
		for _, op := range own.Ops {
			key := [3]string{op.Name, op.Variant, op.Shape}
			if _, ok := index[key]; !ok {
				index[key] = len(b.Ops)
				b.Ops = append(b.Ops, Op{Name: op.Name, Variant: op.Variant, Shape: op.Shape, Collective: op.Collective, samples: make([]float64, len(b.rows))})
			}
			mean := &b.Ops[index[key]]
			mean.Time, mean.Floor = mean.Time+op.Time/n, mean.Floor+op.Floor/n
			mean.Bytes, mean.FLOPs, mean.Saved = mean.Bytes+op.Bytes/n, mean.FLOPs+op.FLOPs/n, mean.Saved+op.Saved/n
			mean.Calls = op.Calls
			mean.samples[i] += op.Time
		}
	}
	return b
}
