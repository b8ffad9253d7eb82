package checkpoint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tacho/kernels"
)

// A Quantization says how a checkpoint stores its matrices. The zero value is that of one that is not quantised.
type Quantization struct {
	Method string        // fp8, compressed-tensors or modelopt
	Type   kernels.DType // FP8 or NVFP4; zero if only the KV cache is quantised
	// Whether the checkpoint also asks for quantised activations, and has scales for its KV cache. Neither is used.
	Activations, KV bool

	tiles            []tile // that the scales may have; the first is assumed until the files are seen
	targets, ignored modules
	stored           map[string]kernels.Block // once they are, the quantised tensors
}

// A tile is the rows and columns that share a scale. Zero stands for all.
type tile struct{ rows, cols int }

var perTensorOrChannel = []tile{{0, 0}, {1, 0}}

// Covers reports whether t is stored quantised, and if so whether a matrix of the Type holds it exactly.
func (q Quantization) Covers(t Tensor) (quantized, fits bool) {
	b, ok := q.block(t)
	return ok, ok && b.Fits()
}

// Cuts reports whether n columns of t, from first on, can be held apart with the values that they have in the whole.
// If the checkpoint is not quantised, its projections get the type atLoad.
func (q Quantization) Cuts(t Tensor, first, n int, atLoad kernels.DType) bool {
	if q.Type == 0 {
		return kernels.Block{Rows: t.Rows, Cols: t.Cols}.Part(0, t.Rows, first, n).KeepsScales(atLoad)
	}
	b, ok := q.block(t)
	return !ok || !b.Fits() || b.Part(0, t.Rows, first, n).Fits()
}

// block returns how t is stored, if it is quantised.
func (q Quantization) block(t Tensor) (b kernels.Block, ok bool) {
	b, ok = q.stored[t.Name]
	if q.stored == nil && q.Type != 0 {
		module := strings.TrimSuffix(t.Name, ".weight")
		// Only compressed-tensors can be trusted to name a head that it leaves alone.
		ok = t.Projection() || module == "lm_head" && q.Method == "compressed-tensors"
		ok = ok && (q.targets == nil || q.targets.have(module)) && !q.ignored.have(module)
		b = kernels.Block{Rows: t.Rows, Cols: t.Cols, Type: q.Type, Scales: &kernels.Scales{Cols: cmp.Or(q.tiles[0].cols, t.Cols)}}
	}
	return b, ok
}

func lacks(s settings, format string, args ...any) {
	s.fail("the checkpoint is quantized with %s, a format that tacho lacks; use an FP8, NVFP4 or unquantized model", fmt.Sprintf(format, args...))
}

func readQuantization(s settings) (q Quantization) {
	if s.has("quantization") { // as hf_quant_config.json has it
		return readModelOpt(s.object("quantization"))
	}
	switch method := strings.ToLower(s.text("quant_method", "")); {
	case method == "fp8":
		return readFP8(s)
	case method == "compressed-tensors", method == "compressed_tensors":
		return readCompressedTensors(s)
	case strings.HasPrefix(method, "modelopt"), method == "" && s.has("quant_algo"):
		return readModelOpt(s)
	default:
		lacks(s, "%s", cmp.Or(method, "an unnamed method"))
		return q
	}
}

func readTile(s settings, key string) []tile {
	sizes := list[float64](s, key, "two sizes")
	if len(sizes) != 2 || slices.ContainsFunc(sizes, func(n float64) bool { return n < 1 || n > maxSize || n != float64(int(n)) }) {
		s.reject(key, "two sizes, such as [128, 128]")
		return perTensorOrChannel
	}
	return []tile{{int(sizes[0]), int(sizes[1])}}
}

func readFP8(s settings) Quantization {
	q := Quantization{Method: "fp8", Type: kernels.FP8, Activations: true, tiles: perTensorOrChannel}
	if format := s.text("fmt", "e4m3"); !strings.Contains(format, "e4m3") {
		lacks(s, "fp8 in %s", format)
	}
	if s.has("weight_block_size") {
		q.tiles = readTile(s, "weight_block_size")
	}
	q.ignored = readModules(s, "modules_to_not_convert", "ignored_layers")
	return q
}

func readModelOpt(s settings) Quantization {
	q := Quantization{Method: "modelopt", KV: s.has("kv_cache_quant_algo") || s.has("kv_cache_scheme"), ignored: readModules(s, "exclude_modules", "ignore")}
	switch algorithm := strings.ToUpper(s.text("quant_algo", "")); algorithm {
	case "":
		if !q.KV {
			lacks(s, "an unnamed method (modelopt)")
		}
	case "FP8", "FP8_PER_CHANNEL_PER_TOKEN":
		q.Type, q.tiles, q.Activations = kernels.FP8, perTensorOrChannel, true
	case "FP8_PB_WO":
		n := s.size("group_size", 128)
		q.Type, q.tiles = kernels.FP8, []tile{{n, n}}
	case "NVFP4", "W4A16_NVFP4":
		q.Type, q.tiles, q.Activations = kernels.NVFP4, nvfp4Tiles(s), algorithm == "NVFP4"
	default:
		lacks(s, "%s (modelopt)", algorithm)
	}
	return q
}

func nvfp4Tiles(s settings) []tile {
	block := kernels.NVFP4.ScaleBlock()
	if n := s.size("group_size", block); n != block {
		lacks(s, "4-bit floats in groups of %d", n)
	}
	return []tile{{1, block}}
}

func readCompressedTensors(s settings) Quantization {
	q := Quantization{Method: "compressed-tensors", KV: s.has("kv_cache_scheme"), ignored: readModules(s, "ignore")}
	if format := s.object("sparsity_config").text("format", "dense"); format != "dense" {
		lacks(s, "%s (compressed-tensors)", format)
	}
	if !isEmpty(s.values["transform_config"]) {
		lacks(s, "the rotations of a transform_config (compressed-tensors)")
	}
	groups := s.object("config_groups")
	for _, name := range slices.Sorted(maps.Keys(groups.values)) {
		group := groups.object(name)
		q.Activations = q.Activations || group.has("input_activations")
		if !group.has("weights") {
			continue
		}
		t, tiles := readScheme(group.object("weights"))
		if q.Type != 0 && t != q.Type {
			lacks(s, "both %v and %v (compressed-tensors)", q.Type, t)
		}
		q.Type, q.tiles, q.targets = t, append(q.tiles, tiles...), append(q.targets, readModules(group, "targets")...)
	}
	if q.Type == 0 && !q.KV {
		lacks(s, "compressed-tensors with no scheme for its weights")
	}
	return q
}

// readScheme reads how compressed-tensors quantises a group's weights.
func readScheme(s settings) (kernels.DType, []tile) {
	kind, bits, strategy := s.text("type", "int"), s.size("num_bits", 8), s.text("strategy", "tensor")
	switch {
	case !s.flag("symmetric", true):
		kind = "asymmetric " + kind
	case kind != "float":
	case bits == 4 && strategy == "tensor_group":
		return kernels.NVFP4, nvfp4Tiles(s)
	case bits == 8 && (strategy == "tensor" || strategy == "channel"):
		return kernels.FP8, perTensorOrChannel
	case bits == 8 && strategy == "block":
		return kernels.FP8, readTile(s, "block_structure")
	}
	lacks(s, "%s%d by %s (compressed-tensors)", kind, bits, strategy)
	return 0, nil
}
