package include

import (
	"testing"
	"testing/fstest"
)

func TestOwnHeadersAreExpandedOnce(t *testing.T) {
	sources := fstest.MapFS{
		"a.h":     {Data: []byte("#pragma once\n#include \"tools.h\"\n#include \"b.h\"\nint a;\n")},
		"b.h":     {Data: []byte("#pragma once\n#include \"a.h\"\n#include \"tools.h\"\nint b;\n")},
		"tools.h": {Data: []byte("int tool;\n")},
	}
	got := Expand("#include <math.h>\n#include \"a.h\"\n#include \"b.h\"\nint c;\n", sources, func(h string) bool { return h != "tools.h" })
	if want := "#include <math.h>\n\n#include \"tools.h\"\n\nint b;\nint a;\nint c;\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
