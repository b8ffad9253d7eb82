package bench

import (
	"fmt"
	"strings"
	"time"

	"tacho/engine"
	"tacho/kernels"
)

// work is a cost, and how many of its FLOPs are attention's.
type work struct {
	kernels.Cost
	attention int64
}

func workOf(op string, c kernels.Cost) work {
	if strings.HasPrefix(op, "attn_") {
		return work{c, c.FLOPs}
	}
	return work{Cost: c}
}

func (w work) plus(v work) work { return work{w.Plus(v.Cost), w.attention + v.attention} }

// ceilings are those for a model's weights, and the rate for attention, which multiplies the cache's type.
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

// gauge measures the ceilings of e's device, if it can. Noise only lowers them,
// so it returns the higher of those and any earlier ones. Fresh ones just stand.
func gauge(e *engine.Engine, earlier *ceilings) (*ceilings, error) {
	dev, ok := e.Backend().(kernels.Gauged)
	if !ok || earlier != nil && time.Since(earlier.measured) < 2*time.Second {
		return earlier, nil
	}
	weights, err := dev.Ceilings(e.Budget.MatrixType)
	cache := weights
	if err == nil && e.Budget.KVDType != e.Budget.MatrixType {
		cache, err = dev.Ceilings(e.Budget.KVDType)
	}
	if err != nil {
		return nil, fmt.Errorf("measure the ceilings: %w", err)
	}
	if earlier == nil {
		earlier = &ceilings{}
	}
	return &ceilings{
		kernels.Ceilings{Bytes: max(weights.Bytes, cache.Bytes, earlier.Bytes), FLOPs: max(weights.FLOPs, earlier.FLOPs)},
		max(cache.FLOPs, earlier.attention), time.Now(),
	}, nil
}
