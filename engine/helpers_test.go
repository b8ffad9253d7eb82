package engine_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/runner"
	"tacho/kernels"
	"tacho/kernels/cpu"
	"tacho/kernels/ref"
	"tacho/scheduler"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func device(t testing.TB, name string) kernels.Device {
	t.Helper()
	open := func() (kernels.Device, error) { return cpu.Open(cpu.Options{NoSelfCheck: true}) }
	if name == "ref" {
		open = func() (kernels.Device, error) { return ref.Open(ref.Options{}) }
	}
	dev, err := open()
	must(t, err)
	t.Cleanup(func() { must(t, dev.Close()) })
	return dev
}

func load(t testing.TB, name string, ckpt *checkpoint.Checkpoint, o engine.Options) *engine.Engine {
	t.Helper()
	return loadOn(t, device(t, name), ckpt, o)
}

func loadOn(t testing.TB, dev kernels.Device, ckpt *checkpoint.Checkpoint, o engine.Options) *engine.Engine {
	t.Helper()
	e, err := engine.Open(t.Context(), dev, ckpt, o)
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	return e
}

// fixture opens a checkpoint of testdata. With overrides, its weights are dummies.
func fixture(t testing.TB, name, overrides string) *checkpoint.Checkpoint {
	t.Helper()
	ckpt, err := checkpoint.Open(t.Context(), "../testdata/models/"+name, checkpoint.Options{Overrides: overrides, Dummy: overrides != ""})
	must(t, err)
	return ckpt
}

func onEachDevice(t *testing.T, test func(t *testing.T, device string)) {
	for _, name := range []string{"cpu", "ref"} {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

func tokens(seed uint64, n int) []int32 {
	rng, ids := rand.New(rand.NewPCG(seed, 0)), make([]int32, n)
	for i := range ids {
		ids[i] = rng.Int32N(384)
	}
	return ids
}

// generate runs requests together, and returns their new tokens.
func generate(t testing.TB, e *engine.Engine, requests ...engine.Request) (made [][]int32) {
	t.Helper()
	var seqs []*scheduler.Seq
	for _, r := range requests {
		seq, err := e.Add(r)
		must(t, err)
		seqs = append(seqs, seq)
	}
	for !e.Idle() {
		must(t, e.Step())
	}
	for _, seq := range seqs {
		made = append(made, seq.Tokens[seq.PromptLen:])
	}
	return made
}

// logits runs sequences together, decoding the last tokens of each, and returns every position's logits.
func logits(t testing.TB, e *engine.Engine, cut, decoded int, seqs ...[]int32) (all [][][]float32) {
	t.Helper()
	var requests []engine.Request
	for _, ids := range seqs {
		n, probe := len(ids)-decoded, &runner.Probe{}
		for i := range ids {
			probe.Positions = append(probe.Positions, i)
		}
		requests = append(requests, engine.Request{Prompt: ids[:n], Forced: ids[n:], Drafts: true, NewTokens: decoded + 1, Cut: cut, Probe: probe})
	}
	generate(t, e, requests...)
	for i, r := range requests {
		if all = append(all, r.Probe.Logits); len(r.Probe.Logits) != len(seqs[i]) {
			t.Fatalf("%d rows of logits for %d tokens", len(r.Probe.Logits), len(seqs[i]))
		}
	}
	return all
}

// distance returns the largest difference between two sets of rows, or NaN.
func distance(a, b [][]float32) (worst float64) {
	for i := range a {
		for j := range a[i] {
			worst = max(worst, math.Abs(float64(a[i][j]-b[i][j])))
		}
	}
	return worst
}

// float32Noise is well above what the order of float32 sums does to the fixtures' logits.
const float32Noise = 1e-4

func wantClose(t *testing.T, what string, got, want [][]float32, tolerance float64) {
	t.Helper()
	if d := distance(got, want); !(d <= tolerance) {
		t.Errorf("%s: logits differ by %g, want at most %g", what, d, tolerance)
	}
}
