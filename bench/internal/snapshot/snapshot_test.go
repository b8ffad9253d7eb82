package snapshot

import (
	"encoding/binary"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tacho/bench/internal/benchtest"
	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/checkpoint/safetensors"
	"tacho/kernels"
	"tacho/kernels/cpu"
	"tacho/kernels/optest"
)

var must = benchtest.Must

func open(t *testing.T) kernels.Device { return benchtest.Open(t, cpu.Open, cpu.Options{}) }

// replay checks the variant that saved s, after bend has had its way with the op.
func replay(t *testing.T, dev kernels.Device, s *Snapshot, bend func(*kernels.Op)) Verdict {
	t.Helper()
	c, err := s.Place(dev, 1)
	must(t, err)
	defer func() { must(t, c.Free()) }()
	ops, err := kernels.Select(dev, c.Ops, nil, s.Variant)
	must(t, err)
	if bend != nil {
		ops[0].Out, ops[0].In = slices.Clone(ops[0].Out), slices.Clone(ops[0].In)
		bend(&ops[0])
	}
	must(t, c.Reset(s))
	must(t, optest.Run(dev, ops, kernels.Options{Poison: true}))
	r, err := c.Result(ops)
	must(t, err)
	return judge(t, c.Snapshot(), r)
}

// judge compares all of a result with float64.
func judge(t *testing.T, s *Snapshot, r Result) Verdict {
	v, err := s.Judge(r, nil, 1e12, 0)
	must(t, err)
	return v
}

type observer func(kernels.Op, func() error) error

func (o observer) Around(op kernels.Op, run func() error) error { return o(op, run) }

// saveAll saves each op of a model's prefill and decode, and returns the last file of each kind of op.
func saveAll(t *testing.T, dev kernels.Device, forced map[string]string, each func(op kernels.Op, path string, v Verdict)) map[string]string {
	ckpt, err := checkpoint.Open(t.Context(), "../../../testdata/models/qwen3", checkpoint.Options{})
	must(t, err)
	dir, paths := t.TempDir(), map[string]string{}
	e, err := engine.Open(t.Context(), dev, ckpt, engine.Options{Kernels: forced, PageSize: 4, Observers: []kernels.Observer{observer(func(op kernels.Op, run func() error) error {
		s, err := Capture(dev, op)
		must(t, err)
		must(t, run())
		r, err := s.Result(op)
		must(t, err)
		paths[op.Def.Name] = filepath.Join(dir, op.Def.Name)
		must(t, s.Write(paths[op.Def.Name], r.Outputs))
		each(op, paths[op.Def.Name], judge(t, s, r))
		return nil
	})}})
	must(t, err)
	defer e.Close()
	for _, prompt := range [][]int32{{1, 2, 3, 4, 5}, {6, 7}} {
		_, err := e.Add(engine.Request{Prompt: prompt, NewTokens: 2})
		must(t, err)
	}
	for !e.Idle() {
		must(t, e.Step())
	}
	return paths
}

// aliasing says of each operand its strides, and how far it lies from the first output if they overlap.
func aliasing(op kernels.Op) (all [][5]int) {
	for _, x := range op.Operands() {
		gap := -1
		if x.Present() && x.Overlaps(op.Out[0]) {
			gap = int(x.Addr - op.Out[0].Addr)
		}
		all = append(all, [5]int{gap, x.Stride[0], x.Stride[1], x.Stride[2], int(x.Type)})
	}
	return all
}

func TestEveryOpReplaysAsItRan(t *testing.T) {
	dev := open(t)
	for _, forced := range []map[string]string{nil, {kernels.AllOps: kernels.Plain}} {
		saveAll(t, dev, forced, func(op kernels.Op, path string, live Verdict) {
			s, err := Read(path)
			must(t, err)
			again := replay(t, dev, s, func(placed *kernels.Op) {
				if got, want := aliasing(*placed), aliasing(op); !slices.Equal(got, want) {
					t.Errorf("%v is placed as %v, want %v", op, got, want)
				}
			})
			if again != live || live.Fault != "" || live.Judged == 0 {
				t.Errorf("%v ran as %+v, and replays as %+v", op, live, again)
			}
		})
	}
}

func TestASavedOpStaysExact(t *testing.T) {
	dev, path := open(t), filepath.Join(t.TempDir(), "op")
	for _, exact := range []bool{false, true} {
		b := kernels.NewBuilder(0, kernels.F32)
		b.Exact = exact
		b.Copy(b.Temp(2, 3), b.Temp(2, 3))
		ops, err := b.Ops()
		must(t, err)
		c, err := MakeUp(ops[0], nil).Place(dev, 1)
		must(t, err)
		s, err := Capture(dev, c.Ops[0])
		must(t, err)
		must(t, s.Write(path, [][]byte{make([]byte, 24)}))
		s, err = Read(path)
		must(t, err)
		if op, err := s.Op(); err != nil || op.Exact != exact {
			t.Errorf("an op whose Exact is %v is read with %v (%v)", exact, op.Exact, err)
		}
	}
}

