package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/enginetest"
	"tacho/kernels"
	"tacho/scheduler"
)

func TestWindowedTraffic(t *testing.T) {
	// Mistral has a window of its own, and Gemma in every other layer, with another rope.
	for name, rounds := range map[string]int{"llama": 12, "mistral": 4, "gemma3": 4} {
		t.Run(name, func(t *testing.T) {
			dev := device(t, "cpu")
			enginetest.WindowedTraffic(t, dev, dev, fixture(t, name, ""), rounds)
		})
	}
	t.Run("ref", func(t *testing.T) {
		enginetest.WindowedTraffic(t, device(t, "ref"), device(t, "cpu"), fixture(t, "gpt2", ""), 4)
	})
	t.Run("two ranks", func(t *testing.T) {
		enginetest.WindowedTraffic(t, group(t, "cpu", 2), device(t, "cpu"), fixture(t, "llama", ""), 4)
	})
}

// With one layer, a position's logits depend on just the tokens that it sees.
func TestWhatATokenSees(t *testing.T) {
	const prompt, length = 7, 12
	for _, kv := range []kernels.DType{kernels.F32, kernels.BF16, kernels.E4M3} {
		for sinks, want := range map[int]string{
			0: "6:[2 3 4 5 6] 7:[3 4 5 6 7] 11:[7 8 9 10 11] ",
			2: "6:[0 1 2 3 4 5 6] 7:[0 1 5 6 7] 11:[0 1 9 10 11] ",
		} {
			e := load(t, "cpu", fixture(t, "llama", `{"num_hidden_layers": 1}`),
				engine.Options{DType: kernels.F32, KVDType: kv, Windows: []int{5}, Sinks: sinks, PageSize: 3, MaxTokens: 64, Poison: true})
			ids, seen := tokens(3, length), make([][]int, length)
			for changed := range ids {
				other := slices.Clone(ids)
				other[changed] = (other[changed] + 1) % 384
				both := logits(t, e, 0, length-prompt, ids, other)
				for i := range ids {
					if !(distance(both[0][i:i+1], both[1][i:i+1]) <= float32Noise) {
						seen[i] = append(seen[i], changed)
					}
				}
			}
			if got := fmt.Sprintf("6:%v 7:%v 11:%v ", seen[6], seen[7], seen[11]); got != want {
				t.Errorf("with %d sinks in %v, positions see %s, want %s", sinks, kv, got, want)
			}
		}
	}
}

func TestOnlyPagesThatNoLayerSeesAreFreed(t *testing.T) {
	for want, o := range map[int]engine.Options{
		8:  {Windows: []int{8}},
		12: {Windows: []int{8}, Sinks: 2},
		16: {Windows: []int{4, 16}},
		40: {Windows: []int{8, 1 << 62}},
	} {
		o.PageSize, o.MaxTokens, o.Policy = 4, 64, scheduler.GuaranteedNoEvict
		e := load(t, "cpu", fixture(t, "llama", ""), o)
		seq, err := e.Add(engine.Request{Prompt: tokens(1, 30), NewTokens: 20})
		must(t, err)
		for seq.Computed < 40 {
			must(t, e.Step())
		}
		if got := e.Load().UsedTokens; got != want {
			t.Errorf("windows of %v with %d sinks keep %d of 40 tokens, want %d", o.Windows, o.Sinks, got, want)
		}
	}
}

func TestAStepWithSinksAllocatesNothing(t *testing.T) {
	wantNoAllocations(t, load(t, "cpu", fixture(t, "llama", ""), engine.Options{Windows: []int{8, 12}, Sinks: 2, PageSize: 2}))
}

func TestBadWindowsAreRefused(t *testing.T) {
	for want, o := range map[string]engine.Options{
		"3 values, but the model only 2 layers": {Windows: []int{4, 4, 4}},
		"a value of 0":                          {Windows: []int{4, 0}},
		"is -1":                                 {Sinks: -1},
		"layer 1's window of 4":                 {Windows: []int{9, 4}, Sinks: 4},
		"layer 0's window of 20":                {Windows: []int{99}, Sinks: 20},
		"no prefix can be reused":               {Windows: []int{9}, Sinks: 4, ReusePrefixes: true},
		"multiple of 4 bytes":                   {Windows: []int{9}, Sinks: 4, KVDType: kernels.E4M3},
	} {
		_, err := engine.Plan(fixture(t, "mistral", `{"head_dim": 6}`).Config, kernels.Info{Memory: 1 << 30}, o)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gives %v, want %q", o, err, want)
		}
	}
}

// BenchmarkWindow times a decode step of 16 sequences, 4,096 tokens or more into each, on two layers of a real model.
func BenchmarkWindow(b *testing.B) {
	const seqs, prompt = 16, 4096
	ckpt, err := checkpoint.Open(b.Context(), "meta-llama/Llama-3.2-1B", checkpoint.Options{Dummy: true, Overrides: `{"num_hidden_layers": 2, "vocab_size": 384}`})
	must(b, err)
	for _, o := range []engine.Options{{Windows: []int{ckpt.Config.Context}}, {Windows: []int{1024}}, {Windows: []int{1024}, Sinks: 4}, {Windows: []int{1024}, Sinks: 128}} {
		b.Run(fmt.Sprintf("window=%d/sinks=%d", o.Windows[0], o.Sinks), func(b *testing.B) {
			o.MaxTokens = seqs * (prompt + 64)
			e := load(b, "cpu", ckpt, o)
			must(b, e.FillCache(slices.Repeat([]int{prompt + 64}, seqs)...))
			for b.Loop() {
				if e.Idle() {
					for range seqs {
						_, err := e.Add(engine.Request{Prompt: make([]int32, prompt), NewTokens: 64, Forced: []int32{0}, Prefilled: true})
						must(b, err)
					}
				}
				must(b, e.Step())
			}
		})
	}
}
