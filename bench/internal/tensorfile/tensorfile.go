// Package tensorfile opens and writes the safetensors files that are no model's
// weights: references and saved ops. Unlike weights, they are held in memory whole.
package tensorfile

import (
	"fmt"
	"io"
	"os"

	"tacho/bench/internal/outfile"
	"tacho/engine/checkpoint/safetensors"
)

// MaxBytes is the limit on the size of a file.
const MaxBytes = 64 << 30

// Open is [safetensors.Open] within the limit.
func Open(path string) (*safetensors.File, error) {
	switch stat, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case stat.IsDir():
		return nil, fmt.Errorf("%s is a folder; name a safetensors file", path)
	case !stat.Mode().IsRegular():
		return nil, fmt.Errorf("%s is a pipe or a device, which cannot be mapped; save it to a file first", path)
	case stat.Size() > MaxBytes:
		return nil, fmt.Errorf("%s is larger than the limit of %d GiB", path, MaxBytes>>30)
	}
	return safetensors.Open(path)
}

// Write leaves a file that is there whole until the new one is.
func Write(path string, tensors map[string]safetensors.Tensor, metadata map[string]string) error {
	return outfile.Replace(path, func(w io.Writer) error { return safetensors.Write(w, tensors, metadata) })
}
