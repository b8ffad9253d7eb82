package kernels_test

import (
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"tacho/kernels"
)

// loaded returns the weights that ops find in b once it has type t.
func loaded(b kernels.Block, t kernels.DType) []float32 {
	w, memory := kernels.NewTensor(0, t, b.Rows, b.Cols), make([]byte, kernels.MatrixBytes(t, b.Rows, b.Cols))
	kernels.WeightSource{b}.Store(memory, w, 0, 0, b.Rows)
	return weightsIn(memory, w)
}

func TestAPartHasTheWeightsOfTheWhole(t *testing.T) {
	const rows, cols = 23, 400
	rng, random := rand.New(rand.NewPCG(1, 2)), kernels.Block{Rows: rows, Cols: cols, Seed: 7, Std: 1}
	floats, codes := make([]byte, 4*rows*cols), make([]byte, rows*cols)
	kernels.Encode(floats, kernels.F32, loaded(random, kernels.F32))
	for i := range codes {
		codes[i] = byte(rng.IntN(127) + rng.IntN(2)<<7) // no NaN
	}
	stored := func(t kernels.DType, s kernels.Scales) kernels.Block {
		return kernels.Block{Rows: rows, Cols: cols, Data: codes, Type: t, Scales: &s}
	}
	for name, whole := range map[string]kernels.Block{
		"random":         random,
		"plain":          {Rows: rows, Cols: cols, Data: floats, Type: kernels.F32},
		"transposed":     {Rows: rows, Cols: cols, Data: floats, Type: kernels.F32, Transposed: true},
		"fp8 by tensor":  stored(kernels.FP8, kernels.Scales{Data: floats, Type: kernels.F32, Rows: rows, Cols: cols}),
		"fp8 by channel": stored(kernels.FP8, kernels.Scales{Data: floats, Type: kernels.F32, Rows: 1, Cols: cols}),
		"fp8 by block":   stored(kernels.FP8, kernels.Scales{Data: floats, Type: kernels.F32, Rows: 4, Cols: 128}),
		"mxfp4":          stored(kernels.MXFP4, kernels.Scales{Data: codes, Rows: 1, Cols: 32}),
		"nvfp4":          stored(kernels.NVFP4, kernels.Scales{Data: codes, Rows: 1, Cols: 16, Global: 0.3}),
	} {
		types := append([]kernels.DType{kernels.BF16, kernels.I8}, scaledTypes...)
		if whole.Scales != nil {
			types = []kernels.DType{kernels.F32, whole.Type}
		}
		for _, dtype := range types {
			want := loaded(whole, dtype)
			for _, cut := range [][2]int{{0, 400}, {0, 128}, {128, 272}, {192, 64}, {0, 200}, {264, 8}, {192, 128}, {8, 16}, {3, 5}} {
				part := whole.Part(3, 19, cut[0], cut[1])
				exact := part.KeepsScales(dtype)
				if whole.Scales != nil {
					exact = dtype != whole.Type || part.Fits()
				}
				got, same := loaded(part, dtype), true
				for r := range part.Rows {
					same = same && slices.Equal(got[r*cut[1]:][:cut[1]], want[(3+r)*cols+cut[0]:][:cut[1]])
				}
				if must := cut[0]%128 == 0 || cut[1] == 64 || cut[1] == 8; must && !exact || exact && !same {
					t.Errorf("%s as %v, %d columns from %d: said to be exact: %v, but is: %v", name, dtype, cut[1], cut[0], exact, same)
				}
			}
		}
	}
}

// Each half of a row has a page, and only those of the part can be read.
func TestAPartReadsNoOtherWeights(t *testing.T) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	page := os.Getpagesize()
	data, err := unix.Mmap(-1, 0, 8*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	for _, own := range []int{3, 5} {
		if err == nil {
			err = unix.Mprotect(data[own*page:][:page], unix.PROT_READ)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if fault := recover(); fault != nil || unix.Munmap(data) != nil {
			t.Error(fault)
		}
	}()
	half := page / 2 // in weights of 16 bits
	for _, dtype := range []kernels.DType{kernels.BF16, kernels.F32, kernels.FP8, kernels.MXFP4} {
		loaded(kernels.Block{Rows: 4, Cols: 2 * half, Data: data, Type: kernels.BF16}.Part(1, 2, half, half), dtype)
	}
	scales := &kernels.Scales{Data: make([]byte, 4), Type: kernels.F32, Rows: 4, Cols: 2 * page}
	loaded(kernels.Block{Rows: 4, Cols: 2 * page, Data: data, Type: kernels.FP8, Scales: scales}.Part(1, 2, page, page), kernels.FP8)
	transposed := kernels.Block{Rows: 2 * half, Cols: 4, Data: data, Type: kernels.BF16, Transposed: true}.Part(half, half, 1, 2)
	kernels.WeightSource{transposed}.Read(make([]float32, 2*half), 0)
}
