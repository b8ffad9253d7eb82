package jsonl_test

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"tacho/bench/internal/benchtest"
	"tacho/bench/internal/jsonl"
)

func TestWhatIsNoJSONIsNamed(t *testing.T) {
	for start, want := range map[string]string{
		"version https://git-lfs.github.com/spec/v1\n": "git lfs pull",
		"\x1f\x8b\x08\x00": "compressed",
		"PAR1\x15":         "Parquet",
		"{\x00}\x00":       "UTF-16",
		"\x00{\x00}":       "UTF-16",
		"\x00\x00\x00\x00": "zero bytes",
	} {
		_, err := jsonl.NewReader(strings.NewReader(start), 1<<30)
		benchtest.Refused(t, err, want)
	}
}

func TestTheLimitIsNoEnd(t *testing.T) {
	text := strings.Repeat("{}\n", 50_000)
	read := func(limit int) (int64, error) {
		r, err := jsonl.NewReader(strings.NewReader(text), int64(limit))
		benchtest.Must(t, err)
		return io.Copy(io.Discard, r)
	}
	if n, err := read(len(text)); err != nil || n != int64(len(text)) {
		t.Errorf("at the limit, read %d bytes: %v", n, err)
	}
	_, err := read(len(text) - 1)
	benchtest.Refused(t, err, "larger than the limit")
}

func TestLinesEndAlikeInAnyPieces(t *testing.T) {
	const saved, want = "a\r\nb\r\rc\n\r\nd\r", "a\n b\n\nc\n\n d\n"
	for _, file := range []io.Reader{strings.NewReader(saved), iotest.OneByteReader(strings.NewReader(saved))} {
		r, err := jsonl.NewReader(file, 1<<30)
		benchtest.Must(t, err)
		if got, err := io.ReadAll(r); string(got) != want {
			t.Errorf("got %q, %v", got, err)
		}
	}
}
