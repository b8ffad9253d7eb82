package tokenizer

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"strings"

	"tacho/internal/modelfile"
)

// A config is what transformers keeps beside tokenizer.json.
type config struct {
	specialTokens map[string]string // by role, such as "eos_token"
	chatTemplate  any               // a string, a list of named ones, or nil
}

func readConfig(dir string) (config, error) {
	var settings, legacy map[string]any
	for _, err := range []error{
		modelfile.ReadJSON(filepath.Join(dir, configFile), maxFileSize, &settings),
		modelfile.ReadJSON(filepath.Join(dir, specialTokensFile), maxFileSize, &legacy),
	} {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return config{}, err
		}
	}

	// As in transformers, special_tokens_map.json wins only over a config
	// that predates added_tokens_decoder.
	loser, winner := settings, legacy
	if _, ok := settings["added_tokens_decoder"]; ok {
		loser, winner = legacy, settings
	}
	tokens := specialTokens(loser)
	maps.Copy(tokens, specialTokens(winner))
	return config{tokens, settings["chat_template"]}, nil
}

// specialTokens picks the tokens out of settings. Each is a string, or an
// object with the string as its content.
func specialTokens(settings map[string]any) map[string]string {
	tokens := map[string]string{}
	for role, value := range settings {
		if object, ok := value.(map[string]any); ok {
			value = object["content"]
		}
		if token, ok := value.(string); ok && strings.HasSuffix(role, "_token") {
			tokens[role] = token
		}
	}
	return tokens
}
