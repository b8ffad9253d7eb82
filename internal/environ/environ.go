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

// ExpandHome replaces a leading ~ with the user's home folder. Where there is none it stays, as in Python.
func ExpandHome(path string) string {
	home, err := os.UserHomeDir()
	if err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return home + path[1:]
	}
	return path
}
