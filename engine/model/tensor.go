package model

import (
	"regexp"
	"strconv"

	"tacho/kernels"
)

// A Tensor is one that a model needs of its checkpoint, or the part of one that a rank holds.
type Tensor struct {
	Name        string
	Rows, Cols  int  // Cols is zero for a vector
	Transposed  bool // the file has it as [Cols, Rows]
	Table       bool // its rows are only looked up, never multiplied
	Unquantized bool // checkpoints leave it so, as they do a router, and so does tacho
	Widened     bool // it runs unquantised, however it is stored
	Flipped     bool // the weight has this part's transpose
	Float32     bool // it stays in that type
	PlusOne     bool // it is a vector of one plus what the file has, in float32 so that the sum keeps its bits
	Buffer      bool // it is not among the parameters
	Width       int  // of a vector that the file has in more dimensions: the last of those
	IDs         int  // if set, each Width of its elements are distinct whole numbers below this
	Row, Col    int  // where a part starts
}

// Len returns the number of elements.
func (t Tensor) Len() int { return t.Rows * max(t.Cols, 1) }

// Projection reports whether t is a matrix that quantised checkpoints usually cover: no embedding, router or head.
func (t Tensor) Projection() bool { return t.Cols > 0 && !t.Unquantized && inLayer.MatchString(t.Name) }

// Shape returns that of the tensor in its file, where one with a Width may also have dimensions of one.
func (t Tensor) Shape() []int {
	switch {
	case t.Width > 0:
		return []int{t.Rows / t.Width, t.Width}
	case t.Cols == 0:
		return []int{t.Rows}
	case t.Transposed:
		return []int{t.Cols, t.Rows}
	}
	return []int{t.Rows, t.Cols}
}

var inLayer = regexp.MustCompile(`^(?:\w+\.)?(?:layers|h)\.(\d+)\.`)

// LayerOf returns the layer that a tensor's name puts it in, if any.
func LayerOf(name string) (layer int, ok bool) {
	m := inLayer.FindStringSubmatch(name)
	if m != nil {
		layer, _ = strconv.Atoi(m[1]) // one that overflows is past every model's
	}
	return layer, m != nil
}

// A Quantization says how a checkpoint stores its matrices. The zero value is that of one that is not quantised.
type Quantization struct {
	Method  string        // fp8, compressed-tensors or modelopt
	Type    kernels.DType // zero if only the KV cache is quantised
	Experts kernels.DType // that of the routed experts, if it is another
	// Whether the checkpoint also asks for quantised activations, and has scales for its KV cache. Neither is used.
	Activations, KV bool
	// Stored returns how a tensor is stored, if it is quantised. It is set if there is a Type.
	Stored func(Tensor) (kernels.Block, bool) `json:"-"`
}

// Covers returns the type in which t is stored, or zero if that is not quantised, and whether a matrix of that type holds it exactly.
func (q Quantization) Covers(t Tensor) (stored kernels.DType, fits bool) {
	if q.Type == 0 {
		return 0, false
	}
	b, ok := q.Stored(t)
	if !ok {
		return 0, false
	}
	return b.Type, b.Fits()
}

// Cuts reports whether n columns of t, from first on, can be held apart with the values that they have in the whole.
// If the checkpoint is not quantised, its projections get the type atLoad.
func (q Quantization) Cuts(t Tensor, first, n int, atLoad kernels.DType) bool {
	if q.Type == 0 {
		return kernels.Block{Rows: t.Rows, Cols: t.Cols}.Part(0, t.Rows, first, n).KeepsScales(atLoad)
	}
	b, ok := q.Stored(t)
	return !ok || !b.Fits() || b.Part(0, t.Rows, first, n).Fits()
}
