//go:build cuda

package cuda

import (
	"fmt"
	"testing"

	"tacho/kernels"
	"tacho/kernels/optest"
)

func openGroup(t *testing.T, o Options, top Topology) kernels.Group {
	t.Helper()
	o.NoSelfCheck = true
	g, err := OpenGroup(t.Context(), o, top)
	must(t, err)
	t.Cleanup(func() { must(t, g.Close()) })
	return g
}

func checkCollectives(t *testing.T, g kernels.Group) {
	t.Helper()
	for _, dtype := range []kernels.DType{kernels.BF16, kernels.F16, kernels.F32} {
		for _, o := range []kernels.Options{{}, {Graph: true}, {Graph: true, Timed: true}} {
			if err := optest.CheckCollectives(g, dtype, o); err != nil {
				t.Fatalf("%v, %+v: %v", dtype, o, err)
			}
		}
	}
}

// On a machine with one GPU, this still takes NCCL through a communicator's life.
func TestCollectives(t *testing.T) {
	count, err := Count()
	must(t, err)
	for ranks := 1; ranks <= min(count, 4); ranks++ {
		t.Run(fmt.Sprint("ranks=", ranks), func(t *testing.T) { checkCollectives(t, openGroup(t, Options{}, Topology{Ranks: ranks})) })
	}
}
