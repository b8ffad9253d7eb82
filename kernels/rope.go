package kernels

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"
)

// RopeAngles records the rotations of a step, which all its layers share:
// row r gets scale·cos, then scale·sin, of positions[r]·freqs.
//
// Each angle is rounded to float32, as in transformers. That moves it by up to
// 0.004 at position 100,000, so an exact angle would not match.
func (b *Builder) RopeAngles(angles, positions, freqs Tensor, scale float64) {
	b.Record(ropeAngles, []Tensor{angles, positions, freqs}, scale)
}

var ropeAngles = define("rope_angles(positions[rows] freqs[pairs]; scale) angles[rows,dim]", Def{
	check: func(d dims) error {
		if d["dim"] != 2*d["pairs"] {
			return fmt.Errorf("%d frequencies cannot rotate a head of size %d", d["pairs"], d["dim"])
		}
		return nil
	},
	reference: func(c call) {
		angles, positions, freqs, scale := c.out[0], c.in[0], c.in[1].row(), c.attr[0]
		c.each(angles.Shape[0], func(r int) {
			row := make([]float64, 2*len(freqs))
			for i, freq := range freqs {
				sin, cos := math.Sincos(float64(float32(positions.at(r)) * float32(freq)))
				row[i], row[len(freqs)+i] = scale*cos, scale*sin
			}
			angles.setRow(row, r)
		})
	},
})

// A Turn is how rope rotates a head. The zero value pairs element i with element i + dim/2.
type Turn struct {
	Interleaved bool // neighbours are pairs
	Inverse     bool
}

// Rope records y = x with each head rotated by its row's angles. y may be x, and both a part of wider heads.
func (b *Builder) Rope(y, x, angles Tensor, t Turn) {
	b.Record(rope, []Tensor{asHeads(y), asHeads(x), angles}, truth(t.Interleaved), truth(t.Inverse))
}

var rope = define("rope(x[rows,heads,dim] angles[rows,dim]) y[rows,heads,dim] + ; interleaved:flag inverse:flag", Def{
	check: func(d dims) error {
		if d["dim"]%2 != 0 {
			return fmt.Errorf("the head size must be even, but is %d", d["dim"])
		}
		return nil
	},
	reference: func(c call) {
		y, x, angles := c.out[0], c.in[0], c.in[1]
		half := y.Shape[2] / 2
		c.each(y.Shape[0], func(r int) {
			cos, sin := angles.row(r)[:half], angles.row(r)[half:]
			floats.Scale(1-2*c.attr[1], sin)
			for h := range y.Shape[1] {
				v := x.row(r, h)
				for i := range half {
					a, b := pairOf(i, half, c.attr[0] != 0)
					v[a], v[b] = v[a]*cos[i]-v[b]*sin[i], v[b]*cos[i]+v[a]*sin[i]
				}
				y.setRow(v, r, h)
			}
		})
	},
})
