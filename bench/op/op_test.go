package op

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"tacho/bench/internal/benchtest"
	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/kernels"
	"tacho/kernels/cpu"
)

var must = benchtest.Must

func open(t *testing.T) kernels.Device { return benchtest.Open(t, cpu.Open, cpu.Options{}) }

func fixture(t *testing.T) *checkpoint.Checkpoint {
	ckpt, err := checkpoint.Open(t.Context(), "../../testdata/models/llama", checkpoint.Options{})
	must(t, err)
	return ckpt
}

func TestStepsAreThoseOfTheEngine(t *testing.T) {
	e, err := engine.Open(t.Context(), open(t), fixture(t), engine.Options{PrefillRows: 16})
	must(t, err)
	defer e.Close()
	for _, s := range [][2]int{{1, 5}, {3, 16}, {3, 37}, {7, 3}} {
		for range s[0] {
			_, err := e.Add(engine.Request{Prompt: make([]int32, s[1]), NewTokens: 2})
			must(t, err)
		}
		var ran []string
		for !e.Idle() {
			must(t, e.Step())
			ran = append(ran, fmt.Sprint(e.Result.Trace().Batch))
		}
		var got []string
		for _, p := range (Steps{}).of(s[0], s[1], 16, 1) {
			got = append(got, fmt.Sprint(p.batch))
		}
		if want := slices.Compact([]string{ran[0], ran[(s[1]-1)/16], ran[len(ran)-2], ran[len(ran)-1]}); !slices.Equal(slices.Compact(got), want) {
			t.Errorf("a batch of %v has the steps %v, want %v", s, got, want)
		}
	}
}

func TestColdCopiesOutgrowTheCache(t *testing.T) {
	const mb = 1 << 20
	info := kernels.Info{CacheBytes: 50 * mb, Memory: 8000 * mb}
	for _, tc := range []struct {
		touched, footprint int64
		want               int
	}{{mb, mb, 400}, {8 * mb, 8 * mb, 50}, {256 * mb, 256 * mb, 2}, {mb, 4 * mb, 400}, {mb, 100 * mb, 0}, {1000, 1000, 0}, {5000 * mb, 5000 * mb, 0}} {
		if got, why := coldCopies(info, tc.touched, tc.footprint); got != tc.want || (got == 0) == (why == "") {
			t.Errorf("%+v: got %d copies, %q", tc, got, why)
		}
	}
}

// A toy device runs nothing. By its clock it reads 1 GB/s, and ten times that
// if no more than four caches' worth has been read since it last read that weight.
type toy struct {
	kernels.Device
	graphs  bool
	ceiling float64
	read    int64
	readAt  map[uint64]int64
}

const toyCache = 256 << 10

func (d *toy) Info() kernels.Info {
	info := d.Device.Info()
	info.CacheBytes, info.Graphs = toyCache, d.graphs
	return info
}

func (d *toy) Ceilings(kernels.DType) (kernels.Ceilings, error) {
	return kernels.Ceilings{Bytes: d.ceiling, FLOPs: 1e15}, nil
}

func (d *toy) LoadWeight(t kernels.DType, src kernels.WeightSource) (kernels.Weight, error) {
	w, err := d.Device.LoadWeight(t, src)
	d.touch(w.Data.Addr, int64(w.Data.Bytes()))
	return w, err
}

func (d *toy) touch(addr uint64, bytes int64) time.Duration {
	cached := d.read-d.readAt[addr] < 4*toyCache
	d.read += bytes
	if d.readAt[addr] = d.read; cached {
		return time.Duration(bytes / 10)
	}
	return time.Duration(bytes)
}

type toyProgram struct {
	kernels.Program
	dev  *toy
	ops  []kernels.Op
	took time.Duration
}

func (d *toy) Compile(ops []kernels.Op, _, _ kernels.Tensor, o kernels.Options) (kernels.Program, error) {
	if o.Graph != d.graphs {
		return nil, fmt.Errorf("the options are %+v", o)
	}
	return &toyProgram{dev: d, ops: ops}, nil
}

func (p *toyProgram) Start([]byte) error {
	p.took = 0
	for _, op := range p.ops {
		slowdown := map[string]time.Duration{"portable": 1, "plain": 1000}[op.Variant]
		p.took += slowdown * p.dev.touch(op.In[1].Addr, op.Cost(nil).Bytes)
	}
	return nil
}

func (p *toyProgram) Wait([]byte) error         { return nil }
func (p *toyProgram) DeviceTime() time.Duration { return p.took }
func (p *toyProgram) Close() error              { return nil }

func TestColdIsColdAndWarmIsWarm(t *testing.T) {
	for _, dev := range []*toy{{ceiling: 2e9}, {ceiling: 2e9, graphs: true}, {ceiling: 0.5e9}} {
		dev.Device, dev.readAt = open(t), map[uint64]int64{}
		var out, log strings.Builder
		w := &Workbench{Device: dev, Ops: []string{"matmul"}, Variants: []string{"portable", "plain"}, Out: &out, Log: &log}
		must(t, w.AddModel(fixture(t).Config, engine.Options{}, Steps{[]int{1}, []int{4}, "decode"}))
		must(t, w.Bench(t.Context(), Timing{Samples: 3, GoFormat: true}))
		for variant, want := range map[string]string{
			"cold/variant=portable": "\t1 GB/s", "warm/variant=portable": "\t10 GB/s", "cold/variant=plain": "\t0.001 GB/s", "warm/variant=plain": "\t0.01 GB/s",
		} {
			samples := 0
			for line := range strings.Lines(out.String()) {
				if strings.Contains(line, variant) && strings.Contains(strings.Replace(line, "\t10.01 ", "\t10 ", 1), want) {
					samples++
				}
			}
			if samples != 3*len(w.subjects) {
				t.Errorf("%s should run at%s:\n%s", variant, want, &out)
			}
		}
		if flagged := strings.Contains(log.String(), "(variant portable, cold) reaches 200% of the read ceiling"); flagged != (dev.ceiling < 1e9) {
			t.Errorf("under a ceiling of %g the warnings are %q", dev.ceiling, &log)
		}
	}
}
