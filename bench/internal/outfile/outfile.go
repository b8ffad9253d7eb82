// Package outfile writes the files that hold users' results, so that a failure
// leaves none torn.
package outfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Check returns an error if path cannot be written. It does not create the file.
func Check(path string) error {
	if err := obstacle(path); err != nil {
		return fmt.Errorf("%s cannot be written: %w", path, err)
	}
	return nil
}

func obstacle(path string) error {
	stat, err := os.Stat(path)
	switch {
	case err == nil && stat.IsDir():
		return unix.EISDIR
	case err == nil:
		return unix.Access(path, unix.W_OK)
	case !errors.Is(err, fs.ErrNotExist):
		return errors.Unwrap(err)
	}
	if _, err := os.Lstat(path); err == nil {
		return errors.New("it is a link to nothing")
	}
	trial, err := os.CreateTemp(filepath.Dir(path), ".tacho")
	if err != nil {
		return errors.Unwrap(err)
	}
	return errors.Join(trial.Close(), os.Remove(trial.Name()))
}
