package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/pflag"
)

// A logger is a --log-level. It writes progress and warnings to standard error.
type logger string

var logLevels = []string{"debug", "info", "warning", "warn", "error", "critical"}

func (l logger) progress() io.Writer {
	if l == "debug" || l == "info" {
		return os.Stderr
	}
	return io.Discard
}

func (l logger) warnings() io.Writer {
	if l == "error" || l == "critical" {
		return io.Discard
	}
	return os.Stderr
}

func (l logger) infof(format string, args ...any) { fmt.Fprintf(l.progress(), format+"\n", args...) }

// ignore notes each of the named flags that was given.
func (l logger) ignore(flags *pflag.FlagSet, reason string, names ...string) {
	for _, name := range names {
		if flags.Changed(name) {
			l.warnf("--%s is ignored: %s", name, reason)
		}
	}
}

func (l logger) warnf(format string, args ...any) {
	fmt.Fprintf(l.warnings(), "warning: "+format+"\n", args...)
}
