package checkpoint_test

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tacho/engine/checkpoint"
	"tacho/engine/checkpoint/safetensors"
	"tacho/engine/model"
	"tacho/kernels"
)

const layouts = "../../testdata/quantized/"

var upProjection = model.Tensor{Name: "model.layers.0.mlp.up_proj.weight", Rows: 6, Cols: 272}

func openUpProjection(t *testing.T, dir string) (*checkpoint.Weights, error) {
	ckpt, err := checkpoint.Open(t.Context(), dir, checkpoint.Options{})
	if err != nil {
		return nil, err
	}
	return ckpt.OpenWeights(t.Context(), []model.Tensor{upProjection})
}

func TestEachLayoutDecodesAsItsMakersLibraryDoes(t *testing.T) {
	files, _ := filepath.Glob(layouts + "*/model.safetensors")
	if len(files) == 0 {
		t.Fatal("no layouts")
	}
	for _, path := range files {
		name := filepath.Base(filepath.Dir(path))
		w, err := openUpProjection(t, filepath.Dir(path))
		if err != nil {
			t.Fatal(err)
		}
		f, err := safetensors.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		got, want := make([]float32, upProjection.Len()), make([]float32, upProjection.Len())
		w.Source(upProjection).Read(got, 0)
		kernels.Decode(want, kernels.F32, f.Tensors["expected"].Data)
		for i := range want {
			if !(math.Abs(float64(got[i]-want[i])) <= 1e-6*math.Abs(float64(want[i]))) {
				t.Fatalf("%s: weight %d is %v, want %v", name, i, got[i], want[i])
			}
		}
		q := w.Quantization
		if quantized, fits := q.Covers(upProjection); quantized == 0 || fits == strings.HasSuffix(name, "32x32") || len(w.Unused) != 1 ||
			q.KV != strings.HasPrefix(name, "modelopt") || q.Activations == (name == "modelopt-blocks") {
			t.Errorf("%s: quantized %v, fits %v, activations %v, KV %v, unused %v", name, quantized, fits, q.Activations, q.KV, w.Unused)
		}
		_, _ = w.Close(), f.Close()
	}
}

func TestFaultyQuantizedTensorsAreRefused(t *testing.T) {
	for _, c := range []struct {
		layout, suffix string
		with           *safetensors.Tensor
		want           string
	}{
		{"fp8-blocks", "_scale_inv", nil, "lacks the tensor model.layers.0.mlp.up_proj.weight_scale or"},
		{"fp8-blocks", "_scale_inv", &safetensors.Tensor{DType: "F32", Shape: []int{3, 1}, Data: make([]byte, 12)}, "[3 1], but its config.json calls for [1 3]"},
		{"fp8-blocks", "_scale_inv", &safetensors.Tensor{DType: "F8_E5M2", Shape: []int{1, 3}, Data: make([]byte, 3)}, "as F8_E5M2"},
		{"fp8-blocks", "", &safetensors.Tensor{DType: "F8_E5M2", Shape: []int{6, 272}, Data: make([]byte, 6*272)}, "as F8_E5M2"},
		{"fp8-blocks", "", &safetensors.Tensor{DType: "F8_E4M3", Shape: []int{6, 272}, Data: make([]byte, 6)}, "damaged header"},
		{"modelopt-nvfp4", "", &safetensors.Tensor{DType: "U8", Shape: []int{6, 272}, Data: make([]byte, 6*272)}, "calls for [6 136]"},
		{"modelopt-nvfp4", "_scale_2", nil, "weight_scale_2 or"},
		{"compressed-nvfp4", "_global_scale", &safetensors.Tensor{DType: "F32", Shape: []int{2}, Data: make([]byte, 8)}, "calls for [1]"},
	} {
		dir := t.TempDir()
		f, err := safetensors.Open(layouts + c.layout + "/model.safetensors")
		if err != nil {
			t.Fatal(err)
		}
		if delete(f.Tensors, upProjection.Name+c.suffix); c.with != nil {
			f.Tensors[upProjection.Name+c.suffix] = *c.with
		}
		var out strings.Builder
		for _, err := range []error{
			os.CopyFS(dir, os.DirFS(layouts+c.layout)), safetensors.Write(&out, f.Tensors, nil), f.Close(),
			os.WriteFile(dir+"/model.safetensors", []byte(out.String()), 0o666),
		} {
			if err != nil {
				t.Fatal(err)
			}
		}
		if _, err := openUpProjection(t, dir); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.layout, err, c.want)
		}
	}
}

