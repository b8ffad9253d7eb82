// Package runner runs the steps that a scheduler has planned.
//
// It owns a model's weights and state on a device, compiles a program for each
// shape of step, and packs each step into its program's input. It decides nothing
// about sequences, and changes none. If the device is a [kernels.Group], each
// rank has a shard of the model and of its state, and all take every step together.
//
// A Runner is not safe for concurrent use.
package runner

import (
	"cmp"
	"errors"

	"tacho/engine/checkpoint"
	"tacho/engine/model"
	"tacho/kernels"
	"tacho/kvcache"
	"tacho/scheduler"
)

// Options say what a Runner runs, and how. None has a default.
type Options struct {
	Config         model.Config
	Outlines       []*model.Outline // of each rank, on all hosts
	DType, KVDType kernels.DType

	Pool    *kvcache.Pool // the scheduler's, which the Runner only reads
	Limits  scheduler.Limits
	Context int
	Windows Windows
	// Room returns the bytes that a rank has left for activations.
	Room func() int64

	DecodeBatches []int
	Eager         bool
	Kernels       map[string]string
	Preferred     []string
	Exact         bool
	Program       kernels.Options    // of every program; its Threads are those of all ranks together
	Observers     []kernels.Observer // for the first so many ranks of this process
}

// A Runner is a model on a device.
type Runner struct {
	o      Options
	dev    kernels.Device      // the first rank's
	ranks  []*rank             // of this process
	remote []*rank             // outlines of those on other hosts
	files  *checkpoint.Weights // if they are kept
	parent *Runner             // of a fork

	workspace    *workspace
	compilations int
	ran          variants
	rounded      kernels.DType
	reasons      map[string]string // by preferred variant, why it could not run an op

	running, queued Step // on the device, if they have programs

	// These are reused, so that a steady step allocates nothing.
	staging, received []byte
	sampled           []int32
	feeds             []kernels.Feed
}

// Outline returns a Runner whose tensors have no memory. It can record steps, and runs them once it is loaded.
func Outline(dev kernels.Device, o Options) *Runner {
	r := &Runner{o: o, dev: dev, workspace: newWorkspace(dev), ran: variants{}, reasons: map[string]string{}}
	members, first := kernels.Members(dev), dev.Info().Rank
	for i, outline := range o.Outlines {
		if i >= first && i < first+len(members) {
			r.ranks = append(r.ranks, r.outlineRank(members[i-first], outline))
		} else {
			r.remote = append(r.remote, r.outlineRank(dev, outline))
		}
	}
	return r
}

// Device returns the one that the model is on, which may be a [kernels.Group].
func (r *Runner) Device() kernels.Device { return r.dev }

// Info describes that device as the Options let it run. Of a group it describes
// the first rank in this process, but counts the threads of all.
func (r *Runner) Info() kernels.Info {
	info := r.dev.Info()
	info.Overlap, info.Threads = info.Overlap && !r.o.Program.NoOverlap, 0
	for _, rank := range r.ranks {
		has := rank.dev.Info().Threads
		info.Threads += min(has, cmp.Or(r.threads(), has))
	}
	return info
}

// threads returns the most that a rank may use, or zero for all that it has.
func (r *Runner) threads() int {
	if r.o.Program.Threads <= 0 {
		return 0
	}
	return max(r.o.Program.Threads/len(r.ranks), 1)
}

// Nodes returns how many hosts the ranks are on. Each has a Runner of its own,
// and all must be given the same steps, whatever their clocks say.
func (r *Runner) Nodes() int { return len(r.o.Outlines) / len(r.ranks) }

// Reading returns the state of the device's hardware, or nil if it is not [kernels.Monitored].
func (r *Runner) Reading() (*kernels.Reading, error) {
	monitored, ok := r.dev.(kernels.Monitored)
	if !ok {
		return nil, nil
	}
	reading, err := monitored.Reading()
	if err != nil {
		return nil, err
	}
	return &reading, nil
}

// Close frees the programs and their temporaries, and what a fork does not share.
func (r *Runner) Close() error {
	r.Abandon()
	err := r.workspace.drop(r.ranks, func(owner *Runner) bool { return owner == r })
	for _, rank := range r.ranks {
		for _, x := range rank.owned {
			err = errors.Join(err, rank.dev.Free(x))
		}
		rank.owned = nil
	}
	if r.files != nil {
		err, r.files = errors.Join(err, r.files.Close()), nil
	}
	if len(r.workspace.programs) == 0 {
		r.workspace.workers.stop()
	}
	return err
}
