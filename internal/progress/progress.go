// Package progress says on one line of a terminal how far long work has come.
//
// The line travels in a context, and without one nothing is written. No
// goroutine or timer draws it, so it never disturbs a timed sample. Whoever
// shows something clears it before anything else is printed.
//
// Its functions are safe for concurrent use.
package progress

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/term"
)

// IsTerminal reports whether w is one that can redraw a line.
func IsTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

type line struct {
	terminal io.Writer
	mu       sync.Mutex
	text     string
}

type key struct{}

// On returns a context whose work shows on a terminal.
func On(ctx context.Context, terminal io.Writer) context.Context {
	return context.WithValue(ctx, key{}, &line{terminal: terminal})
}

// Show replaces the line's text.
func Show(ctx context.Context, format string, args ...any) {
	if l, ok := ctx.Value(key{}).(*line); ok {
		l.draw(fmt.Sprintf(format, args...))
	}
}

// Clear leaves the line empty, with the cursor at its start.
func Clear(ctx context.Context) { Show(ctx, "") }

func (l *line) draw(text string) {
	// A text that wrapped could not be erased, so the terminal is told to cut it.
	const erase, noWrap, wrap = "\r\x1b[K", "\x1b[?7l", "\x1b[?7h"
	l.mu.Lock()
	defer l.mu.Unlock()
	if text != l.text {
		l.text = text
		fmt.Fprint(l.terminal, erase+noWrap+text+wrap)
	}
}
