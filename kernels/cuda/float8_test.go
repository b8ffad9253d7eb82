//go:build cuda

package cuda

import (
	"testing"

	"tacho/kernels/internal/float8test"
)

func TestFloat8Caches(t *testing.T) { float8test.Check(t, open(t, Options{})) }
