// Package host is what the Devices that run on the processor share: memory
// outside Go's heap, and the limits that Linux sets on this process.
package host

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"unsafe"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"tacho/kernels"
	"tacho/kernels/internal/parallel"
)

const (
	hugePage = 2 << 20
	// Weights lie end to end in mappings of this size, so that small ones get huge pages too.
	weightChunk = 256 << 20
	cacheLine   = 64
)

// Memory implements the memory methods of [kernels.Device]. Its pages become
// resident only when they are touched. The zero value is ready to use.
type Memory struct {
	mappings [][]byte
	chunk    uint64            // the address of the last weight chunk
	spare    []byte            // its unused end
	weights  map[uint64]uint64 // the address of each weight's chunk, by its own
	filled   map[uint64]int    // the bytes of each chunk that weights have been stored in
}

func address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

func roundUp(n, to int) int { return (n + to - 1) / to * to }

func (m *Memory) reserve(size int) ([]byte, error) {
	if size >= hugePage {
		size = roundUp(size, hugePage) // which makes Linux align the mapping
	}
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("reserve %s of memory: %w", humanize.IBytes(uint64(size)), err)
	}
	_ = unix.Madvise(b, unix.MADV_HUGEPAGE) // a hint, which kernels without huge pages refuse
	m.mappings = append(m.mappings, b)
	return b, nil
}

// Alloc implements [kernels.Device].
func (m *Memory) Alloc(t kernels.DType, shape ...int) (kernels.Tensor, error) {
	b, err := m.reserve(kernels.NewTensor(0, t, shape...).Bytes())
	return kernels.NewTensor(address(b), t, shape...), err
}

// Free implements [kernels.Device].
func (m *Memory) Free(x kernels.Tensor) error {
	start := x.Addr
	if chunk, ok := m.weights[start]; ok { // a chunk goes with its last weight
		delete(m.weights, start)
		if start = chunk; slices.Contains(slices.Collect(maps.Values(m.weights)), chunk) {
			return nil
		}
		delete(m.filled, chunk)
		if chunk == m.chunk {
			m.spare = nil
		}
	}
	i := slices.IndexFunc(m.mappings, func(b []byte) bool { return address(b) == start })
	if i < 0 {
		return fmt.Errorf("free %v: not an allocation of this device", x)
	}
	b := m.mappings[i]
	m.mappings = slices.Delete(m.mappings, i, i+1)
	return unix.Munmap(b)
}

// A Layout says how much memory a weight takes, and stores it there in groups of Rows rows.
type Layout struct {
	Rows  int
	Bytes func(t kernels.DType, rows, cols int) int
	Store func(memory []byte, w kernels.Tensor, src kernels.WeightSource, first, n int)
}

// RowMajor is the layout of an ordinary tensor.
var RowMajor = Layout{Rows: 16, Bytes: kernels.MatrixBytes, Store: storeRows}

func storeRows(memory []byte, w kernels.Tensor, src kernels.WeightSource, first, n int) {
	src.Store(memory, w, first, first, n)
}

// Load converts src to type t and stores it in the given layout.
func (m *Memory) Load(t kernels.DType, src kernels.WeightSource, l Layout, threads int) (kernels.Weight, error) {
	shape := src.Shape()
	rows, cols := shape[0], max(src[0].Cols, 1)
	size := roundUp(l.Bytes(t, rows, cols), cacheLine)
	if size > len(m.spare) {
		var err error
		if m.spare, err = m.reserve(max(size, weightChunk)); err != nil {
			return kernels.Weight{}, err
		}
		m.chunk = address(m.spare)
	}
	if m.weights == nil {
		m.weights, m.filled = map[uint64]uint64{}, map[uint64]int{}
	}
	m.weights[address(m.spare)] = m.chunk
	m.filled[m.chunk] += size
	dst := m.spare[:size]
	m.spare = m.spare[size:]

	w := kernels.NewTensor(address(dst), t, shape...)
	parallel.Ranges(threads, roundUp(rows, l.Rows)/l.Rows, func(lo, hi int) {
		l.Store(dst, w, src, lo*l.Rows, min(hi*l.Rows, rows)-lo*l.Rows)
	})
	return kernels.Weight{Data: w}, nil
}

// WeightBlocks returns the addresses of as many blocks of a size as lie in the weights, which are resident.
func (m *Memory) WeightBlocks(size int) (blocks []uint64) {
	for _, b := range m.mappings {
		for at := 0; at+size <= m.filled[address(b)]; at += size {
			blocks = append(blocks, address(b[at:]))
		}
	}
	return blocks
}

// From returns the bytes from addr to the end of its mapping, or nil if there is none.
func (m *Memory) From(addr uint64) []byte {
	for _, b := range m.mappings {
		if offset := addr - address(b); offset < uint64(len(b)) {
			return b[offset:]
		}
	}
	return nil
}

// Host implements [kernels.HostMemory].
func (m *Memory) Host(x kernels.Tensor) ([]byte, error) { return m.span(x, x.Bytes()) }

// span returns the first n bytes of x.
func (m *Memory) span(x kernels.Tensor, n int) ([]byte, error) {
	b := m.From(x.Addr)
	if n > min(len(b), x.Bytes()) {
		return nil, fmt.Errorf("%v does not hold %d bytes of this device's memory", x, n)
	}
	return b[:n], nil
}

// Write implements [kernels.Device].
func (m *Memory) Write(dst kernels.Tensor, src []byte) error {
	b, err := m.span(dst, len(src))
	copy(b, src)
	return err
}

// Read implements [kernels.Device].
func (m *Memory) Read(dst []byte, src kernels.Tensor) error {
	b, err := m.span(src, len(dst))
	copy(dst, b)
	return err
}

// Close frees everything.
func (m *Memory) Close() (err error) {
	for _, b := range m.mappings {
		err = errors.Join(err, unix.Munmap(b))
	}
	*m = Memory{}
	return err
}
