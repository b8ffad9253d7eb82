package kernels

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

// A DType is the type of a tensor's elements. Native code shares the values.
type DType int64

// The element types. Only the reference device computes in F64.
const (
	F32 DType = iota + 1
	F16
	BF16
	I32
	F64
	// I8 is for weight matrices alone. Each row has a scale, and a product
	// quantises the inputs too, in blocks of [QuantBlock].
	I8
	// E4M3 and E5M2 are floats of one byte, for KV caches. [Encode] saturates
	// finite values. E4M3 has no infinity, and gives NaN for one.
	E4M3
	E5M2
	// FP8 is for weight matrices alone, as are the next two: E4M3 elements
	// with a float32 scale for each 128 inputs of a row.
	FP8
	// MXFP4 has e2m1 elements, with a power of two (e8m0) for each 32 inputs of a row.
	MXFP4
	// NVFP4 has e2m1 elements, with an E4M3 scale for each 16 inputs of a row
	// and a float32 scale for each row.
	NVFP4
	// E8M0 is a power of two in one byte, for scales.
	E8M0
)

var dtypes = [...]struct {
	name string
	size int
}{
	{"none", 0}, F32: {"float32", 4}, F16: {"float16", 2}, BF16: {"bfloat16", 2}, I32: {"int32", 4}, F64: {"float64", 8}, I8: {"int8", 1},
	E4M3: {"float8_e4m3fn", 1}, E5M2: {"float8_e5m2", 1}, FP8: {"fp8", 1}, MXFP4: {"mxfp4", 1}, NVFP4: {"nvfp4", 1},
	E8M0: {"float8_e8m0fnu", 1},
}

// String returns the name that PyTorch gives the type, if it has it.
func (t DType) String() string { return dtypes[t].name }

// Size returns the bytes in one element, rounded up. [MatrixBytes] gives those of a weight.
func (t DType) Size() int { return dtypes[t].size }

// Roundoff returns the largest relative error of one rounding to a float of up to 32 bits, and zero for other types.
func (t DType) Roundoff() float64 { return roundoffs[t] }

var roundoffs = [len(dtypes)]float64{F32: 0x1p-24, F16: 0x1p-11, BF16: 0x1p-8, E4M3: 0x1p-4, E5M2: 0x1p-3}

// Coarsest returns the one of some types with the largest [DType.Roundoff], or zero if none has one.
func Coarsest(types ...DType) (coarsest DType) {
	for _, t := range types {
		if t.Roundoff() > coarsest.Roundoff() {
			coarsest = t
		}
	}
	return coarsest
}

// Decode fills dst with the first elements of src, which holds type t.
func Decode[F float32 | float64](dst []F, t DType, src []byte) {
	le := binary.LittleEndian
	switch t {
	case F32:
		for i := range dst {
			dst[i] = F(math.Float32frombits(le.Uint32(src[4*i:])))
		}
	case F16:
		for i := range dst {
			dst[i] = F(float16.Frombits(le.Uint16(src[2*i:])).Float32())
		}
	case BF16:
		for ; len(dst) >= 4 && len(src) >= 8; dst, src = dst[4:], src[8:] { // most checkpoints come through here
			a, b := le.Uint32(src), le.Uint32(src[4:])
			dst[0], dst[1] = F(math.Float32frombits(a<<16)), F(math.Float32frombits(a&^0xffff))
			dst[2], dst[3] = F(math.Float32frombits(b<<16)), F(math.Float32frombits(b&^0xffff))
		}
		for i := range dst {
			dst[i] = F(math.Float32frombits(uint32(le.Uint16(src[2*i:])) << 16))
		}
	case I32:
		for i := range dst {
			dst[i] = F(int32(le.Uint32(src[4*i:])))
		}
	case F64:
		for i := range dst {
			dst[i] = F(math.Float64frombits(le.Uint64(src[8*i:])))
		}
	case I8:
		for i := range dst {
			dst[i] = F(int8(src[i]))
		}
	case E4M3:
		for i := range dst {
			dst[i] = F(e4m3Values[src[i]])
		}
	case E5M2:
		for i := range dst {
			dst[i] = F(e5m2Values[src[i]])
		}
	case E8M0:
		for i := range dst {
			dst[i] = F(e8m0(src[i]))
		}
	}
}

// Encode stores src at the start of dst as type t, rounding to nearest even.
func Encode[F float32 | float64](dst []byte, t DType, src []F) {
	le := binary.LittleEndian
	switch t {
	case F32:
		for i, v := range src {
			le.PutUint32(dst[4*i:], math.Float32bits(float32(v)))
		}
	case F16:
		for i, v := range src {
			le.PutUint16(dst[2*i:], float16.Fromfloat32(float32(v)).Bits())
		}
	case BF16:
		for i, v := range src {
			le.PutUint16(dst[2*i:], bfloat16(float32(v)))
		}
	case I32:
		for i, v := range src {
			le.PutUint32(dst[4*i:], uint32(int32(v)))
		}
	case F64:
		for i, v := range src {
			le.PutUint64(dst[8*i:], math.Float64bits(float64(v)))
		}
	case I8:
		for i, v := range src {
			dst[i] = byte(int8(v))
		}
	case E4M3:
		for i, v := range src {
			dst[i] = e4m3.encode(float32(v))
		}
	case E5M2:
		for i, v := range src {
			dst[i] = e5m2.encode(float32(v))
		}
	case E8M0:
		for i, v := range src {
			dst[i] = byte(min(math.Float32bits(float32(v))&^signBit+1<<22, infinityBits) >> 23)
		}
	}
}

func bfloat16(v float32) uint16 {
	if math.IsNaN(float64(v)) {
		return 0x7fc0 // rounding its payload could carry into the sign
	}
	bits := math.Float32bits(v)
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}
