package checkpoint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tacho/engine/internal/settings"
	"tacho/engine/model"
	"tacho/kernels"
)

// A scheme is a checkpoint's quantization, with what its files must then hold.
type scheme struct {
	model.Quantization
	tiles            []tile // that the scales may have; the first is assumed until the files are seen
	targets, ignored modules
	stored           map[string]kernels.Block // once they are, the quantised tensors
}

func (q scheme) summary() model.Quantization {
	if q.Type != 0 {
		q.Stored = q.block
	}
	return q.Quantization
}

// A tile is the rows and columns that share a scale. Zero stands for all.
type tile struct{ rows, cols int }

var perTensorOrChannel = []tile{{0, 0}, {1, 0}}

// block returns how t is stored, if it is quantised.
func (q scheme) block(t model.Tensor) (b kernels.Block, ok bool) {
	b, ok = q.stored[t.Name]
	if q.stored == nil && q.Type != 0 {
		module := strings.TrimSuffix(t.Name, ".weight")
		// Only compressed-tensors can be trusted to name a head that it leaves alone.
		ok = t.Projection() || module == "lm_head" && q.Method == "compressed-tensors"
		ok = ok && (q.targets == nil || q.targets.have(module)) && !q.ignored.have(module)
		stored, tiles := q.typeOf(t)
		b = kernels.Block{Rows: t.Rows, Cols: t.Cols, Type: stored, Scales: &kernels.Scales{Cols: cmp.Or(tiles[0].cols, t.Cols)}}
	}
	return b, ok
}

func isExpert(module string) bool { return strings.Contains(module, ".experts.") }

var mxfp4Tiles = []tile{{1, kernels.MXFP4.ScaleBlock()}}

// typeOf returns the type that t has if it is quantised, and the tiles that its scales may have.
func (q scheme) typeOf(t model.Tensor) (kernels.DType, []tile) {
	if q.Experts != 0 && isExpert(t.Name) {
		return q.Experts, mxfp4Tiles
	}
	return q.Type, q.tiles
}

func lacks(s settings.Object, format string, args ...any) {
	s.Fail("the checkpoint is quantized with %s, a format that tacho lacks; use an FP8, NVFP4 or unquantized model", fmt.Sprintf(format, args...))
}

// readQuantization takes all of a config.json.
func readQuantization(config settings.Object, c model.Config) (q scheme) {
	s := config.Object("quantization_config")
	if s.Has("quantization") { // as hf_quant_config.json has it
		return readModelOpt(s.Object("quantization"))
	}
	switch method := strings.ToLower(s.Text("quant_method", "")); {
	case method == "fp8":
		q = readFP8(s)
		if s.Text("expert_dtype", "") == "" {
			s = config
		}
		q.Experts = settings.Pick(s, "expert_dtype", "fp8", map[string]kernels.DType{"fp8": 0, "fp4": kernels.MXFP4})
		return q
	case method == "mxfp4" && c.Architecture == "gpt_oss":
		return scheme{Quantization: model.Quantization{Method: method, Type: kernels.MXFP4}, tiles: mxfp4Tiles, targets: modules{isExpert}}
	case method == "compressed-tensors", method == "compressed_tensors":
		return readCompressedTensors(s)
	case strings.HasPrefix(method, "modelopt"), method == "" && s.Has("quant_algo"):
		return readModelOpt(s)
	default:
		lacks(s, "%s", cmp.Or(method, "an unnamed method"))
		return q
	}
}

func readTile(s settings.Object, key string) []tile {
	sizes := settings.List[float64](s, key, "two sizes")
	if len(sizes) != 2 || slices.ContainsFunc(sizes, func(n float64) bool { return n < 1 || n > settings.MaxSize || n != float64(int(n)) }) {
		s.Reject(key, "two sizes, such as [128, 128]")
		return perTensorOrChannel
	}
	return []tile{{int(sizes[0]), int(sizes[1])}}
}

func readFP8(s settings.Object) scheme {
	q := scheme{Quantization: model.Quantization{Method: "fp8", Type: kernels.FP8, Activations: true}, tiles: perTensorOrChannel}
	if format := s.Text("fmt", "e4m3"); !strings.Contains(format, "e4m3") {
		lacks(s, "fp8 in %s", format)
	}
	if s.Has("weight_block_size") {
		q.tiles = readTile(s, "weight_block_size")
	}
	q.ignored = readModules(s, "modules_to_not_convert", "ignored_layers")
	return q
}

func readModelOpt(s settings.Object) scheme {
	q := scheme{Quantization: model.Quantization{Method: "modelopt", KV: s.Has("kv_cache_quant_algo") || s.Has("kv_cache_scheme")}, ignored: readModules(s, "exclude_modules", "ignore")}
	switch algorithm := strings.ToUpper(s.Text("quant_algo", "")); algorithm {
	case "":
		if !q.KV {
			lacks(s, "an unnamed method (modelopt)")
		}
	case "FP8", "FP8_PER_CHANNEL_PER_TOKEN":
		q.Type, q.tiles, q.Activations = kernels.FP8, perTensorOrChannel, true
	case "FP8_PB_WO":
		n := s.Size("group_size", 128)
		q.Type, q.tiles = kernels.FP8, []tile{{n, n}}
	case "NVFP4", "W4A16_NVFP4":
		q.Type, q.tiles, q.Activations = kernels.NVFP4, nvfp4Tiles(s), algorithm == "NVFP4"
	default:
		lacks(s, "%s (modelopt)", algorithm)
	}
	return q
}

func nvfp4Tiles(s settings.Object) []tile {
	block := kernels.NVFP4.ScaleBlock()
	if n := s.Size("group_size", block); n != block {
		lacks(s, "4-bit floats in groups of %d", n)
	}
	return []tile{{1, block}}
}

func readCompressedTensors(s settings.Object) scheme {
	q := scheme{Quantization: model.Quantization{Method: "compressed-tensors", KV: s.Has("kv_cache_scheme")}, ignored: readModules(s, "ignore")}
	if format := s.Object("sparsity_config").Text("format", "dense"); format != "dense" {
		lacks(s, "%s (compressed-tensors)", format)
	}
	if !s.Empty("transform_config") {
		lacks(s, "the rotations of a transform_config (compressed-tensors)")
	}
	groups := s.Object("config_groups")
	for _, name := range slices.Sorted(maps.Keys(groups.Values)) {
		group := groups.Object(name)
		q.Activations = q.Activations || group.Has("input_activations")
		if !group.Has("weights") {
			continue
		}
		t, tiles := readWeightType(group.Object("weights"))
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

// readWeightType reads how compressed-tensors quantises a group's weights.
func readWeightType(s settings.Object) (kernels.DType, []tile) {
	kind, bits, strategy := s.Text("type", "int"), s.Size("num_bits", 8), s.Text("strategy", "tensor")
	switch {
	case !s.Flag("symmetric", true):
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
