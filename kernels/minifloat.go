package kernels

import (
	"math"
	"sync"
)

// A minifloat is a format of a sign, some bits of exponent and some of
// mantissa, with subnormals, as the Open Compute Project's specifications of
// 8-bit and of microscaling formats define them.
type minifloat struct {
	sign, mantissa uint32 // the position of the one, and the bits of the other
	least          uint32 // the exponent of the least normal value, biased as a float32's
	largest        float32
	infinity       byte // what stands for one
}

var (
	e4m3 = minifloat{sign: 7, mantissa: 3, least: 127 - 6, largest: 448, infinity: minifloatNaN}
	e5m2 = minifloat{sign: 7, mantissa: 2, least: 127 - 14, largest: 57344, infinity: 0x7c}
	e2m1 = minifloat{sign: 3, mantissa: 1, least: 127, largest: 6}

	e4m3Values, e5m2Values, e2m1Values = e4m3.values(), e5m2.values(), e2m1.values()
)

const (
	minifloatNaN = 0x7f
	signBit      = 1 << 31
	infinityBits = 0xff << 23
)

// values returns the value of each code.
func (f minifloat) values() *[256]float32 {
	var all [256]float32
	for code := range uint32(1) << f.sign {
		exponent := max(code>>f.mantissa, 1) - 1
		v := math.Ldexp(float64(code-exponent<<f.mantissa), int(exponent+f.least-f.mantissa)-127)
		if v > float64(f.largest) {
			if v = math.NaN(); code == uint32(f.infinity) && code != minifloatNaN {
				v = math.Inf(1)
			}
		}
		all[code], all[code|1<<f.sign] = float32(v), float32(-v)
	}
	return &all
}

// nearest returns the code of the finite value nearest to v, ties to even.
func (f minifloat) nearest(v float32) byte {
	bits := math.Float32bits(v)
	magnitude := min(bits&^signBit, math.Float32bits(f.largest))
	exponent := max(magnitude>>23, f.least)
	// The last place of this power of two is the format's at v, so adding it rounds.
	big := (exponent + 23 - f.mantissa) << 23
	steps := math.Float32bits(math.Float32frombits(magnitude)+math.Float32frombits(big)) - big
	return byte(steps + (exponent-f.least)<<f.mantissa | bits>>31<<f.sign)
}

// A codeTable is [minifloat.nearest] for the upper half of each float32, and several times as fast.
type codeTable [1 << 16]byte

var e4m3Table, e2m1Table = sync.OnceValue(e4m3.table), sync.OnceValue(e2m1.table)

func (f minifloat) table() *codeTable {
	var t codeTable
	for i := range t {
		t[i] = f.nearest(math.Float32frombits(uint32(i) << 16))
	}
	return &t
}

func (t *codeTable) nearest(v float32) byte {
	bits := math.Float32bits(v)
	return t[(bits|(bits&0xffff+0xffff))>>16] // any bit below sets the last, so that no tie appears
}

// encode is nearest, except that what is not finite stays so.
func (f minifloat) encode(v float32) byte {
	switch bits := math.Float32bits(v); {
	case bits&^signBit > infinityBits:
		return minifloatNaN
	case bits&^signBit == infinityBits:
		return f.infinity | byte(bits>>31<<f.sign)
	}
	return f.nearest(v)
}

// e8m0 returns the power of two that a scale of MXFP4 stands for.
func e8m0(code byte) float32 {
	switch code {
	case 0:
		return 0x1p-127
	case 0xff:
		return float32(math.NaN())
	}
	return math.Float32frombits(uint32(code) << 23)
}