// saveLogitOps saves the ops that only requests to a server ask for, with made-up operands.
func saveLogitOps(t *testing.T, dev kernels.Device) map[string]string {
	b := kernels.NewBuilder(0, kernels.F32)
	floats := func(shape ...int) kernels.Tensor { return kernels.NewTensor(0, kernels.F32, shape...) }
	ints := func(shape ...int) kernels.Tensor { return kernels.NewTensor(0, kernels.I32, shape...) }
	b.Penalize(floats(2, 300), floats(2, 300), kernels.Penalties{Starts: ints(3), IDs: ints(9), Factor: floats(9), Shift: floats(9)})
	b.Score(floats(2), ints(2, 5), floats(2, 5), floats(2, 300), ints(2))
	b.Score(floats(2), kernels.Tensor{}, kernels.Tensor{}, floats(2, 300), ints(2))
	ops, err := b.Ops()
	must(t, err)
	paths := map[string]string{}
	for i, name := range []string{"penalize", "score", "score of no top"} {
		c, err := MakeUp(ops[i], nil).Place(dev, 1)
		must(t, err)
		selected, err := kernels.Select(dev, c.Ops, nil)
		must(t, err)
		s, err := Capture(dev, selected[0])
		must(t, err)
		must(t, optest.Run(dev, selected, kernels.Options{}))
		r, err := s.Result(selected[0])
		must(t, err)
		paths[name] = filepath.Join(t.TempDir(), name)
		must(t, s.Write(paths[name], r.Outputs))
		must(t, c.Free())
	}
	return paths
}

func TestOpsOnLogitsReplay(t *testing.T) {
	dev := open(t)
	paths := saveLogitOps(t, dev)
	for name, rows := range map[string]int{"penalize": 2, "score": 3 * 2, "score of no top": 2} {
		s, err := Read(paths[name])
		must(t, err)
		if v := replay(t, dev, s, nil); v.Fault != "" || v.Judged != rows {
			t.Errorf("%s replays as %+v", name, v)
		}
	}
}

func TestFilesOfTheFirstFormatStillOpen(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.safetensors")
	for _, path := range paths {
		s, err := Read(path)
		must(t, err)
		var got [][]byte
		for _, o := range s.operands[:len(s.Def.Out)] {
			got = append(got, o.data)
		}
		saved := judge(t, s, Result{Outputs: got})
		if v := replay(t, open(t), s, nil); v.Fault != "" || v.Judged == 0 || saved.Value < 10*saved.Limit || saved.Cause == "" {
			t.Errorf("%s was saved as %+v, and replays as %+v", path, saved, v)
		}
	}
	if len(paths) != 2 {
		t.Errorf("the files are %v", paths)
	}
}

func TestStrayWritesAreFaults(t *testing.T) {
	dev := open(t)
	paths := saveAll(t, dev, map[string]string{kernels.AllOps: kernels.Plain}, func(kernels.Op, string, Verdict) {})
	for _, tc := range []struct {
		op, want string
		bend     func(*kernels.Op)
	}{
		{"matmul", "memory beside y", func(op *kernels.Op) { op.Out[0].Addr += 4 }},
		{"matmul", "row 1 of y has NaN", func(op *kernels.Op) { op.Out[0].Shape[0]-- }},
		{"kv_write", "k_cache", func(op *kernels.Op) { op.Out[0].Addr -= uint64(2 * op.Out[0].Stride[1]) }},
	} {
		s, err := Read(paths[tc.op])
		must(t, err)
		if v := replay(t, dev, s, tc.bend); !strings.Contains(v.Fault, tc.want) {
			t.Errorf("%s: got %+v, want %q", tc.op, v, tc.want)
		}
	}
}

func TestCancellationWidensOnlyItsOwnRow(t *testing.T) {
	b, x := kernels.NewBuilder(0, kernels.BF16), kernels.NewTensor(0, kernels.BF16, 2, 64)
	b.Add(x, x, x)
	ops, err := b.Ops()
	must(t, err)
	s, rows := outline(nil, ops[0]), func(first, second float64) []byte {
		return encode(kernels.BF16, each(128, func(i int) float64 { return []float64{first, second}[i/64] }))
	}
	s.named("a").data, s.named("b").data = rows(64, 1), rows(-63, 0)
	for _, tc := range []struct {
		first, second float64
		want          string
	}{{1.25, 1, ""}, {3, 1, "row 0"}, {1, 1.04, "row 1"}, {1, math.NaN(), "row 1"}} {
		if v := judge(t, s, Result{Outputs: [][]byte{rows(tc.first, tc.second)}}); !strings.HasPrefix(v.Fault, tc.want) || tc.want == "" && v.Fault != "" {
			t.Errorf("%+v: got %+v", tc, v)
		}
	}
}

