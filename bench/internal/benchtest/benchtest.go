// Package benchtest has the set-up that the tests of the benchmarks share.
package benchtest

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Must ends the test if there is an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Refused wants an error that says all the parts.
func Refused(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %.300v, want one with %q", err, part)
		}
	}
}

// Open opens a device until the test ends.
func Open[D io.Closer, O any](t testing.TB, open func(O) (D, error), options O) D {
	t.Helper()
	dev, err := open(options)
	Must(t, err)
	t.Cleanup(func() { Must(t, dev.Close()) })
	return dev
}

// File returns the path of a file that holds text, alone in its folder.
func File(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "my données")
	Must(t, os.WriteFile(path, []byte(text), 0o666))
	return path
}

// Text returns what a file holds.
func Text(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	Must(t, err)
	return string(text)
}

// OnFullDisk calls f while no file of this process, or of one that it starts, can grow past size.
// No other test may run meanwhile.
func OnFullDisk(t testing.TB, size uint64, f func()) {
	var usual unix.Rlimit
	Must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &usual))
	Must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: usual.Max}))
	defer func() { Must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &usual)) }()
	f()
}
