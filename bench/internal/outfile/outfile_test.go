package outfile_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"tacho/bench/internal/benchtest"
	"tacho/bench/internal/outfile"
)

var must = benchtest.Must

func holds(t *testing.T, path, want string) {
	t.Helper()
	if got := benchtest.Text(t, path); got != want {
		t.Errorf("the file holds %.60q, want %.60q", got, want)
	}
}

func writing(text string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	}
}

func TestALineIsAppendedAsTheFileWasSaved(t *testing.T) {
	for saved, added := range map[string]string{
		"":                    "é\n",
		"a":                   "\né\n",
		"\ufeffa\r\n":         "é\n",
		"\xff\xfea\x00":       "\n\x00\xe9\x00\n\x00",
		"\xff\xfea\x00\n\x00": "\xe9\x00\n\x00",
		"\xfe\xff\x00a\x00\n": "\x00\xe9\x00\n",
	} {
		path := benchtest.File(t, saved)
		must(t, outfile.Append(path, []byte("é\n")))
		holds(t, path, saved+added)
	}
}

func TestWritersShareAFile(t *testing.T) {
	path, want := benchtest.File(t, "torn"), []string{"torn\n"}
	var writers sync.WaitGroup
	for i := range 8 {
		line := strings.Repeat(fmt.Sprint(i), 100_000) + "\n"
		want = append(want, line)
		writers.Go(func() {
			if err := outfile.Append(path, []byte(line)); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if slices.Sort(want); !slices.Equal(slices.Sorted(strings.Lines(benchtest.Text(t, path))), want) {
		t.Error("the lines are torn, lost or parted by blank ones")
	}
}

func TestAFullDiskLeavesTheFileAsItWas(t *testing.T) {
	const size = 1 << 20 // above that of the log which `go test` has the process write
	path, line := benchtest.File(t, "kept\n"), strings.Repeat("x", size)+"\n"
	var appending, replacing error
	benchtest.OnFullDisk(t, size, func() {
		appending, replacing = outfile.Append(path, []byte(line)), outfile.Replace(path, writing(line))
	})
	benchtest.Refused(t, appending, path+": file too large")
	benchtest.Refused(t, replacing, path+": file too large")
	benchtest.Refused(t, outfile.Replace("/dev/full", writing("x")), "no space left")
	holds(t, path, "kept\n")
	if files, _ := os.ReadDir(filepath.Dir(path)); len(files) != 1 {
		t.Errorf("the folder holds %v", files)
	}
}

func TestAKilledProcessLeavesTheFileAsItWas(t *testing.T) {
	if path := os.Getenv("TACHO_TEST_DIE_IN"); path != "" {
		must(t, outfile.Replace(path, func(w io.Writer) error {
			must(t, writing(strings.Repeat("half", 10_000))(w))
			return syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}))
		return
	}
	path := benchtest.File(t, "kept")
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+t.Name())
	cmd.Env = []string{"TACHO_TEST_DIE_IN=" + path}
	benchtest.Refused(t, cmd.Run(), "killed")
	holds(t, path, "kept")
	must(t, outfile.Replace(path, writing("new")))
	holds(t, path, "new")
}

func TestReplacingKeepsLinksAndPermissions(t *testing.T) {
	path := benchtest.File(t, "old")
	must(t, os.Chmod(path, 0o600))
	must(t, os.Symlink(path, path+" link"))
	must(t, outfile.Replace(path+" link", writing("new")))
	holds(t, path, "new")
	if stat, err := os.Stat(path); err != nil || stat.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", stat, err)
	}
}

// As in `--output /dev/stdout >> log`.
func TestAFileBehindADescriptorIsNotReplaced(t *testing.T) {
	path := benchtest.File(t, "log\n")
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	defer f.Close()
	must(t, outfile.Replace(fmt.Sprint("/dev/fd/", f.Fd()), writing("page")))
	holds(t, path, "log\npage")
}
