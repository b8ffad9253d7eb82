package model

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"tacho/engine/internal/settings"
	"tacho/kernels"
)

// An architecture is one model_type of transformers.
type architecture struct {
	classes string // separated by spaces
	read    func(settings.Object, *Config)
	build   func(Config, binder) Model
	// renames are pairs, applied in turn, that lead from the other names of its tensors to those that it asks for. A name starts with a dot here.
	renames []string
	// multimodal says that the text model is in text_config, or else saved alone with _text after its model_type.
	multimodal bool
}

var architectures = map[string]architecture{}

func register(modelType string, a architecture) { architectures[modelType] = a }

// ReadConfig reads a config.json, but for its quantization. s must have been through [Respell].
func ReadConfig(s settings.Object) (Config, error) {
	c := Config{Architecture: architectureOf(s), EOS: s.Tokens("eos_token_id")}
	if s.Err() != nil {
		return Config{}, s.Err()
	}
	c.DType = settings.Pick(s, "torch_dtype", "float32", map[string]kernels.DType{
		"float32": kernels.F32, "float16": kernels.F16, "bfloat16": kernels.BF16, "float64": kernels.F64,
	})
	refuseLacking(s)
	architectures[c.Architecture].read(s, &c)
	return c, s.Err()
}

func architectureOf(s settings.Object) string {
	name, class := s.Text("model_type", ""), ""
	if classes := settings.List[string](s, "architectures", "a list of class names"); len(classes) > 0 {
		class = classes[0]
	}
	if whole := strings.TrimSuffix(name, "_text"); architectures[whole].multimodal {
		name = whole
	}
	for _, modelType := range slices.Sorted(maps.Keys(architectures)) {
		// The class may be the model with its head, such as LlamaForCausalLM, or without, LlamaModel.
		classes := append(strings.Fields(architectures[modelType].classes), strings.ReplaceAll(modelType, "_", "")+"Model")
		isClass := slices.ContainsFunc(classes, func(known string) bool { return strings.EqualFold(class, known) })
		if name == modelType && class == "" || isClass && cmp.Or(name, modelType) == modelType {
			return modelType
		}
	}
	known := strings.Join(slices.Sorted(maps.Keys(architectures)), ", ")
	if name == "" && class == "" {
		s.Fail("it has neither model_type nor architectures, so it is not the config of a transformers model")
	}
	if s.Has("vision_config") && !architectures[name].multimodal {
		s.Fail("tacho lacks the architecture %s (model_type %q), which has a vision tower; it has %s", cmp.Or(class, name), name, known)
	}
	if a, ok := architectures[name]; ok {
		s.Fail("tacho lacks the architecture %s for model_type %q; it has %s", class, name, strings.ReplaceAll(a.classes, " ", " and "))
	}
	s.Fail("tacho lacks the architecture %s (model_type %q); it has %s", cmp.Or(class, name), name, known)
	return ""
}

// Class returns the name of the model's class in transformers, such as LlamaForCausalLM.
func (c Config) Class() string { return strings.Fields(architectures[c.Architecture].classes)[0] }

// PublishedName returns the name by which the model asks for a stored tensor.
func (c Config) PublishedName(stored string) string {
	name := "." + stored
	for pair := range slices.Chunk(architectures[c.Architecture].renames, 2) {
		name = strings.ReplaceAll(name, pair[0], pair[1])
	}
	return name[1:]
}
