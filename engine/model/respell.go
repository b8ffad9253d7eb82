package model

import (
	"maps"
	"slices"

	"tacho/engine/internal/settings"
)

// synonyms maps other spellings of a key to the one that this package reads.
var synonyms = map[string]string{
	"dtype":  "torch_dtype",
	"n_embd": "hidden_size", "n_inner": "intermediate_size", "n_layer": "num_hidden_layers",
	"n_head": "num_attention_heads", "n_positions": "max_position_embeddings",
	"num_local_experts": "num_experts", "n_routed_experts": "num_experts",
}

func isEmpty(v any) bool {
	object, ok := v.(map[string]any)
	return v == nil || ok && len(object) == 0
}

// localScaling is the key under which splitRopes puts what has none in transformers 4.
const localScaling = "rope_parameters.sliding_attention"

// splitRopes takes apart rope_parameters if it is by layer type, and leaves there those of the full layers.
func splitRopes(config map[string]any) {
	byType, _ := config["rope_parameters"].(map[string]any)
	if local := byType["sliding_attention"]; local != nil {
		config[localScaling], config["rope_parameters"] = local, nil
		if rope, ok := local.(map[string]any); ok && rope["rope_theta"] != nil {
			config["rope_local_base_freq"] = rope["rope_theta"]
		}
	}
	if full := byType["full_attention"]; full != nil {
		config["rope_parameters"] = full
	}
}

// Respell returns the settings of a config.json under some overrides, and the keys of those as they are read.
// A list with an entry for each layer follows an overridden number of layers.
func Respell(config, overrides map[string]any) (s settings.Object, overridden []string) {
	if modelType, _ := config["model_type"].(string); architectures[modelType].multimodal {
		config, overrides = textModel(config), textModel(overrides)
	}
	config, overrides = respell(config), respell(overrides)
	for _, key := range layerLists {
		types, _ := config[key].([]any)
		if layers, ok := overrides["num_hidden_layers"].(float64); ok && len(types) > 0 && layers >= 1 && layers <= maxLayers {
			config[key] = slices.Repeat(types, int(layers)/len(types)+1)[:int(layers)]
		}
	}
	maps.Copy(config, overrides)
	return settings.New(config), slices.Collect(maps.Keys(overrides))
}

// textModel returns a config with the keys of its text_config in the place of that.
func textModel(config map[string]any) map[string]any {
	text, ok := config["text_config"].(map[string]any)
	if !ok {
		return config
	}
	merged := maps.Clone(config)
	delete(merged, "text_config")
	for key, value := range text {
		switch {
		case value == nil, key == "model_type", key == "architectures":
		case key == "tie_word_embeddings" && merged[key] == true: // either place ties them
		default:
			merged[key] = value
		}
	}
	return merged
}

// respell returns a config with one spelling for each setting, so that an
// override in either spelling replaces a value in the other.
func respell(config map[string]any) map[string]any {
	config = maps.Clone(config)
	for _, other := range slices.Sorted(maps.Keys(synonyms)) {
		if v, ok := config[other]; ok && config[synonyms[other]] == nil {
			config[synonyms[other]] = v
		}
		delete(config, other)
	}
	splitRopes(config)
	if v, ok := config["rope_parameters"]; ok && isEmpty(config["rope_scaling"]) {
		config["rope_scaling"] = v
	}
	for _, key := range []string{"rope_parameters", "rope_scaling"} {
		if rope, ok := config[key].(map[string]any); ok && rope["rope_theta"] != nil {
			config["rope_theta"] = rope["rope_theta"]
		}
	}
	delete(config, "rope_parameters")
	return config
}
