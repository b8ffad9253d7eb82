package main

import (
	"context"
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/pflag"

	"tacho/engine"
	"tacho/engine/model"
	"tacho/kernels"
	"tacho/kernels/cpu"
	"tacho/kernels/cuda"
	"tacho/kernels/ref"
)

const maxRanks = 1024

// rankFlags say how many devices share a model, and where they are.
type rankFlags struct {
	cuda.Topology

	spansNodes bool     // the command can run on several hosts
	shapesOnly bool     // it needs only one rank's shapes, and so only one GPU
	digests    []string // of what it has read, which all nodes must agree on
}

func (f *engineFlags) addRanks(flags *pflag.FlagSet) {
	r := &f.ranks
	r.Topology, f.options.ExpertRanks = cuda.Topology{Ranks: 1, GPUStep: 1, Nodes: 1, Timeout: nodeTimeout}, 1
	annotate(flags.VarPF(upTo(&r.Ranks, maxRanks), "tp-size", "", "ranks that share the model: GPUs, or groups of CPU threads"), aliasesKey, "tensor-parallel-size")
	annotate(flags.VarPF(upTo(&f.options.ExpertRanks, maxRanks), "ep-size", "", "sets that the experts are dealt into, among those ranks"), aliasesKey, "ep", "expert-parallel-size")
	flags.Var(upTo(&r.GPUStep, maxRanks), "gpu-id-step", "from one rank's GPU to the next")
	flags.Var(upTo(&r.Nodes, maxRanks), "nnodes", "for bench and check, hosts that the ranks are spread over")
	flags.Var(atLeast(&r.Node, 0), "node-rank", "this host's number among them, from 0")
	flags.StringVar(&r.Address, "dist-init-addr", "", "`HOST:PORT` on which node 0 waits for the others")
	annotate(flags.Lookup("dist-init-addr"), aliasesKey, "nccl-init-addr")
	annotate(flags.VarPF(secondsValue{&r.Timeout}, "dist-timeout", "", "seconds for all the nodes to arrive"), tierKey, tierRare)
}

// checkRanks refuses sizes that the model cannot be split into, before any device is opened.
func (f *engineFlags) checkRanks(c model.Config) error {
	if f.ranks.Ranks == 1 && f.options.ExpertRanks == 1 && !f.oneRank {
		return nil
	}
	if _, err := engine.Plan(c, kernels.Info{Ranks: f.ranks.Ranks}, f.options); err != nil {
		return usageError{err}
	}
	return nil
}

func (f *engineFlags) ignorePinning() {
	if pinsRanks() {
		f.log.warnf("%s is ignored: only the ranks of --device cpu are pinned; taskset or numactl can confine the process", affinityVariable)
	}
}

// openGPUs opens one GPU, or this host's ranks of a group.
func (f *engineFlags) openGPUs(ctx context.Context) (dev kernels.Device, err error) {
	t := f.ranks.Topology
	if t.Ranks <= 1 || f.ranks.shapesOnly {
		if dev, err = cuda.Open(f.gpu.Options); err == nil {
			f.ignore("the run is on one GPU", "gpu-id-step")
		}
		return dev, err
	}
	if t.Nodes > 1 {
		if t.Settings, err = f.sharedSettings(); err != nil {
			return nil, err
		}
		f.log.infof("node %d of %d meets the others at %s", t.Node, t.Nodes, t.Address)
	}
	return cuda.OpenGroup(ctx, f.gpu.Options, t)
}

// openOnHost opens the CPU or the reference, as one device or as ranks that share the threads.
func (f *engineFlags) openOnHost() (kernels.Device, error) {
	ranks := max(f.ranks.Ranks, 1)
	if f.threads%ranks != 0 {
		return nil, usagef("--threads %d is for all ranks together, and cannot be shared evenly among --tp-size %d; use a multiple of that", f.threads, ranks)
	}
	if cores := runtime.GOMAXPROCS(0); ranks > cores && !f.ranks.shapesOnly {
		f.log.warnf("%d ranks wait for each other on %d cores, so their times say little", ranks, cores)
	}
	o := cpu.Options{Threads: f.threads, Pin: pinsRanks(), NoSelfCheck: f.gpu.NoSelfCheck, Warnings: os.Stderr, Hung: f.gpu.Hung}
	switch {
	case f.device == "ref" && ranks == 1:
		return ref.Open(ref.Options{Threads: f.threads})
	case f.device == "ref":
		return ref.OpenGroup(ref.Options{Threads: f.threads}, ranks)
	case ranks == 1:
		return cpu.Open(o)
	}
	return cpu.OpenGroup(o, ranks)
}

// describeRanks returns what follows a device's name where it has several ranks.
func describeRanks(ranks, nodes int) string {
	switch {
	case nodes > 1:
		return fmt.Sprintf("; ranks: %d, on %d nodes", ranks, nodes)
	case ranks > 1:
		return fmt.Sprintf("; ranks: %d", ranks)
	}
	return ""
}