func quantizedConfig(keys string) string {
	return `{"model_type": "llama", "quantization_config": {` + keys + `}}`
}

func compressed(weights, more string) string {
	return `"quant_method": "compressed-tensors", "config_groups": {"g": {"targets": ["Linear"], "weights": {` + weights + `}}}` + more
}

func TestAConfigSaysWhichModulesAreQuantized(t *testing.T) {
	modules := strings.Fields("model.embed_tokens model.layers.1.mlp.gate_proj model.layers.1.self_attn.q_proj model.layers.10.self_attn.q_proj lm_head")
	for keys, want := range map[string]string{
		`"quant_method": "fp8"`: "-qqq-",
		`"quant_method": "fp8", "modules_to_not_convert": ["model.layers.1.mlp.gate", "q_proj"]`:                 "-q---",
		`"quant_method": "fp8", "ignored_layers": ["model.layers.1"]`:                                            "---q-",
		`"quantization": {"quant_algo": "NVFP4", "exclude_modules": ["model.layers.*.mlp*"]}`:                    "--qq-",
		`"quantization": {"quant_algo": null, "kv_cache_quant_algo": "FP8"}`:                                     "-----",
		compressed(`"type": "float"`, `, "ignore": ["re:(?!.*10).*q_proj"]`):                                     "-q-qq",
		strings.Replace(compressed(`"type": "float"`, `, "ignore": ["lm_head"]`), "Linear", "re:.*self_attn", 1): "--qq-",
	} {
		ckpt, err := open(t, quantizedConfig(keys), "")
		if err != nil {
			t.Fatal(err)
		}
		for i, module := range modules {
			if got, _ := ckpt.Config.Quantization.Covers(model.Tensor{Name: module + ".weight", Rows: 8, Cols: 256}); (got != 0) != (want[i] == 'q') {
				t.Errorf("%s: %s is quantized: %v", keys, module, got)
			}
		}
	}
}

func TestOtherQuantizationsAreRefusedByName(t *testing.T) {
	for keys, want := range map[string]string{
		`"quant_method": "mxfp4"`:                                                         "with mxfp4",
		`"load_in_4bit": true`:                                                            "an unnamed method",
		`"quant_method": "fp8", "fmt": "e5m2"`:                                            "fp8 in e5m2",
		`"quant_method": "fp8", "weight_block_size": [0,1]`:                               "weight_block_size is [0,1]",
		`"quant_algo": "NVFP4_AWQ"`:                                                       "NVFP4_AWQ (modelopt)",
		`"quant_algo": "NVFP4", "group_size": 32`:                                         "groups of 32",
		compressed(`"type": "int", "num_bits": 4, "strategy": "group"`, ""):               "int4 by group",
		compressed(`"type": "float", "num_bits": 4, "strategy": "group"`, ""):             "float4 by group",
		compressed(`"type": "float", "symmetric": false`, ""):                             "asymmetric",
		compressed(`"type": "float"`, `, "sparsity_config": {"format": "sparse-24"}`):     "sparse-24",
		compressed(`"type": "float"`, `, "transform_config": {"config_groups": {"u":1}}`): "transform_config",
		compressed(`"type": "float"`, `, "ignore": ["re:("]`):                             `"re:("`,
	} {
		if _, err := open(t, quantizedConfig(keys), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}
