package main

import (
	"encoding/json"
	"errors"
	"math"
	"strings"

	"github.com/spf13/pflag"

	"tacho/bench/autotune"
	"tacho/bench/check"
	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/kernels"
)

// engineFlags are those of every command that loads a model.
type engineFlags struct {
	flags   *pflag.FlagSet
	foreign foreignFlags
	log     logger

	model, tokenizer string
	hub              checkpoint.HubOptions
	loadFormat       string
	overrides        string
	dtype, kvDType   string
	quantization     string
	routing          string
	device           string
	threads, seed    int
	keepLayers       int
	oneRank          bool
	gpu              gpuFlags
	ranks            rankFlags
	options          engine.Options
	kernelFiles      []string
	preferred        []string
	json             bool               // verdicts are printed so
	adapt            func(kernels.Info) // if set, it adapts the options to the device

	tuning     *autotune.Options                  // nil if there is to be none
	tunedSteps func(*engine.Engine) []check.Batch // if set, the steps to autotune for

	hung func(kernels.Hang) // if set, it is told of a kernel that never returns

	whyNoGPU error // when the CPU is the default
}

var dtypes = map[string]kernels.DType{
	"half": kernels.F16, "float16": kernels.F16, "bfloat16": kernels.BF16, "bf16": kernels.BF16,
	"float": kernels.F32, "float32": kernels.F32,
	"fp8_e4m3": kernels.E4M3, "fp8_e5m2": kernels.E5M2, // of the KV cache alone
}

func addEngineFlags(flags *pflag.FlagSet) *engineFlags { return newEngineFlags(flags, false) }

func newEngineFlags(flags *pflag.FlagSet, server bool) *engineFlags {
	f := &engineFlags{flags: flags, foreign: foreignFlags{}, log: "info", loadFormat: "auto", dtype: "auto", kvDType: "auto"}
	f.options = engine.Options{PageSize: 16, MemFraction: 0.88, Kernels: map[string]string{}}
	o := &f.options
	typeNames := []string{"auto", "half", "float16", "bfloat16", "bf16", "float", "float32"}

	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	set.SortFlags = false
	annotate(set.VarPF(path(&f.model), "model-path", "", "a folder, or a hub id"), aliasesKey, "model")
	set.Var(path(&f.tokenizer), "tokenizer-path", "where the tokenizer is, if not with the model")
	addHubFlags(set, &f.hub)
	set.Var(choice(&f.loadFormat, "auto", "safetensors", "dummy"), "load-format", "auto, safetensors, or dummy for random weights")
	set.Var(value[string]{&f.overrides, "json", jsonObject}, "json-model-override-args", `replaces keys of config.json, such as '{"num_hidden_layers": 2}'`)
	set.Var(atLeast(&o.Context, 1), "context-length", "the longest sequence (default: the model's)")
	set.Var(choice(&f.dtype, typeNames...), "dtype", "of weights: float16, bfloat16 or float32; auto keeps bfloat16, and runs others as float16")
	set.Var(choice(&f.quantization, quantizationNames()...), "quantization", "fp8, mxfp4, modelopt_fp4 or w8a8_int8 quantises the weights as they are loaded; a quantised checkpoint needs no flag")
	set.Var(choice(&f.kvDType, append(typeNames, "fp8_e4m3", "fp8_e5m2")...), "kv-cache-dtype", "of keys and values: those of --dtype, fp8_e4m3 or fp8_e5m2; auto follows --dtype")
	set.Var(choice(&f.device, "cpu", "ref", "cuda"), "device", "cuda, cpu, or ref for the float64 reference (default: cuda if there is a GPU, else cpu)")
	set.Var(fraction(&o.MemFraction), "mem-fraction-static", "share of the available memory for weights and KV cache")
	set.Var(atLeast(&o.MaxTokens, 1), "max-total-tokens", "cap on the tokens in the KV cache")
	set.Var(atLeast(&o.MaxSeqs, 1), "max-running-requests", "cap on the sequences in a batch")
	set.Var(atLeast(&o.PageSize, 1), "page-size", "tokens in a page of the KV cache")
	set.Var(value[int]{&o.PrefillRows, "int", chunkSize}, "chunked-prefill-size", "most tokens in one prefill step, or -1 for no limit (default: the device's)")
	set.Var(between(&f.seed, 0, math.MaxInt), "random-seed", "of random prompts, dummy weights and sampling")
	set.Var(value[logger]{&f.log, "string", logLevel}, "log-level", "info, warning or error")
	f.gpu.addSGLangs(set)
	f.addRanks(set)
	usual(set)
	f.gpu.addOurs(set)
	set.Var(upTo(&f.threads, 1024), "threads", "CPU threads, of all ranks together (default: all that this process may use)")
	set.Var(forcedKernels(o.Kernels), "kernel", "forces variants, such as attn_decode=plain or all=avx2")
	set.Var(pathList{&f.kernelFiles}, "kernel-file", "your own variants, used wherever they fit: .c for the CPU; .cu, .py (Triton), .so (TVM-FFI), .ptx or .cubin for CUDA")
	set.Var(nameList{pathList{&f.preferred}}, "prefer-kernel", "built-in variants to use wherever they fit, such as cublaslt_fp8")
	set.Var(choice(&f.routing, "model", "uniform", "skewed"), "expert-routing", "model, uniform or skewed: how dummy weights choose experts (default: uniform)")
	last(set, "kernel-file", "prefer-kernel", "expert-routing")
	f.foreign.add(set, server)

	flags.SortFlags = false
	flags.AddFlagSet(set)
	return f
}

func addHubFlags(flags *pflag.FlagSet, o *checkpoint.HubOptions) {
	flags.StringVar(&o.Revision, "revision", "", "branch, tag or commit on the hub")
	flags.Var(path(&o.CacheDir), "download-dir", "where downloads go (default: the cache of huggingface_hub)")
}

func jsonObject(text string) (string, error) {
	var object map[string]any
	if json.Unmarshal([]byte(text), &object) != nil || object == nil {
		return "", errors.New("it must be a JSON object")
	}
	return text, nil
}

func chunkSize(text string) (int, error) {
	if text == "-1" {
		return math.MaxInt32, nil
	}
	return intIn(1, math.MaxInt32)(text)
}

func logLevel(text string) (logger, error) {
	level, err := choice(nil, logLevels...).parse(strings.ToLower(text))
	return logger(level), err
}

// settle judges the flags together, once they are parsed.
func (f *engineFlags) settle() error {
	f.hub.Progress = f.log.progress()
	f.options.DType, f.options.KVDType = dtypes[f.dtype], dtypes[f.kvDType]
	f.options.MatrixType = quantizations[f.quantization].matrices
	if err := f.foreign.judge(f.flags, f.log, f.ranks.Ranks); err != nil {
		return err
	}
	if err := f.settlePart(); err != nil {
		return err
	}
	return f.settleNodes()
}

func (f *engineFlags) float8KV() bool { return dtypes[f.kvDType].Size() == 1 }

// quantized names all that the flags quantise, or nothing.
func (f *engineFlags) quantized() string {
	switch {
	case !f.float8KV():
		return f.quantization
	case f.quantization == "":
		return f.kvDType + " KV"
	}
	return f.quantization + " and " + f.kvDType + " KV"
}

func (f *engineFlags) ignore(reason string, names ...string) { f.log.ignore(f.flags, reason, names...) }
