package engine_test

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/enginetest"
	"tacho/engine/runner"
	"tacho/kernels"
)

func TestASteadyDecodeStepAllocatesNothing(t *testing.T) {
	for _, model := range []string{"qwen3", "qwen3-moe"} {
		t.Run(model, func(t *testing.T) {
			wantNoAllocations(t, load(t, "cpu", fixture(t, model, ""), engine.Options{PageSize: 2}))
		})
	}
}

func wantNoAllocations(t *testing.T, e *engine.Engine) {
	request := engine.Request{Prompt: tokens(1, 5), NewTokens: 100, Sampling: runner.Sampling{Temperature: 1, TopP: 0.9}}
	generate(t, e, request, request)
	if enginetest.Allocations(func() {
		for range 2 {
			_, err := e.Add(request)
			must(t, err)
		}
	}) == nil {
		t.Fatal("not even new requests are seen to allocate")
	}
	steps := func() {
		for range 45 {
			must(t, e.Step())
		}
	}
	steps()
	if found := enginetest.Allocations(steps); found != nil || e.Idle() {
		t.Errorf("45 steps allocate in %v, and leave the load %+v", found, e.Load())
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	e := load(t, "cpu", fixture(t, "gpt2", ""), engine.Options{MaxTokens: 200})
	one := []int32{1}
	for want, r := range map[string]engine.Request{
		"no tokens":                 {NewTokens: 1},
		"at least one":              {Prompt: one},
		"id 384 is outside":         {Prompt: []int32{384}, NewTokens: 1},
		"id -1 is outside":          {Prompt: one, Forced: []int32{-1}, NewTokens: 2},
		"257 positions":             {Prompt: one, NewTokens: 257},
		"the context has 256":       {Prompt: tokens(1, 5), NewTokens: math.MaxInt},
		"needs 201 tokens":          {Prompt: one, NewTokens: 200},
		"Temperature:NaN":           {Prompt: one, NewTokens: 1, Sampling: runner.Sampling{Temperature: math.NaN()}},
		"TopP:1.5":                  {Prompt: one, NewTokens: 1, Sampling: runner.Sampling{TopP: 1.5}},
		"positions of a probe must": {Prompt: one, NewTokens: 1, Probe: &runner.Probe{Positions: []int{1, 0}}},
		"needs its first new token": {Prompt: one, NewTokens: 2, Prefilled: true},
	} {
		if _, err := e.Add(r); err == nil || !strings.Contains(err.Error(), want) || !e.Idle() {
			t.Errorf("got %v, want %q", err, want)
		} else if early := e.Admits(&r); early == nil || early.Error() != err.Error() {
			t.Errorf("Admits gives %v, but Add %v", early, err)
		}
	}
}

// cramped is a device with little memory, which counts what it is asked to load.
type cramped struct {
	kernels.Device
	memory int64
	loads  *int
}

func (d cramped) Info() kernels.Info {
	info := d.Device.Info()
	info.Memory = d.memory
	return info
}

func (d cramped) LoadWeight(t kernels.DType, src kernels.WeightSource) (kernels.Weight, error) {
	*d.loads++
	return d.Device.LoadWeight(t, src)
}

func TestWhatDoesNotFitIsRefusedFirst(t *testing.T) {
	loads := 0
	_, err := engine.Open(t.Context(), cramped{device(t, "cpu"), 400_000, &loads}, fixture(t, "llama", ""), engine.Options{})
	if err == nil || !strings.Contains(err.Error(), "does not fit in memory") || loads > 0 {
		t.Errorf("got %v after %d loads", err, loads)
	}

	e := loadOn(t, cramped{device(t, "cpu"), 2_000_000, &loads}, fixture(t, "llama", ""), engine.Options{})
	_, err = e.Add(engine.Request{Prompt: tokens(1, 1000), NewTokens: 1})
	must(t, err)
	if err := e.Step(); err == nil || !strings.Contains(err.Error(), "lower PrefillRows") || !e.Idle() {
		t.Errorf("got %v", err)
	}
	generate(t, e, engine.Request{Prompt: tokens(1, 10), NewTokens: 2}) // and the engine goes on
}

func TestPlanSizesThePool(t *testing.T) {
	c := fixture(t, "llama", "").Config
	const weights, perToken = 2 * 196928, 2 * 2 * 2 * 64 * 2
	dev := kernels.Info{Memory: 2 * (weights + 1000*perToken)}
	for _, tc := range []struct {
		o             engine.Options
		tokens, pages int
	}{
		{engine.Options{MemFraction: 0.5, PageSize: 10}, 990, 99},
		{engine.Options{MemFraction: 0.5, PageSize: 10, MaxTokens: 5000}, 990, 99},
		{engine.Options{MemFraction: 0.5, PageSize: 10, MaxTokens: 105, MaxSeqs: 3}, 105, 13},
		{engine.Options{MemFraction: 0.1}, 0, 0},
	} {
		b, err := engine.Plan(c, dev, tc.o)
		if err != nil || b.MaxTokens != tc.tokens || b.Pages != tc.pages || b.WeightBytes != weights || b.KVBytesPerToken != perToken {
			t.Errorf("%+v: got %+v (%v), want %d tokens in %d pages", tc.o, b, err, tc.tokens, tc.pages)
		}
	}
}

// The counts are those of transformers for each model's published config.
func TestBuiltInShapesHaveTheirParameters(t *testing.T) {
	counts := map[string]int64{
		"Llama-2-7b": 6738415616, "Llama-3-8B": 8030261248, "Llama-3.1-8B": 8030261248, "Llama-3.1-70B": 70553706496,
		"Llama-3.2-1B": 1235814400, "Llama-3.2-3B": 3212749824, "TinyLlama-1.1B": 1100048384, "SmolLM2-135M": 134515008,
		"Mistral-7B-v0.1": 7241732096, "Mistral-7B-Instruct-v0.3": 7248023552, "Qwen2.5-0.5B": 494032768, "Qwen2.5-7B": 7615616512,
		"Qwen3-0.6B": 596049920, "Qwen3-8B": 8190735360, "Qwen3-32B": 32762123264, "gpt2": 124439808,
		"gemma-3-1b-it": 999885952,
		"Mixtral-8x7B":  46702792704, "Qwen3-30B-A3B": 30532122624,
		"Qwen3-Next-80B": 79674391296, "Qwen3.5-27B": 26895998464, "Qwen3.5-35B-A3B": 34660610688, "gpt-oss-20b": 20914757184, "gpt-oss-120b": 116829156672,
		"DeepSeek-V3": 671026404352, "DeepSeek-R1": 671026404352, "DeepSeek-V3.2": 671877929216, "DeepSeek-V4-Flash": 284332230231, "GLM-5.2": 743377000704,
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	for _, id := range checkpoint.BuiltInIDs() {
		ckpt, err := checkpoint.Open(t.Context(), id, checkpoint.Options{Dummy: true})
		must(t, err)
		b, err := engine.Plan(ckpt.Config, kernels.Info{}, engine.Options{})
		must(t, err)
		var want int64
		for _, name := range slices.Sorted(maps.Keys(counts)) { // so a longer name comes later
			if strings.Contains(id, name) {
				want = counts[name]
			}
		}
		if b.Parameters != want {
			t.Errorf("%s has %d parameters, want %d", id, b.Parameters, want)
		}
	}
}

// overflowing is a device whose vectors are infinite.
type overflowing struct{ kernels.Device }

func (d overflowing) LoadWeight(t kernels.DType, src kernels.WeightSource) (kernels.Weight, error) {
	if src[0].Cols == 0 {
		src[0].Mean = 1e6
	}
	return d.Device.LoadWeight(t, src)
}

func TestLogitsThatAreNotFiniteFailTheStep(t *testing.T) {
	onEachDevice(t, func(t *testing.T, name string) {
		e := loadOn(t, overflowing{device(t, name)}, fixture(t, "llama", "{}"), engine.Options{DType: kernels.F16})
		_, err := e.Add(engine.Request{Prompt: tokens(1, 5), NewTokens: 3})
		must(t, err)
		if err := e.Step(); !errors.Is(err, engine.ErrNotFinite) {
			t.Errorf("got %v", err)
		}
	})
}

// It can fail only on processors that round by default.
func TestFinerTypesThanBFloat16AreNotRounded(t *testing.T) {
	for _, dtype := range []kernels.DType{kernels.F16, kernels.F32} {
		e := load(t, "cpu", fixture(t, "qwen3-fp8", ""), engine.Options{DType: dtype})
		generate(t, e, engine.Request{Prompt: tokens(1, 20), NewTokens: 2})
		if got := e.Runner.RoundedInputs(); got != 0 {
			t.Errorf("in %v, inputs are rounded to %v", dtype, got)
		}
	}
}
