// Package cpu holds the C kernels and the thread pool behind tacho/kernels/cpu,
// and binds them to Go. Programs should use that package.
//
// An op's arguments cross as the bytes of its struct in ops.h. A Pool and its
// Programs are not safe for concurrent use.
package cpu

// #cgo CFLAGS: -O2 -std=gnu11 -Wall -fno-strict-aliasing
// #cgo LDFLAGS: -lm -lpthread
// #include "runtime.h"
// #include "tensor.h"
import "C"

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

// PanelRows is the number of a weight's rows that are packed together.
const PanelRows = int(C.PANEL)

// PanelBytes returns the size of a panel of rows with k values each.
func PanelBytes(dtype int64, k int) int {
	return int(C.tacho_panel_bytes(C.int64_t(dtype), C.int64_t(k)))
}

// These describe the variants "read_ceiling" and "multiply_ceiling".
const (
	CeilingJobBytes = int(C.CEILING_JOB_BYTES)
	CeilingReadWays = int(C.CEILING_READ_WAYS)
)

// Pack stores up to PanelRows rows of k values in a zeroed panel of the given type.
func Pack(panel []byte, dtype int64, values []float32, k int) {
	C.tacho_pack(unsafe.Pointer(&panel[0]), C.int64_t(dtype), (*C.float)(&values[0]), C.int64_t(len(values)/k), C.int64_t(k))
}

// PackScaled is [Pack] for a block-scaled type, from the first rows of a row-major matrix of PanelRows rows.
func PackScaled(panel []byte, dtype int64, matrix []byte, rows, k int) {
	C.tacho_pack_scaled(unsafe.Pointer(&panel[0]), C.int64_t(dtype), unsafe.Pointer(&matrix[0]), C.int64_t(rows), C.int64_t(k))
}

// A Variant is one implementation of an op.
type Variant struct {
	Op, Name string
	// File of the Sources defines it, and Unit is the one that was compiled. They may be the same.
	File, Unit string
	c          *C.Variant
}

func listed(first *C.Variant) (all []Variant) {
	for v := first; v != nil; v = v.next {
		all = append(all, Variant{C.GoString(v.op), C.GoString(v.name), path.Base(C.GoString(v.file)), path.Base(C.GoString(v.unit)), v})
	}
	return all
}

// Variants returns the variants of the named op, best first.
func Variants(op string) []Variant { return slices.Clone(variants()[op]) }

var variants = sync.OnceValue(func() map[string][]Variant {
	byOp := map[string][]Variant{}
	for _, v := range listed(C.tacho_variants()) {
		byOp[v.Op] = append(byOp[v.Op], v)
	}
	for _, list := range byOp {
		slices.SortFunc(list, func(a, b Variant) int {
			return cmp.Or(cmp.Compare(b.c.tier, a.c.tier), cmp.Compare(a.Name, b.Name))
		})
	}
	return byOp
})

// A Plan is what a Variant says of an op.
type Plan struct {
	Unsupported string
	Rounds      int64   // the type that it rounds activations to, or zero
	Saves       float64 // the share of the multiplications that it does without
	Slow        bool    // another variant should run the op
}

// Plan asks v how it would run an op on that many threads.
func (v Variant) Plan(threads int, args []byte) Plan {
	plan := C.tacho_plan(v.c, unsafe.Pointer(&args[0]), C.int(threads))
	return Plan{C.GoString(plan.misfit), int64(plan.rounds), float64(plan.saves), bool(plan.slow)}
}

// A Pool is the threads that run Programs, one at a time.
type Pool struct {
	c       *C.Pool
	threads int
}

// NewPool starts threads-1 threads; the caller of [Program.Wait] works beside them.
func NewPool(threads int) (*Pool, error) {
	pool, err := C.tacho_pool_new(C.int(threads))
	if pool == nil {
		return nil, fmt.Errorf("start %d threads: %w", threads, err)
	}
	return &Pool{pool, threads}, nil
}

// Pin keeps the threads on these cores.
func (p *Pool) Pin(cores []int) error {
	list := make([]C.int, len(cores))
	for i, core := range cores {
		list[i] = C.int(core)
	}
	if errno := C.tacho_pool_pin(p.c, &list[0], C.int(len(list))); errno != 0 {
		return fmt.Errorf("pin threads to the cores %v: %w", cores, syscall.Errno(errno))
	}
	return nil
}

// Poison fills all scratch memory with NaN.
func (p *Pool) Poison() { C.tacho_pool_poison(p.c) }

// Close ends the threads. The Pool's Programs must not run afterwards.
func (p *Pool) Close() {
	if p.c != nil {
		C.tacho_pool_free(p.c)
		p.c = nil
	}
}

// A Call is a variant with arguments that it fits.
type Call struct {
	Variant Variant
	Args    []byte
}

// A Program is a list of calls, ready to run.
type Program struct {
	c     *C.Program
	calls int
}

// NewProgram plans the calls and reserves their scratch memory.
func (p *Pool) NewProgram(calls []Call, timed bool) (*Program, error) {
	return p.NewProgramOn(p.threads, calls, timed)
}

// NewProgramOn is like NewProgram, but only that many of the threads will work.
func (p *Pool) NewProgramOn(threads int, calls []Call, timed bool) (*Program, error) {
	program, err := C.tacho_program_new(p.c, C.int64_t(len(calls)), C.int(min(threads, p.threads)), C.bool(timed))
	if program == nil {
		return nil, err
	}
	for _, call := range calls {
		if ok, err := C.tacho_program_add(program, call.Variant.c, unsafe.Pointer(&call.Args[0]), C.int64_t(len(call.Args))); !ok {
			C.tacho_program_free(program)
			return nil, fmt.Errorf("reserve scratch memory: %w", err)
		}
	}
	return &Program{program, len(calls)}, nil
}

// Start wakes the Pool's threads.
func (p *Program) Start() { p.StartCalls(0, p.calls) }

// StartCalls wakes them for the calls from first to before end.
func (p *Program) StartCalls(first, end int) {
	C.tacho_program_start(p.c, C.int64_t(first), C.int64_t(end))
}

// Wait works beside them until the step is done. If a call from a loaded
// library faults, it returns which and the signal; else the signal is zero.
func (p *Program) Wait() (call int, signal syscall.Signal) {
	fault := C.tacho_program_wait(p.c)
	return int(fault.op), syscall.Signal(fault.signal)
}

// Phases returns how many call i has.
func (p *Program) Phases(i int) int { return int(C.tacho_program_op_phases(p.c, C.int64_t(i))) }

// End returns how long after the start of a timed Program's last step call i ended.
// Call -1 ends as the first begins.
func (p *Program) End(i int) time.Duration {
	return time.Duration(C.tacho_program_op_end(p.c, C.int64_t(i)))
}

// Close frees the Program.
func (p *Program) Close() {
	if p.c != nil {
		C.tacho_program_free(p.c)
		p.c = nil
	}
}
