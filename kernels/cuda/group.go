//go:build cuda

package cuda

import (
	"context"
	"errors"

	"tacho/kernels"
)

// OpenGroup returns this host's ranks of a group of GPUs.
func OpenGroup(context.Context, Options, Topology) (kernels.Group, error) {
	return nil, errors.New("groups of GPUs are not supported yet")
}
