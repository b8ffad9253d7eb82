// Package environ reads the settings of the environment that several packages obey.
package environ

import (
	"os"
	"strings"
)

// Offline returns the variable that forbids downloads, if one does.
func Offline() string {
	name := "HF_HUB_OFFLINE"
	if os.Getenv(name) == "" {
		name = "TRANSFORMERS_OFFLINE"
	}
	switch strings.ToLower(os.Getenv(name)) {
	case "1", "on", "yes", "true":
		return name
	}
	return ""
}
