package bench

import (
	"cmp"
	"fmt"
	"time"

	"tacho/engine"
	"tacho/kernels"
)

// byType has a figure for each type that an op may multiply in.
type byType[T any] [kernels.E4M3 + 1]T

// work is a cost, and the types of the FLOPs that its variants do not save.
type work struct {
	kernels.Cost
	products byType[int64]
}

// multiplies is [kernels.Op.Multiplies], or zero for an op that counts no FLOPs.
func multiplies(op kernels.Op, c kernels.Cost) kernels.DType {
	if c.FLOPs == 0 {
		return 0
	}
	return op.Multiplies()
}

func workOf(t kernels.DType, c kernels.Cost) work {
	w := work{Cost: c}
	w.products[t] = c.FLOPs - c.Saved
	return w
}

func (w work) plus(v work) work {
	w.Cost = w.Plus(v.Cost)
	for t, flops := range v.products {
		w.products[t] += flops
	}
	return w
}

// ceilings are those for a model's quickest linear ops. Attention and other ops may multiply other types.
type ceilings struct {
	kernels.Ceilings
	attention float64
	rates     byType[float64] // zero for a type that was not measured
	measured  time.Time
}

func (c *ceilings) rate(t kernels.DType) float64 { return cmp.Or(c.rates[t], c.FLOPs) }

func (c *ceilings) floor(w work) (seconds float64, memoryBound bool) {
	for t, flops := range w.products {
		w.FLOPs += int64(float64(flops) * (c.FLOPs/c.rate(kernels.DType(t)) - 1))
	}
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
	c, now := *cmp.Or(earlier, &ceilings{}), byType[kernels.Ceilings]{}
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
			t := multiplies(op, op.Cost(batch))
			if t == 0 {
				continue
			}
			if now[t] == (kernels.Ceilings{}) {
				if now[t], err = dev.Ceilings(t); err != nil {
					return nil, fmt.Errorf("measure the ceilings: %w", err)
				}
			}
			c.Bytes, c.rates[t] = max(c.Bytes, now[t].Bytes), max(c.rates[t], now[t].FLOPs)
			if op.Def.Has(kernels.RoleQueries) {
				c.attention = max(c.attention, c.rates[t])
			} else if c.rates[t] >= c.FLOPs {
				c.FLOPs, c.UsualBytes, c.UsualFLOPs = c.rates[t], now[t].UsualBytes, now[t].UsualFLOPs
			}
		}
	}
	c.measured = time.Now()
	return &c, nil
}
