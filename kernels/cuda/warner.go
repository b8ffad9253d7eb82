//go:build cuda

package cuda

import (
	"cmp"
	"fmt"
	"io"
	"sync"
)

// A warner says each thing once, for all the ranks that share it.
type warner struct {
	mu     sync.Mutex
	out    io.Writer
	warned map[string]bool
}

func newWarner(out io.Writer) *warner {
	return &warner{out: cmp.Or(out, io.Discard), warned: map[string]bool{}}
}

func (w *warner) warn(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if text := fmt.Sprintf(format, args...); !w.warned[text] {
		w.warned[text] = true
		fmt.Fprintln(w.out, "warning:", text)
	}
}
