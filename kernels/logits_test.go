package kernels

import (
	"math"
	"slices"
	"testing"
)

func TestPenalized(t *testing.T) {
	for _, c := range []struct{ logit, factor, shift, want float64 }{
		{3, 2, 0.25, 1.75},
		{-3, 2, 0.25, -5.75},
		{0, 2, -1, -1},
		{-3e38, 2, 0, -math.MaxFloat32},
		{3e38, 0.5, 0, math.MaxFloat32},
		{math.Inf(-1), 2, 1, math.Inf(-1)},
	} {
		if got := penalized(c.logit, c.factor, c.shift); got != c.want {
			t.Errorf("%+v: got %g", c, got)
		}
	}
}

func TestDistribution(t *testing.T) {
	logProb, ranked := distribution([]float64{900, 900 + math.Log(2), -1e30, 900})
	if !slices.Equal(ranked, []int{1, 0, 3, 2}) {
		t.Errorf("the order is %v", ranked)
	}
	for token, want := range []float64{0.25, 0.5, 0, 0.25} {
		if got := math.Exp(logProb(token)); !(math.Abs(got-want) < 1e-12) {
			t.Errorf("token %d has the probability %g, want %g", token, got, want)
		}
	}
}
