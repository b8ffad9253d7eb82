package bench_test

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"tacho/bench"
	"tacho/bench/internal/benchtest"
	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/kernels"
	"tacho/kernels/cpu"
)

var must = benchtest.Must

// open loads a fixture's shape on the CPU, as wrap changes it.
func open(t *testing.T, wrap func(kernels.Device) kernels.Device, o engine.Options) *engine.Engine {
	dev := benchtest.Open(t, cpu.Open, cpu.Options{Threads: 1})
	ckpt, err := checkpoint.Open(t.Context(), "../testdata/models/llama", checkpoint.Options{Dummy: true, Overrides: `{"vocab_size": 9000}`})
	must(t, err)
	e, err := engine.Open(t.Context(), wrap(dev), ckpt, o)
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	return e
}

// sluggish is a device on which a step takes a second, and the first of each program an hour.
type sluggish struct{ kernels.Device }

func (d sluggish) Compile(ops []kernels.Op, in, out kernels.Tensor, o kernels.Options) (kernels.Program, error) {
	p, err := d.Device.Compile(ops, in, out, o)
	return &sluggishProgram{p, time.Hour}, err
}

type sluggishProgram struct {
	kernels.Program
	next time.Duration
}

// Reading the device's clock is slow too, and is no part of a step.
func (p *sluggishProgram) DeviceTime() time.Duration {
	time.Sleep(time.Minute)
	return 0
}

func (p *sluggishProgram) Wait(out []byte) error {
	time.Sleep(p.next)
	p.next = time.Second
	return p.Program.Wait(out)
}

// The clock is synctest's, on which only the device's sleeps take time.
func TestNoSampleHoldsTheFirstUseOfAShape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := open(t, func(dev kernels.Device) kernels.Device { return sluggish{dev} }, engine.Options{PrefillRows: 32})

		// At batch 16 the logits of decode outgrow the workspace of prefill.
		s := bench.Sweep{BatchSizes: []int{1, 8, 16}, InputLens: []int{20}, OutputLens: []int{40}, Repeat: 2, ResultFile: filepath.Join(t.TempDir(), "r")}
		must(t, s.Run(t.Context(), e, io.Discard, io.Discard))
		text, err := os.ReadFile(s.ResultFile)
		must(t, err)
		for i, line := range strings.SplitAfterN(string(text), "\n", 3) {
			var row map[string]any
			must(t, json.Unmarshal([]byte(line), &row))
			chunks := []float64{1, 5, 10}[i]
			if row["prefill_latency"] != chunks || row["prefill_spread"] != 0.0 || row["max_decode_latency"] != 1.0 || row["total_latency"] != chunks+39 {
				t.Errorf("with a second for each step, the row is %s", line)
			}
		}
	})
}
