package check

import (
	"fmt"
	"math"
	"slices"

	"tacho/bench/internal/stats"
	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/kernels"
)

// A Tolerance bounds the row errors of each stage.
type Tolerance struct {
	median  float64 // zero for no bound
	row     float64
	basis   string
	experts bool
}

// Narrowest returns the least precise type of some runs.
func Narrowest(runs ...engine.Budget) kernels.DType {
	var types []kernels.DType
	for _, b := range runs {
		types = append(types, b.DType, b.KVDType, b.MatrixType)
	}
	for _, t := range []kernels.DType{kernels.E5M2, kernels.E4M3, kernels.I8, kernels.BF16, kernels.F16} {
		if slices.Contains(types, t) {
			return t
		}
	}
	return kernels.F32
}

// NewTolerance returns the tolerance of a run whose narrowest type is t.
//
// In float32 the yardstick bounds every row. In narrower types it is the median row
// error that the type itself causes, and the bounds are multiples of it. basis
// says where it comes from. A zero yardstick stands for the type's default.
func NewTolerance(t kernels.DType, yardstick float64, basis string) Tolerance {
	if yardstick == 0 {
		yardstick = map[kernels.DType]float64{kernels.F32: 1e-3, kernels.BF16: 0.02, kernels.F16: 0.0025, kernels.I8: 0.08, kernels.E4M3: 0.1, kernels.E5M2: 0.2}[t]
		basis = fmt.Sprintf("the default for %v", t)
	}
	if t == kernels.F32 {
		return Tolerance{row: yardstick, basis: basis}
	}
	return Tolerance{median: 1.5 * yardstick, row: 5 * yardstick, basis: fmt.Sprintf("1.5 and 5 times a yardstick of %.3g: %s", yardstick, basis)}
}

// For returns the tolerance for a model. In 16 bits one with experts has no bound
// on single rows, since rounding flips an expert wherever a router nearly ties.
func (t Tolerance) For(c checkpoint.Config) Tolerance {
	t.experts = c.Experts != nil
	return t
}

func (t Tolerance) boundsRows() bool { return !t.experts || t.median == 0 }

func (t Tolerance) String() string {
	if t.median == 0 {
		return fmt.Sprintf("every row's error under %.3g (%s)", t.row, t.basis)
	}
	if !t.boundsRows() {
		return fmt.Sprintf("each stage's median row error within %.3g, and no fault behind a row past %.3g (%s)", t.median, t.row, t.basis)
	}
	return fmt.Sprintf("each stage's median row error within %.3g and every row's within %.3g (%s)", t.median, t.row, t.basis)
}

// forHidden is tighter in float32, whose noise is far below its bound: a fault
// may start small in one layer and pass the bound only in the next.
func (t Tolerance) forHidden() Tolerance {
	if t.median == 0 {
		t.row /= 10
	}
	return t
}

// exceeded says which bound the errors pass, or nothing if they pass none.
func (t Tolerance) exceeded(rowErrors []float64) string {
	if len(rowErrors) == 0 {
		return ""
	}
	switch median, worst := stats.Median(rowErrors), slices.Max(rowErrors); {
	case math.IsInf(worst, 0):
		return "a row holds a NaN or an infinity"
	case t.median > 0 && median > t.median:
		return fmt.Sprintf("the median row error is %.3g, past the limit of %.3g", median, t.median)
	case worst >= t.row && t.boundsRows():
		return fmt.Sprintf("a row's error is %.3g, past the limit of %.3g", worst, t.row)
	}
	return ""
}
