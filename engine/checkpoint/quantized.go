package checkpoint

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"tacho/engine/checkpoint/safetensors"
	"tacho/engine/model"
	"tacho/kernels"
)

var (
	activationScale = regexp.MustCompile(`\.(input_scale|input_global_scale|activation_scale|output_scale|q_scale|prob_scale)$`)
	kvScale         = regexp.MustCompile(`\.(k_scale|v_scale|kv_scale|[kv]_proj\.output_scale)$`)
)

// unread are the tensors of a checkpoint that have not been claimed yet. Its
// errors complete a sentence about the checkpoint.
type unread map[string]safetensors.Tensor

// take claims the first of some tensors that is there, and checks its type.
func (u unread) take(types []string, names ...string) (string, safetensors.Tensor, error) {
	for _, name := range names {
		if t, ok := u[name]; ok {
			if delete(u, name); !slices.Contains(types, t.DType) {
				return name, t, fmt.Errorf("has the tensor %s as %s, but tacho reads it only as %s", name, t.DType, strings.Join(types, " or "))
			}
			return name, t, nil
		}
	}
	return "", safetensors.Tensor{}, fmt.Errorf("lacks the tensor %s, which its quantization calls for; fetch the model again", strings.Join(names, " or "))
}

func wrongShape(name string, have, want []int) error {
	return fmt.Errorf("has the tensor %s in the shape %v, but its config.json calls for %v; use the config that belongs to these weights", name, have, want)
}

// block claims a tensor that is stored under name.
func (u unread) block(q scheme, name string, want model.Tensor) (kernels.Block, error) {
	t := u[name]
	dtype, plain := storedTypes[t.DType]
	if want.Width > 0 && len(t.Shape) == 3 && t.Shape[1] == 1 { // as a convolution's
		t.Shape = []int{t.Shape[0], t.Shape[2]}
	}
	switch {
	case want.IDs > 0:
		return u.ids(name, want)
	case !plain && q.Type != 0 && want.Cols > 0 && !want.Transposed:
		return u.quantized(q, name, want)
	case !plain && q.Type == 0:
		return kernels.Block{}, fmt.Errorf("has the tensor %s as %s, but neither its config.json nor an hf_quant_config.json says how it is quantized; "+
			"fetch the whole model again", name, t.DType)
	case !plain:
		return kernels.Block{}, fmt.Errorf("has the tensor %s as %s, a format that tacho lacks for it; use the unquantized model", name, t.DType)
	case !slices.Equal(t.Shape, want.Shape()):
		return kernels.Block{}, wrongShape(name, t.Shape, want.Shape())
	}
	delete(u, name)
	return kernels.Block{Rows: want.Rows, Cols: want.Cols, Data: t.Data, Type: dtype, Transposed: want.Transposed}, nil
}

var floatTypes = []string{"F32", "BF16", "F16"}

// quantized claims the elements of a quantised matrix, which are stored under name, and its scales.
func (u unread) quantized(q scheme, name string, want model.Tensor) (b kernels.Block, err error) {
	b = kernels.Block{Rows: want.Rows, Cols: want.Cols}
	var tiles []tile
	codeTypes, shape, scaleTypes := []string{"U8"}, []int{want.Rows, (want.Cols + 1) / 2}, []string{"F8_E4M3"}
	switch b.Type, tiles = q.typeOf(want); b.Type {
	case kernels.FP8:
		codeTypes, shape, scaleTypes = []string{"F8_E4M3"}, want.Shape(), append([]string{"F8_E8M0"}, floatTypes...)
	case kernels.MXFP4:
		codeTypes, scaleTypes = []string{"U8", "I8"}, []string{"U8", "F8_E8M0"}
	}
	_, codes, err := u.take(codeTypes, name)
	if err != nil {
		return b, err
	}
	if !slices.Equal(codes.Shape, shape) {
		return b, wrongShape(name, codes.Shape, shape)
	}
	weight := strings.TrimSuffix(name, "_packed")
	// Despite its name, weight_scale_inv is multiplied too.
	name, scales, err := u.take(scaleTypes, weight+"_scale", weight+"_scale_inv", strings.TrimSuffix(weight, "weight")+"scale")
	if err != nil {
		return b, err
	}
	t, grid, ok := tileOf(tiles, scales.Shape, want)
	if !ok {
		return b, wrongShape(name, scales.Shape, grid)
	}
	b.Data, b.Scales = codes.Data, &kernels.Scales{Data: scales.Data, Type: storedTypes[scales.DType], Rows: t.rows, Cols: t.cols}
	if scales.DType == "F8_E8M0" {
		b.Scales.Type = kernels.E8M0
	}
	if b.Type == kernels.NVFP4 {
		b.Scales.Global, err = u.globalScale(weight)
	}
	return b, err
}

// tileOf returns the tile that gives a matrix scales of some shape, or else the shape that the last gives it.
func tileOf(tiles []tile, shape []int, m model.Tensor) (t tile, grid []int, ok bool) {
	if len(shape) == 4 && shape[1] == 1 && shape[3] == 1 { // as ModelOpt saves blocks
		shape = []int{shape[0], shape[2]}
	}
	shape = slices.Concat(shape, []int{1, 1})[:max(len(shape), 2)]
	for _, t = range tiles {
		t = tile{cmp.Or(t.rows, m.Rows), cmp.Or(t.cols, m.Cols)}
		if grid = []int{(m.Rows + t.rows - 1) / t.rows, (m.Cols + t.cols - 1) / t.cols}; slices.Equal(shape, grid) {
			return t, grid, true
		}
	}
	return t, grid, false
}

// globalScale claims the scale of a whole NVFP4 matrix. ModelOpt's is a factor, and compressed-tensors' a divisor.
func (u unread) globalScale(weight string) (float32, error) {
	name, t, err := u.take(floatTypes, weight+"_scale_2", weight+"_global_scale")
	if err != nil {
		return 0, err
	}
	if len(t.Data) != storedTypes[t.DType].Size() {
		return 0, wrongShape(name, t.Shape, []int{1})
	}
	var scale [1]float32
	if kernels.Decode(scale[:], storedTypes[t.DType], t.Data); strings.HasSuffix(name, "_global_scale") {
		return 1 / scale[0], nil
	}
	return scale[0], nil
}

// dropScales claims the scales of activations and of the KV cache, and notes in q that there were some.
func (u unread) dropScales(q *scheme) {
	for name := range u {
		switch {
		case kvScale.MatchString(name):
			q.KV = true
		case activationScale.MatchString(name):
			q.Activations = true
		default:
			continue
		}
		delete(u, name)
	}
}