func TestDamagedFilesAreRefused(t *testing.T) {
	dev, nothing := open(t), func(kernels.Op, string, Verdict) {}
	paths := saveAll(t, dev, map[string]string{kernels.AllOps: kernels.Plain}, nothing)
	maps.Copy(paths, saveAll(t, dev, nil, nothing))
	maps.Copy(paths, saveLogitOps(t, dev))
	type change func(*safetensors.File)
	meta := func(key, value string) change { return func(f *safetensors.File) { f.Metadata[key] = value } }
	set := func(name string, i int, v int32) change {
		return func(f *safetensors.File) {
			x := f.Tensors[name]
			x.Data = slices.Clone(x.Data)
			binary.LittleEndian.PutUint32(x.Data[4*i:], uint32(v))
			f.Tensors[name] = x
		}
	}
	replace := func(name, with string) change {
		return func(f *safetensors.File) { f.Tensors[name] = f.Tensors[with] }
	}
	for _, tc := range []struct {
		op, want string
		change
	}{
		{"add", "its format", meta("format", "tacho-op/2")},
		{"add", "does not have", meta("op", "sum")},
		{"add", "lacks the tensor b", func(f *safetensors.File) { delete(f.Tensors, "b") }},
		{"add", "no operand", replace("c", "b")},
		{"add", "cannot be read", meta("views", "[")},
		{"add", "an offset from", meta("views", `{"a": {"memory": "y", "offset": -1, "stride": [64, 1]}}`)},
		{"add", "rows overlap", meta("views", `{"a": {"memory": "y", "stride": [-64, 1]}}`)},
		{"add", "rows overlap", meta("views", `{"a": {"memory": "a", "stride": [4611686018427387904, 1]}}`)},
		{"add", "an activation", meta("views", `{"z": {}}`)},
		{"rope_kv_write", "wider gaps", meta("views", `{"qkv": {"memory": "qkv", "stride": [9000, 300, 1]}}`)},
		{"kv_write", "an activation", meta("views", `{"slots": {"memory": "k", "stride": [1]}}`)},
		{"kv_write", "slots holds", set("slots", 0, 1<<20)},
		{"kv_write", "must be a float or I32 tensor", replace("v_cache", "v")},
		{"embed", "index holds -1", set("index", 1, -1)},
		{"gather", "index holds 7", set("index", 1, 7)},
		{"matmul", "weight_dtype", meta("weight_dtype", "int32")},
		{"matmul", "must be [", replace("x", "y")},
		{"activate", "lacks the attribute", meta("attributes", "{}")},
		{"activate", "a whole number", meta("attributes", `{"activation": 9}`)},
		{"attn_decode", "a whole number", meta("attributes", `{"scale": 1, "window": -1}`)},
		{"attn_decode", "lengths holds", set("lengths", 0, 1<<30)},
		{"attn_decode", "page_table holds", set("page_table", 1, 99)},
		{"attn_decode", "outside page_table", set("page_starts", 1, 1<<30)},
		{"attn_prefill", "row_starts", set("row_starts", 1, 9)},
		{"attn_prefill", "row_starts", set("row_starts", 2, 6)},
		{"attn_prefill", "its length of 4", set("lengths", 0, 4)},
		{"sample", "draw holds NaN", set("draw", 0, -1)},
		{"sample", "top_k holds", set("top_k", 0, -5)},
		{"penalize", "starts must", set("starts", 2, 10)},
		{"penalize", "starts must", set("starts", 1, -1)},
		{"penalize", "ids holds 300", set("ids", 7, 300)},
		{"penalize", "twice in row 1", set("ids", 7, 4)},
		{"penalize", "shift holds NaN", set("shift", 0, -1)},
		{"score", "tokens holds -2", set("tokens", 0, -2)},
		{"score", "both be absent", func(f *safetensors.File) { delete(f.Tensors, "top_ids") }},
	} {
		f, err := safetensors.Open(paths[tc.op])
		must(t, err)
		tc.change(f)
		var damaged strings.Builder
		must(t, safetensors.Write(&damaged, f.Tensors, f.Metadata))
		must(t, f.Close())
		path := filepath.Join(t.TempDir(), "damaged")
		must(t, os.WriteFile(path, []byte(damaged.String()), 0o666))
		if _, err := Read(path); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", tc.op, err, tc.want)
		}
	}
}

func TestAnyMixOfTypesIsRefusedOrRight(t *testing.T) {
	dev, nothing := open(t), func(kernels.Op, string, Verdict) {}
	paths := saveAll(t, dev, map[string]string{kernels.AllOps: kernels.Plain}, nothing)
	maps.Copy(paths, saveAll(t, dev, nil, nothing))
	for op, path := range paths {
		s, err := Read(path)
		must(t, err)
		for i, o := range s.operands {
			for _, to := range []kernels.DType{kernels.F32, kernels.F16, kernels.I32} {
				if !o.Present() || o.def.Weight || o.Type == to {
					continue
				}
				s.operands[i].Type, s.operands[i].data = to, encode(to, decode(o.Type, o.data))
				var got [][]byte
				for _, o := range s.operands {
					got = append(got, o.data)
				}
				must(t, s.Write(path, got))
				s.operands[i] = o
				if mixed, err := Read(path); err == nil {
					if v := replay(t, dev, mixed, nil); v.Fault != "" {
						t.Errorf("%s with %s in %v: %s", op, o.def.Name, to, v.Fault)
					}
				}
			}
		}
	}
}
