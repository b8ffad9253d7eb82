package cpu_test

import (
	"testing"

	"tacho/kernels/internal/float8test"
)

func TestEveryVariantOnFloat8Caches(t *testing.T) { float8test.Check(t, open(t, 2)) }
