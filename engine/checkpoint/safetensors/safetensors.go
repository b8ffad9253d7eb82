// Package safetensors reads and writes the safetensors format: an eight-byte
// length, a JSON header of that length, and the tensors' bytes.
//
// Files are mapped, not read, so opening one costs only its header.
package safetensors

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"tacho/internal/modelfile"
	"tacho/internal/pyjson"
)

const (
	metadataKey    = "__metadata__"
	maxHeaderBytes = 100_000_000 // the format's own limit
	maxDims        = 64          // as in NumPy
)

// The element sizes that are checked. A tensor of another type is kept as it is.
var elementBytes = map[string]uint64{"F64": 8, "I64": 8, "F32": 4, "I32": 4, "F16": 2, "BF16": 2, "F8_E4M3": 1, "F8_E5M2": 1, "F8_E8M0": 1, "U8": 1, "I8": 1}

// A Tensor is row-major and little-endian.
type Tensor struct {
	DType string // as the format names it, such as F32
	Shape []int
	Data  []byte
}

// A File is an open safetensors file. Its tensors' data is read-only, and
// valid until Close.
type File struct {
	Tensors  map[string]Tensor
	Metadata map[string]string
	mapped   []byte
}

type entry struct {
	DType   string    `json:"dtype"`
	Shape   []int     `json:"shape"`
	Offsets [2]uint64 `json:"data_offsets"`
}

// Open maps the file at path and checks its header.
func Open(path string) (*File, error) {
	if err := modelfile.Check(path); err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	stat, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if stat.Size() == 0 {
		return nil, fmt.Errorf("%s is empty; fetch or write it again", path)
	}
	f := &File{Tensors: map[string]Tensor{}}
	if f.mapped, err = unix.Mmap(int(file.Fd()), 0, int(stat.Size()), unix.PROT_READ, unix.MAP_SHARED); err != nil {
		return nil, fmt.Errorf("map %s: %w", path, err)
	}
	if err := f.parse(f.mapped); err != nil {
		return nil, errors.Join(fmt.Errorf("%s %w", path, err), f.Close())
	}
	return f, nil
}

// parse returns errors that complete a sentence about the file.
func (f *File) parse(b []byte) error {
	const again = "fetch or write it again"
	switch {
	case modelfile.IsPointer(b):
		return modelfile.ErrPointer
	case len(b) <= 8:
		return fmt.Errorf("is cut off after %d bytes; %s", len(b), again)
	case !bytes.HasPrefix(bytes.TrimLeft(b[8:], " \t\r\n"), []byte("{")) || binary.LittleEndian.Uint64(b) > maxHeaderBytes:
		return fmt.Errorf("is not a safetensors file: it starts with %q; %s", b[:min(len(b), 16)], again)
	}
	start := 8 + binary.LittleEndian.Uint64(b)
	if start > uint64(len(b)) {
		return fmt.Errorf("is cut off after %d bytes, within its header of %d; %s", len(b), start, again)
	}
	entries, err := f.parseHeader(b[8:start])
	if err != nil {
		return fmt.Errorf("has a damaged header (%w); %s", err, again)
	}
	var end uint64
	for name, e := range entries {
		end = max(end, e.Offsets[1])
		if e.Offsets[1] > uint64(len(b))-start {
			return fmt.Errorf("is cut off: it has %d bytes, but its header describes more; %s", len(b), again)
		}
		f.Tensors[name] = Tensor{e.DType, e.Shape, b[start:][e.Offsets[0]:e.Offsets[1]]}
	}
	if start+end < uint64(len(b)) { // as when a download starts over at the end of its first try
		return fmt.Errorf("has %d bytes, but its header describes only %d; %s", len(b), start+end, again)
	}
	return nil
}

func (f *File) parseHeader(header []byte) (map[string]entry, error) {
	var fields map[string]json.RawMessage
	if err := pyjson.Unmarshal(header, &fields); err != nil {
		return nil, fmt.Errorf("it %w", err)
	}
	entries := map[string]entry{}
	for name, field := range fields {
		var e entry
		var err error
		if name == metadataKey {
			err = json.Unmarshal(field, &f.Metadata)
		} else {
			err = json.Unmarshal(field, &e)
			entries[name] = e
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}

	var end uint64
	for _, name := range slices.SortedFunc(maps.Keys(entries), func(a, b string) int {
		x, y := entries[a].Offsets, entries[b].Offsets
		return slices.Compare(x[:], y[:])
	}) {
		e := entries[name]
		if e.Offsets[0] < end || e.Offsets[1] < e.Offsets[0] {
			return nil, fmt.Errorf("tensor %s overlaps another", name)
		}
		end = e.Offsets[1]
		if len(e.Shape) > maxDims {
			return nil, fmt.Errorf("tensor %s has %d dimensions, past the limit of %d", name, len(e.Shape), maxDims)
		}
		if !e.sizeMatches() {
			return nil, fmt.Errorf("tensor %s is %s %v, but has %d bytes", name, e.DType, e.Shape, end-e.Offsets[0])
		}
	}
	return entries, nil
}

func (e entry) sizeMatches() bool {
	size, known := elementBytes[e.DType]
	for _, n := range e.Shape {
		var overflow uint64
		if overflow, size = bits.Mul64(size, uint64(n)); n < 0 || overflow != 0 {
			return false
		}
	}
	return !known || size == e.Offsets[1]-e.Offsets[0]
}

// Release lets go of the pages that have been read, so that they no longer
// count as this process's memory. The data stays valid.
func (f *File) Release() error { return unix.Madvise(f.mapped, unix.MADV_DONTNEED) }

// Close unmaps the file.
func (f *File) Close() error { return unix.Munmap(f.mapped) }
