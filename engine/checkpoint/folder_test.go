package checkpoint_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"tacho/engine/checkpoint"
)

// snapshot lays out a model as the hub's cache does, and returns the folder of its links.
func snapshot(t *testing.T) string {
	t.Helper()
	root := filepath.Join(t.TempDir(), "mes modèles", "models--acme--tiny")
	dir := filepath.Join(root, "snapshots", "1111")
	blobs := filepath.Join(root, "blobs")
	for _, err := range []error{
		os.MkdirAll(dir, 0o777), os.MkdirAll(blobs, 0o777),
		os.WriteFile(blobs+"/a", []byte(`{"model_type": "llama"}`), 0o666), os.Symlink("../../blobs/a", dir+"/config.json"),
		os.WriteFile(blobs+"/b", []byte(`{"eos_token_id": 7}`), 0o666), os.Symlink("../../blobs/b", dir+"/generation_config.json"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func stopTokens(t *testing.T, path string) ([]int32, error) {
	c, err := checkpoint.Open(t.Context(), path, checkpoint.Options{})
	if err != nil {
		return nil, err
	}
	return c.StopTokens(t.Context())
}

func TestAFileStandsForItsFolder(t *testing.T) {
	dir := snapshot(t)
	for _, path := range []string{dir, dir + "/", dir + "/config.json", dir + "/generation_config.json"} {
		if got, err := stopTokens(t, path); !slices.Equal(got, []int32{7}) {
			t.Errorf("%s: got %v, %v", path, got, err)
		}
	}
	if _, err := stopTokens(t, filepath.Join(dir, "../..")); err == nil || !strings.Contains(err.Error(), "a folder in its snapshots") {
		t.Errorf("the cache's own folder gave %v", err)
	}
}

func TestASpoiledFileIsNeverTakenForAnAbsentOne(t *testing.T) {
	for want, spoil := range map[string]func(path string) error{
		"is a link to gone, which is missing": func(path string) error { return os.Symlink("gone", path) },
		"not a regular file":                  func(path string) error { return syscall.Mkfifo(path, 0o666) },
		"is not a regular file":               func(path string) error { return os.Symlink("/dev/zero", path) },
		"larger than the limit of 64 MiB": func(path string) error {
			if err := os.WriteFile(path, nil, 0o666); err != nil {
				return err
			}
			return os.Truncate(path, 1<<30)
		},
	} {
		for _, name := range []string{"config.json", "generation_config.json"} {
			dir := snapshot(t)
			path := filepath.Join(dir, name)
			if err := os.Remove(path); err != nil {
				t.Fatal(err)
			}
			if err := spoil(path); err != nil {
				t.Fatal(err)
			}
			if _, err := stopTokens(t, dir); err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", name, err, want)
			}
		}
	}
}
