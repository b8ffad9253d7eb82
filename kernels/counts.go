package kernels

// A Counter is a Device that can count what decides the speed of an op's kernels. docs/reference/op.md defines each count.
type Counter interface {
	// Count runs an op that [Select] returned, once. With skipProducts, simulated tensor cores
	// add nothing to their sums, which changes no count unless those decide a branch or an address.
	Count(op Op, skipProducts bool) (Counts, error)
}

// Counts are those of one op.
type Counts struct {
	Launches []LaunchCounts `json:"launches"`
	Partial  bool           `json:"-"`                // some of its work has no Requests
	Unknown  []string       `json:"unknown,omitzero"` // what could not be counted, and why
}

// LaunchCounts are those of one kernel's launch. What is nil is unknown.
type LaunchCounts struct {
	Kernel      string       `json:"kernel"`
	Blocks      int          `json:"blocks"`
	Threads     int          `json:"threads"`
	SharedBytes int          `json:"shared_bytes"`
	Code        *MachineCode `json:"machine_code"`
	Occupancy   *Occupancy   `json:"occupancy"`
	Requests    *Requests    `json:"requests"`
}

// MachineCode is what the assembler made of a kernel.
type MachineCode struct {
	Registers  int  `json:"registers"`
	StackBytes int  `json:"stack_bytes"` // which hold any spills
	SpillBytes *int `json:"spill_bytes"` // nil if there is a stack, and no report says what is in it
	WGMMAs     int  `json:"wgmmas"`
	// Serialised says why each wgmma is waited for before the next starts. It is empty if they overlap.
	Serialised string `json:"serialised,omitzero"`
}

// Occupancy is how much of a launch a GPU holds at a time.
type Occupancy struct {
	Blocks    int      `json:"blocks_per_sm"`
	Warps     int      `json:"warps_per_sm"`
	LimitedBy []string `json:"limited_by"`
	SMs       int      `json:"sms"`
	Waves     float64  `json:"waves"`
}

// Requests are what a launch asked of memory and of the tensor cores.
type Requests struct {
	Global       map[string]Traffic `json:"global"` // by operand, or [Scratch] or [OtherMemory]
	Shared       []SharedAccess     `json:"shared"`
	MultiplyAdds int64              `json:"tensor_multiply_adds"`
}

// The names of global memory that is no operand.
const (
	Scratch     = "scratch"
	OtherMemory = "other"
)

// SectorBytes is the size of the pieces in which a GPU moves global memory.
const SectorBytes = 32

// Traffic is that of some global memory.
type Traffic struct {
	Read    Amount `json:"read"`
	Written Amount `json:"written"`
}

// An Amount counts each byte and sector once for every instruction of a warp that asks for it.
type Amount struct {
	Bytes   int64 `json:"bytes"`
	Sectors int64 `json:"sectors"`
}

// Plus returns the sum of two.
func (t Traffic) Plus(u Traffic) Traffic {
	return Traffic{Amount{t.Read.Bytes + u.Read.Bytes, t.Read.Sectors + u.Read.Sectors}, Amount{t.Written.Bytes + u.Written.Bytes, t.Written.Sectors + u.Written.Sectors}}
}

// A SharedAccess sums up one line's instructions of one form. Wavefronts above the least are bank conflicts.
type SharedAccess struct {
	Line        string `json:"line"`
	Instruction string `json:"instruction"`
	Runs        int64  `json:"runs"` // by warps
	Wavefronts  int64  `json:"wavefronts"`
	Least       int64  `json:"least"`
	MainLoop    bool   `json:"main_loop"`
}
