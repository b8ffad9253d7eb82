package kernelfile_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"tacho/internal/kernelfile"
)

func TestTextIsReadHoweverItWasSaved(t *testing.T) {
	const text, refusal = "é\nb", "k.cu is neither UTF-8 text nor UTF-16 with a byte-order mark; save it as UTF-8"
	for saved, want := range map[string]string{
		text:                                text,
		"\ufeffé\r\nb":                      text,
		"\xff\xfe\xe9\x00\r\x00\n\x00b\x00": text,
		"\xfe\xff\x00\xe9\x00\n\x00b":       text,
		"// \xe9\r\n":                       "// \xe9\n", // which compilers take
		"a\x00b\x00":                        refusal,
		"\xff\xfe\x00\x00a\x00\x00\x00":     refusal,
	} {
		got, err := kernelfile.Text("k.cu", []byte(saved))
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", saved, got, want)
		}
	}
}

func TestReadRefusesWhatMayNeverEnd(t *testing.T) {
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	if err := cmp.Or(syscall.Mkfifo(in("pipe"), 0o666), os.Symlink("/dev/zero", in("zeros")),
		os.WriteFile(in("large"), nil, 0o666), os.Truncate(in("large"), 64<<20+1),
		os.WriteFile(in("small"), []byte("a\r\n"), 0o666), os.Symlink("small", in("link"))); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"pipe": "pipe is not a regular file", "zeros": "zeros is not a regular file", ".": "is not a regular file",
		"large": "large is larger than the limit of 64 MiB", "absent": "no such file", "link": `"a\r\n" <nil>`,
	} {
		saved, err := kernelfile.Read(in(name))
		if got := fmt.Sprintf("%q %v", saved, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}
