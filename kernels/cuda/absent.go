//go:build !cuda

package cuda

import (
	"fmt"
	"os"

	"tacho/kernels"
)

// Open returns [ErrUnavailable], since this build has no CUDA.
func Open(Options) (kernels.Device, error) {
	return nil, fmt.Errorf("%w: this build of tacho is for the CPU only, and `make cuda` builds one with it", ErrUnavailable)
}

// NVTX returns nil, since this build has no CUDA.
func NVTX() Ranges { return nil }

// Exit ends the process.
func Exit(status int) { os.Exit(status) }
