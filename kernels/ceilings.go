package kernels

import "cmp"

// A PeakMeasurer is a Device that can measure its own limits.
type PeakMeasurer interface {
	// Ceilings measures them now, for products in type t, in a fraction of a second.
	Ceilings(t DType) (Ceilings, error)
}

// Ceilings are the rates that bound all ops on a Device.
type Ceilings struct {
	Bytes float64 // read in a second, from beyond the caches
	FLOPs float64 // in a second, by the fastest instructions that multiply the type

	// Those are the best trials. These are the median ones, if the Device shares its hardware with other work.
	UsualBytes, UsualFLOPs float64
}

// Usual returns the rates that can be expected at any moment.
func (c Ceilings) Usual() Ceilings {
	return Ceilings{Bytes: cmp.Or(c.UsualBytes, c.Bytes), FLOPs: cmp.Or(c.UsualFLOPs, c.FLOPs)}
}

// Floor returns the least seconds that work of that cost can take, and
// whether it is memory rather than arithmetic that sets them.
func (c Ceilings) Floor(cost Cost) (seconds float64, memoryBound bool) {
	reading, multiplying := float64(cost.Bytes)/c.Bytes, float64(cost.FLOPs-cost.Saved)/c.FLOPs
	return max(reading, multiplying), reading >= multiplying
}
