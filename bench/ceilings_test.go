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
