package kernels

import (
	"fmt"
	"time"
)

// A Device holds tensors and runs ops on them.
type Device interface {
	Info() Info

	// Activation returns the type of the temporaries of a model whose weights have type t.
	Activation(t DType) DType

	// Alloc returns a contiguous tensor with undefined contents, which lives
	// until it is freed or the Device is closed.
	Alloc(t DType, shape ...int) (Tensor, error)
	// Free takes what Alloc returned, or the data of a weight.
	Free(Tensor) error

	// LoadWeight converts src to type t, in the layout that the Device's variants read.
	LoadWeight(t DType, src WeightSource) (Weight, error)

	// Write and Read copy bytes to and from the start of a contiguous tensor.
	Write(dst Tensor, src []byte) error
	Read(dst []byte, src Tensor) error

	// Variants lists the Device's own implementations of op, best first.
	Variants(op Op) []Variant

	// Compile prepares ops that [Select] returned. The program's input is
	// copied to in, and its output from out.
	Compile(ops []Op, in, out Tensor, o Options) (Program, error)

	Close() error
}

// Usable reports whether dev can still run anything, which it may not after a kernel's fault.
func Usable(dev Device) bool {
	x, err := dev.Alloc(I32, 1)
	return err == nil && dev.Free(x) == nil
}

// Info describes a Device.
type Info struct {
	Name        string // as --device names it
	Hardware    string // such as the processor's model
	Threads     int
	Memory      int64 // bytes that were available when the Device was opened
	CacheBytes  int64 // of its largest cache; zero if unknown
	PrefillRows int   // how many rows a prefill step should have at most
	RowMajor    bool  // a weight that is not quantised lies as any other tensor does
	Graphs      bool  // it honours [Options.Graph]
	Pipelines   bool  // its programs are [Pipelined]
	Overlap     bool  // a kernel may start before the last has ended
	Carveout    *int  // the KiB of shared memory that such kernels agree on, unless that is the usual
	SyncOps     bool  // the host waits for each op
	Simulated   bool  // its times say nothing of any hardware

	// Rank is its place among the Ranks of its [Group], on all hosts. Both are zero for a Device alone.
	// The ranks of a Group have equal Memory and PrefillRows, so that they plan alike.
	Rank, Ranks int
}

// A Monitored Device can say what state its hardware is in.
type Monitored interface {
	Reading() (Reading, error)
}

// A Reading is the state of a GPU at one moment. What the GPU does not report is left out.
type Reading struct {
	Name            string   `json:"name"`
	Driver          string   `json:"driver"`
	SMClockMHz      int      `json:"sm_clock_mhz,omitzero"`
	MemoryClockMHz  int      `json:"memory_clock_mhz,omitzero"`
	PowerWatts      int      `json:"power_w,omitzero"`
	PowerLimitWatts int      `json:"power_limit_w,omitzero"`
	Celsius         int      `json:"temperature_c,omitzero"`
	Throttled       []string `json:"throttle_reasons,omitzero"` // why its clocks are held down
}

// A Variant is one implementation of an op.
type Variant struct {
	Name        string
	Unsupported string  // why it cannot run the op at hand; empty if it can
	Rounds      DType   // if set, it rounds activations to this narrower type before it multiplies them
	Saves       float64 // the share of the op's multiplications that it does without
	OnRequest   bool    // it runs only where it is forced or preferred
}

// Options tell [Device.Compile] how to run a program.
type Options struct {
	Timed bool // time each op, for [Program.Trace]
	Graph bool // the program will run often, so capture it as a graph

	NoOverlap bool // no kernel starts before the last has ended
	Threads   int  // if positive, at most so many of the Device's threads work on it
	Poison    bool // the Device's own scratch memory is NaN when a step starts

	// Observer, if set, is given each op in turn. There is then no graph, and no op is timed.
	Observer Observer
}

// A CompileError is an error of [Device.Compile] for an op that cannot run there.
type CompileError struct {
	Op     Op
	Device string
	Err    error
}

func (e *CompileError) Error() string {
	return fmt.Sprintf("compile %v on %s: %v", e.Op, e.Device, e.Err)
}

func (e *CompileError) Unwrap() error { return e.Err }

// An Observer stands around each op of a step, which it must run once. run may
// only queue the op, but what the Observer then reads of the Device is the
// op's result. It may compile and run other programs meanwhile.
type Observer interface {
	Around(op Op, run func() error) error
}

// A Program is a compiled step. A Device runs one at a time.
type Program interface {
	// Start copies in, which it does not keep, to the start of the input
	// tensor, and launches the step.
	Start(in []byte) error
	// Wait finishes the step and fills out from the start of the output tensor.
	Wait(out []byte) error
	// Trace describes the last step, op by op.
	Trace() []Span
	// DeviceTime returns how long the last step took by the Device's own
	// clock, copies included, or zero if it has none.
	DeviceTime() time.Duration
	Close() error
}

// A Pipelined Program can be queued while another step runs, so that the Device never waits for the host.
type Pipelined interface {
	Program
	// Queues reports whether this one can.
	Queues() bool
	// Queue is Start behind the one step that is running, which must be waited for first and whose
	// output tensor must start where this one's does. The feeds complete the input when that step has ended.
	Queue(in []byte, feeds []Feed) error
}

// A Feed adds a token that the running step samples to an int32 of the next step's input. [NoToken] counts as zero.
type Feed struct{ To, From int32 } // indexes of the input tensor and of the output tensor

// Queues reports whether p is a [Pipelined] that can be queued.
func Queues(p Program) bool {
	pipelined, ok := p.(Pipelined)
	return ok && pipelined.Queues()
}

// A Span is one op of a step and, in a timed program, how long it took.
type Span struct {
	Op    Op
	Time  time.Duration
	Start time.Duration // after the start of the step

	Launches []Launch // on a GPU
}

// A Launch describes that of one kernel on a GPU.
type Launch struct {
	Kernel      string
	Grid, Block [3]int
	Registers   int // of a thread; zero if unknown
	SharedBytes int // of a block, static and dynamic
}

// A Capturer is a Device that can switch an outside profiler on and off.
type Capturer interface {
	StartProfiler() error
	StopProfiler() error
}

// Ranges name spans of a goroutine's time for a profiler, as NVTX does. They
// nest, and the goroutine that pushed one must pop it.
type Ranges interface {
	Push(name string)
	Pop()
}
