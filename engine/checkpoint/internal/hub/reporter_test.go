package hub

import (
	"io"
	"os"
	"strings"
	"testing"
)

func TestAPipeGetsOnlyWarnings(t *testing.T) {
	in, out, err := os.Pipe()
	must(t, err)
	defer in.Close()
	r := newReporter(out)
	p := r.start("weights", 100e6, 548e6)
	r.printf("a warning")
	p.set(548e6)
	p.stop()
	must(t, out.Close())
	got, err := io.ReadAll(in)
	must(t, err)
	wantEqual(t, string(got), "a warning\n")
}

func TestBarsOnATerminal(t *testing.T) {
	var out strings.Builder
	r := &reporter{out: &out, terminal: true}
	finished, failed := r.start("first", 0, 20e6), r.start("second", 5e6, 30e6)
	r.printf("a warning")
	finished.set(20e6)
	finished.stop()
	failed.stop()
	r.start("third", 0, 40e6).stop()
	wantWords(t, out.String(), "a warning\n", "first", "20.0 MB / 20.0 MB", "second", "5.0 MB / 30.0 MB", "third")
}
