package bench

import (
	"cmp"
	"fmt"
	"time"

	"tacho/engine"
	"tacho/kernels"
)

// work is a cost, and how many of its FLOPs are attention's.
type work struct {
	kernels.Cost
	attention int64
}

func workOf(op *kernels.Def, c kernels.Cost) work {
	if op.Has(kernels.RoleQueries) {
		return work{c, c.FLOPs}
	}
	return work{Cost: c}
}

func (w work) plus(v work) work { return work{w.Plus(v.Cost), w.attention + v.attention} }

// ceilings are those for a model's linear ops, and the rate for attention, which may multiply another type.
type ceilings struct {
	kernels.Ceilings
	attention float64
	measured  time.Time
}

func (c *ceilings) floor(w work) (seconds float64, memoryBound bool) {
	w.FLOPs += int64(float64(w.attention) * (c.FLOPs/c.attention - 1))
	return c.Floor(w.Cost)
}

func (c *ceilings) String() string {
	text := fmt.Sprintf("%.1f GB/s read and %.1f GFLOP/s math", c.Bytes/1e9, c.FLOPs/1e9)
	if c.attention != c.FLOPs {
		text += fmt.Sprintf(" (%.1f in attention)", c.attention/1e9)
	}
	return text
}

// caveat returns a line that says so if the device seldom reaches its ceilings.
func (c *ceilings) caveat() string {
	const steady = 0.85
	usual := c.Usual()
	if usual.Bytes > steady*c.Bytes && usual.FLOPs > steady*c.FLOPs {
		return ""
	}
	return fmt.Sprintf("This machine is unsteady: its median trials reached %.1f GB/s and %.1f GFLOP/s.\n", usual.Bytes/1e9, usual.FLOPs/1e9)
}

// stale reports whether c is to be measured again after a case: if it is old, or the case came near it.
func (c *ceilings) stale(r row) bool {
	if c == nil {
		return false
	}
	r.bound(c)
	return time.Since(c.measured) > 2*time.Second || r.PrefillFloor > 0.9*r.PrefillLatency || r.DecodeFloor > 0.9*r.MedianDecodeLatency
}

// gauge measures the ceilings of e's device, if it can. Noise only lowers them,
// so it returns the higher of those and any earlier ones.
func gauge(e *engine.Engine, earlier *ceilings) (*ceilings, error) {
	dev, ok := e.Runner.Device().(kernels.PeakMeasurer)
	if !ok {
		return nil, nil
	}
	c, byType := *cmp.Or(earlier, &ceilings{}), map[kernels.DType]kernels.Ceilings{}
	for _, rows := range []int{1, min(64, e.Budget.PrefillRows, e.Budget.Context)} { // decode, and a prefill long enough for the quickest products
		batch := []kernels.Extent{{New: rows}}
		ops, err := e.Runner.Record(batch)
		if err == nil {
			ops, err = e.Runner.Select(ops...)
		}
		if err != nil && rows == 1 { // a forced variant may fit no more
			return nil, err
		}
		for _, op := range ops {
			w, t, rate := workOf(op.Def, op.Cost(batch)), op.Multiplies(), &c.FLOPs
			if w.FLOPs == 0 {
				continue
			} else if w.attention > 0 {
				rate = &c.attention
			}
			if _, ok := byType[t]; !ok {
				if byType[t], err = dev.Ceilings(t); err != nil {
					return nil, fmt.Errorf("measure the ceilings: %w", err)
				}
			}
			c.Bytes, *rate = max(c.Bytes, byType[t].Bytes), max(*rate, byType[t].FLOPs)
			if rate == &c.FLOPs {
				c.UsualBytes, c.UsualFLOPs = byType[t].UsualBytes, byType[t].UsualFLOPs
			}
		}
	}
	c.measured = time.Now()
	return &c, nil
}
