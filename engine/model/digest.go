package model

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
)

// Digest identifies a model by its settings. Result rows store it, so a setting
// that is zero does not count: one that is added later changes no model that lacks it.
func (c Config) Digest() string {
	var tree any
	text, _ := json.Marshal(c) // whose numbers are finite
	_ = json.Unmarshal(text, &tree)
	dropZeros(tree)
	text, _ = json.Marshal(tree)
	return fmt.Sprintf("%.6x", sha256.Sum256(text))
}

// dropZeros prunes decoded JSON, and reports whether nothing is left.
func dropZeros(v any) bool {
	switch v := v.(type) {
	case map[string]any:
		maps.DeleteFunc(v, func(_ string, inner any) bool { return dropZeros(inner) })
		return len(v) == 0
	case []any:
		for _, inner := range v {
			dropZeros(inner)
		}
		return len(v) == 0
	}
	return v == nil || v == false || v == 0.0 || v == ""
}
