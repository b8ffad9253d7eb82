package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/pflag"

	"tacho/bench"
	"tacho/kernels"
	"tacho/kernels/cuda"
)

// profileFlags are those of bench --profile.
type profileFlags struct {
	on, shapes, merge bool
	activities        []string
	stage, prefix     string
	start, steps      int
}

func (p *profileFlags) add(flags *pflag.FlagSet) {
	p.activities, p.stage, p.prefix = []string{"CPU", "GPU"}, "all", "profile"
	flags.BoolVar(&p.on, "profile", false, "also trace each case, into SGLANG_TORCH_PROFILER_DIR or /tmp, and print its roofline")
	flags.BoolVar(&p.shapes, "profile-record-shapes", false, "put each operand's shape in the traces")
	flags.Var(choices(&p.activities, "CPU", "GPU", "CUDA_PROFILER"), "profile-activities",
		"CPU for the host's work and GPU for the device's; or CUDA_PROFILER, to bracket the steps for nsys or ncu instead")
	flags.Var(choice(&p.stage, "all", "prefill", "decode"), "profile-stage", "all, prefill or decode")
	annotate(flags.VarPF(path(&p.prefix), "profile-filename-prefix", "", "the start of each trace file's name"), aliasesKey, "profile-prefix")
}

func (p *profileFlags) addRare(flags *pflag.FlagSet) {
	p.steps = 1
	flags.Var(atLeast(&p.start, 0), "profile-start-step", "the first decode step to trace, from 0 (default: half of --output-len)")
	flags.Var(atLeast(&p.steps, 1), "profile-steps", "decode steps to trace")
	flags.BoolVar(&p.merge, "merge-profiles", false, "also write the traces of all ranks as one")
	last(flags, "merge-profiles")
}

func (p *profileFlags) settle(f *engineFlags) (o bench.Profiling, err error) {
	has := func(activity string) bool { return slices.Contains(p.activities, activity) }
	o.Brackets = p.on && has("CUDA_PROFILER")
	const noNVTX = "this build of tacho has no NVTX ranges; `make cuda` builds one that has, for --device cpu too"
	switch ranges := cuda.NVTX(); {
	case ranges != nil && (o.Brackets || profilerAttached()):
		o.Ranges = ranges
	case o.Brackets:
		return o, usagef("--profile-activities CUDA_PROFILER is not supported: %s", noNVTX)
	case profilerAttached():
		f.log.warnf("a profiler is attached, but %s", noNVTX)
	}
	if !p.on {
		f.ignore("it applies only with --profile", "profile-record-shapes", "profile-activities", "profile-stage", "profile-filename-prefix", "merge-profiles",
			"profile-start-step", "profile-steps")
		return o, nil
	}
	o.Prefill, o.Decode = p.stage != "decode", p.stage != "prefill"
	if o.Steps = p.steps; f.flags.Changed("profile-start-step") {
		o.StartStep = &p.start
	}
	if o.Brackets {
		f.ignore("CUDA_PROFILER writes no file", "profile-record-shapes", "profile-filename-prefix", "merge-profiles")
		if has("CPU") || has("GPU") {
			f.log.warnf("the activities CPU and GPU are ignored: CUDA_PROFILER overrides them")
		}
		return o, nil
	}
	o.HostWork, o.DeviceWork, o.Shapes, o.Prefix = has("CPU"), has("GPU"), p.shapes, p.prefix
	o.Merge = p.merge
	if !strings.HasPrefix(p.prefix, "/") {
		var dir string
		dir, err = traceDir("")
		o.Prefix = strings.TrimSuffix(dir, "/") + "/" + p.prefix
	}
	return o, err
}

// printCommands shows how to run this command line under nsys, and one op of it under ncu.
func (p *profileFlags) printCommands(dev kernels.Info, decodes bool, drafts int) {
	if !p.on || cuda.NVTX() == nil || profilerAttached() {
		return
	}
	tacho := append(slices.Clone(os.Args), "--profile-activities", "CUDA_PROFILER", "--result-filename=")
	show := func(what, tool string, more ...string) {
		fmt.Fprintf(&stdout, "\n%s:\n  %s %s\n", what, tool, shellescape.QuoteCommand(slices.Concat(tacho, more)))
	}
	if dev.Name != "cuda" {
		show("To see these steps in Nsight Systems", "nsys profile --trace=nvtx --output=tacho --force-overwrite=true")
		return
	}
	show("To see these steps in Nsight Systems", "nsys profile --trace=cuda,nvtx --cuda-graph-trace=node "+
		"--capture-range=cudaProfilerApi --capture-range-end=repeat --output=tacho --force-overwrite=true")
	op := "attn_decode"
	if p.stage == "prefill" || !decodes {
		op = "attn_prefill"
	} else if drafts > 1 {
		op = "attn_verify"
	}
	show("To see one op in Nsight Compute (any layer and op can be named)",
		fmt.Sprintf("ncu --profile-from-start off --nvtx --nvtx-include 'layer 0/%s' --set full --export %[1]s --force-overwrite", op), "--disable-cuda-graph")
}
