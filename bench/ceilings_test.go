package bench

import (
	"testing"

	"tacho/kernels"
)

func TestAnUnsteadyMachineIsNamed(t *testing.T) {
	for usual, want := range map[[2]float64]string{
		{}:            "",
		{46e9, 190e9}: "",
		{31e9, 190e9}: "This machine is unsteady: its median trials reached 31.0 GB/s and 190.0 GFLOP/s.\n",
		{46e9, 150e9}: "This machine is unsteady: its median trials reached 46.0 GB/s and 150.0 GFLOP/s.\n",
	} {
		c := ceilings{Ceilings: kernels.Ceilings{Bytes: 50e9, FLOPs: 200e9, UsualBytes: usual[0], UsualFLOPs: usual[1]}}
		if got := c.caveat(); got != want {
			t.Errorf("usual rates of %v give %q, want %q", usual, got, want)
		}
	}
}

func TestEachTypeIsHeldToItsOwnRate(t *testing.T) {
	c := &ceilings{Ceilings: kernels.Ceilings{Bytes: 1e9, FLOPs: 4e9}, rates: byType[float64]{kernels.BF16: 4e9, kernels.F32: 2e9}}
	dots, floats := workOf(kernels.BF16, kernels.Cost{FLOPs: 4e9}), workOf(kernels.F32, kernels.Cost{FLOPs: 6e9, Saved: 2e9})
	for w, want := range map[work]float64{dots: 1, floats: 2, dots.plus(floats): 3, workOf(kernels.E4M3, kernels.Cost{FLOPs: 2e9}): 0.5} {
		if got, _ := c.floor(w); got != want {
			t.Errorf("the floor of %+v is %g s, want %g", w, got, want)
		}
	}
}
