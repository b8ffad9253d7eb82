package kernels

import (
	"math"
	"slices"
	"testing"
)

func TestQuantize(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	for _, c := range []struct {
		values, want []float32
		scale        float32
	}{
		{[]float32{-254, 1, 3, 5, 100.9}, []float32{-127, 0, 2, 2, 50}, 2}, // ties go to the even integer
		{[]float32{0, 0}, []float32{0, 0}, 0},
		{[]float32{1e-40, 0}, []float32{0, 0}, 1e-40 / 127},
		{[]float32{1, nan, 2}, []float32{0, 0, 0}, nan},
		{[]float32{1, -inf}, []float32{0, 0}, nan},
	} {
		got := slices.Clone(c.values)
		if scale := quantize(got); !slices.Equal(got, c.want) || slices.Compare([]float32{scale}, []float32{c.scale}) != 0 {
			t.Errorf("%v gives %v times %v, want %v times %v", c.values, got, scale, c.want, c.scale)
		}
	}
}
