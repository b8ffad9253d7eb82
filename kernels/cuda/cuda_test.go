//go:build cuda

package cuda

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"

	"tacho/kernels"
	"tacho/kernels/cuda/internal/decl"
	"tacho/kernels/optest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open fails where there is neither a GPU nor the simulator, so that these tests cannot be skipped.
func open(t testing.TB, o Options) *device {
	t.Helper()
	o.NoSelfCheck, o.Warnings = true, t.Output()
	dev, err := Open(o)
	must(t, err)
	t.Cleanup(func() { must(t, dev.Close()) })
	return dev.(*device)
}

var listParts = flag.Bool("list-parts", false, "print the subtests that can run in processes of their own, and run none of them")

// part is t.Run for a subtest that the GPU kit gives a process, so that a kernel's fault spoils no other.
func part(t *testing.T, name string, body func(*testing.T)) {
	t.Helper()
	if *listParts {
		fmt.Println(t.Name() + "/" + name)
		return
	}
	t.Run(name, body)
}

var quantized = []kernels.DType{kernels.FP8, kernels.MXFP4, kernels.NVFP4, kernels.I8}

// casesOf leaves out, for a quantised type, the ops that have no weight.
func casesOf(t kernels.DType) []optest.Case {
	defs := kernels.Defs()
	return slices.DeleteFunc(append(optest.Cases(), optest.SpreadCases()...), func(c optest.Case) bool {
		def := defs[slices.IndexFunc(defs, func(d *kernels.Def) bool { return d.Name == c.Op })]
		return t.Quantized() && !slices.ContainsFunc(def.In, func(o kernels.Operand) bool { return o.Weight })
	})
}

// needsOtherGPU reports whether v needs FP8 or Hopper's instructions, and the GPU lacks them.
func needsOtherGPU(d *device, v *decl.Variant) bool {
	return v.Rounds == kernels.E4M3 && d.gpu.Arch < 89 || (v == libraryFP8 || onlyHopper.MatchString(v.Name)) && d.gpu.Arch != 90
}

// onlyHopper matches the names of variants and of their kernels.
var onlyHopper = regexp.MustCompile(`^(wgmma|flash3)`)

func TestVariantsMatchTheReference(t *testing.T) {
	for _, def := range kernels.Defs() {
		part(t, def.Name, func(t *testing.T) { checkVariants(t, def.Name) })
	}
}

func checkVariants(t *testing.T, op string) {
	d := open(t, Options{})
	reached := map[string]bool{}
	for _, dtype := range append([]kernels.DType{kernels.BF16, kernels.F16, kernels.F32}, quantized...) {
		k := optest.Checker{Device: d, DType: dtype, Options: kernels.Options{Graph: dtype == kernels.F16}}
		if dtype.Quantized() && testing.Short() {
			k.Only = func(op kernels.Op, variant string) bool { // the slow variants on small cases alone
				sizes := op.Dims()
				return variant != kernels.Plain && variant != kernels.Unfused || sizes["rows"]*sizes["n"] < 300
			}
		}
		for _, c := range casesOf(dtype) {
			if c.Op != op {
				continue
			}
			results, err := k.Check(c)
			for _, r := range results {
				if r.Err != nil {
					t.Errorf("%s, %v, variant %s: %v", c.Name, dtype, r.Name, r.Err)
				}
				if r.Name == kernels.Plain && r.Unsupported != "" {
					t.Errorf("%s, %v: plain %s", c.Name, dtype, r.Unsupported)
				}
				reached[r.Name] = reached[r.Name] || r.Unsupported == ""
			}
			if err != nil { // after a fault, the results above say which variant it was
				t.Fatalf("%s, %v: %v", c.Name, dtype, err)
			}
		}
	}
	if !reached[kernels.Plain] {
		t.Errorf("%s has no plain variant", op)
	}
	for _, v := range d.variants[op] {
		if !reached[v.Name] && !needsOtherGPU(d, v) {
			t.Errorf("no case reaches variant %s of %s", v.Name, op)
		}
	}
}

// With few multiprocessors, small cases take a persistent block through several tiles and round its ring.
func TestBlocksThatTakeSeveralTiles(t *testing.T) {
	checkWithFew(t, 2)
	checkWithFew(t, 6)
}

// layerOfEachHeight has loads on both sides of each height of wgmma, and one of several tiles. Any other experts are idle.
func layerOfEachHeight(experts int) optest.Case {
	const top, width, k = 2, 80, 48
	var chosen []int
	for expert, load := range []int{257, 0, 32, 33, 64, 65, 128, 129, 2} {
		chosen = append(chosen, slices.Repeat([]int{expert}, load)...)
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
	rows := len(chosen) / top
	return optest.Case{Op: "fused_moe", Name: fmt.Sprint("each height, of ", experts), Record: func(f *optest.Fixture) {
		x, up, down := f.Residual(rows, k), f.Matrix(experts*2*width, k), f.Matrix(experts*k, width)
		shares := f.Floats(slices.Repeat([]float64{0.7, 0.3}, rows), rows, top)
		f.FusedMoE(x, f.Output(rows, top, width), x, x, kernels.Norm{Weight: f.Vector(k), Eps: 0.01}, up, down, f.Ints(chosen...).Reshape(rows, top), shares, kernels.SiLU)
	}}
}

func checkWithFew(t *testing.T, multiprocessors int) {
	d := open(t, Options{})
	d.target.SMs = multiprocessors
	cases := slices.DeleteFunc(optest.Cases(), func(c optest.Case) bool { return !strings.HasPrefix(c.Op, "attn_") })
	for _, s := range []struct{ rows, n, k int }{{1, 600, 1152}, {24, 648, 160}, {50, 392, 96}, {300, 264, 416}, {1100, 136, 32}} {
		cases = append(cases, optest.Case{Op: "matmul_add", Name: fmt.Sprint(s), Record: func(f *optest.Fixture) {
			f.MatMulAdd(f.Residual(s.rows, s.n), f.Normal(s.rows, s.k), kernels.Linear{Weight: f.Matrix(s.n, s.k)})
		}})
	}
	cases = append(cases, layerOfEachHeight(9), layerOfEachHeight(40)) // with clusters, and without
	for dtype, variants := range map[kernels.DType]string{kernels.BF16: "wgmma flash3 splitkv wgmma_experts", kernels.FP8: "wgmma_fp8 qgemv wgmma_experts_fp8"} {
		k := optest.Checker{Device: d, DType: dtype, Only: func(_ kernels.Op, name string) bool { return slices.Contains(strings.Fields(variants), name) }}
		ran := 0
		for _, c := range cases {
			results, err := k.Check(c)
			must(t, err)
			for _, r := range results {
				if r.Err != nil {
					t.Errorf("%s, %v, variant %s: %v", c.Name, dtype, r.Name, r.Err)
				} else if r.Unsupported == "" {
					ran++
				}
			}
		}
		if ran == 0 {
			t.Errorf("none of %s ran", variants)
		}
	}
}

// A variant that masks its scores before it scales them must leave such a scale to another.
func TestAttentionWithANegativeScale(t *testing.T) {
	k, ran := optest.Checker{Device: open(t, Options{}), DType: kernels.BF16}, 0
	k.Only = func(_ kernels.Op, name string) bool { return name != kernels.Plain }
	for _, c := range optest.Cases() {
		if !strings.HasPrefix(c.Op, "attn_") {
			continue
		}
		results, err := k.Check(optest.Case{Op: c.Op, Record: func(f *optest.Fixture) {
			c.Record(f)
			ops, _ := f.Ops()
			ops[0].Attr[slices.Index(ops[0].Def.Attr, "scale")] *= -1
		}})
		must(t, err)
		for _, r := range results {
			if r.Err != nil {
				t.Errorf("%s, variant %s: %v", c.Name, r.Name, r.Err)
			} else if r.Unsupported == "" {
				ran++
			}
		}
	}
	if ran == 0 {
		t.Error("no variant took a negative scale")
	}
}

// Cuts among thousands of like odds take radix to its later digits. Sums in float32 could not place them, so they are no case for every variant.
func TestRadixCutsAmongLikeOdds(t *testing.T) {
	const rows, vocab = 4, 4099
	rng, logits := rand.New(rand.NewPCG(1, 1)), make([]float64, rows*vocab)
	for i := range logits {
		logits[i] = 2 * rng.NormFloat64()
	}
	k := optest.Checker{Device: open(t, Options{}), DType: kernels.BF16, Only: func(_ kernels.Op, name string) bool { return name == "radix" }}
	results, err := k.Check(optest.Case{Op: "sample", Record: func(f *optest.Fixture) {
		each := func(values ...float64) kernels.Tensor { return f.Floats(values, rows) }
		f.Sample(f.OutputOf(kernels.I32, rows), f.Floats(logits, rows, vocab), kernels.Sampling{
			Temperature: each(1, 50, 50, 50), TopK: f.Ints(3000, 0, 0, 2000), TopP: each(0.999, 0.9, 0.9, 0.5),
			MinP: each(0, 0, 0, 0), Draw: each(0.7, 0.3, 0.99, 0.6),
		})
	}})
	must(t, err)
	if r := results[0]; r.Err != nil || r.Unsupported != "" {
		t.Error(r.Err, r.Unsupported)
	}
}

// machineCode returns each kernel's instructions for one architecture.
func machineCode(t *testing.T, arch string) map[string]string {
	t.Helper()
	bin := os.Getenv("CUDA_HOME") + "/bin"
	dump := exec.CommandContext(t.Context(), bin+"/cuobjdump", "-sass", "-arch", arch, "tacho.fatbin")
	dump.Env = []string{"PATH=" + bin} // for nvdisasm
	text, err := dump.Output()
	must(t, err)
	code := map[string]string{}
	for _, function := range strings.Split(string(text), "Function : ")[1:] {
		name, body, _ := strings.Cut(function, "\n")
		code[name] = body
	}
	return code
}

func TestMachineCode(t *testing.T) {
	const unserialised = `GMMA\.[^;]*, R\d+ ;` // ptxas would have each wgmma end a group, with gsb0

	// The kernels that some case launches.
	noVariants := map[string]bool{"feed_tokens": true, "fill_random": true, "read_all": true, "multiply_bfloat16": true, "multiply_float16": true, "multiply_float32": true, "multiply_int8": true}
	d, launched := open(t, Options{}), maps.Clone(noVariants)
	for _, dtype := range []kernels.DType{kernels.BF16, kernels.F16, kernels.FP8, kernels.NVFP4, kernels.I8} {
		for _, c := range casesOf(dtype) {
			_, err := optest.Checker{Device: d, DType: dtype, Only: func(op kernels.Op, variant string) bool {
				for _, l := range d.plan(op, variant).Launches {
					launched[l.Kernel] = true
				}
				return false
			}}.Check(c)
			must(t, err)
		}
	}

	for _, arch := range []string{"sm_80", "sm_90a"} {
		code := machineCode(t, arch)
		want := slices.DeleteFunc(slices.Sorted(maps.Keys(launched)), func(name string) bool { return arch == "sm_80" && onlyHopper.MatchString(name) })
		if got := slices.Sorted(maps.Keys(code)); !slices.Equal(got, want) {
			t.Errorf("%s has kernels that no case reaches: %v; and lacks %v", arch,
				slices.DeleteFunc(got, func(name string) bool { return launched[name] }),
				slices.DeleteFunc(want, func(name string) bool { return code[name] != "" }))
		}
		for name, body := range code {
			var wanted []string
			switch {
			case strings.HasPrefix(name, "flash3"):
				wanted = []string{unserialised, `LDGSTS\.E\.BYPASS\.128`, `USETMAXREG`}
			case regexp.MustCompile(`^(gemm|flash|splitkv|splitk_[mn]|grouped_[en])`).MatchString(name):
				mma := map[bool]string{true: `HMMA\.16816\.F32\.BF16 `, false: `HMMA\.16816\.F32 `}[strings.Contains(name, "bfloat16")]
				wanted = []string{mma, `LDSM\.16\.M88\.4`, `LDGSTS\.E\.BYPASS\.128`}
			case regexp.MustCompile(`^wgmma_experts.*_(first|between|last)`).MatchString(name):
				wanted = []string{`LDG?\.E\.128`, `STG?\.E\.(64|128)`}
			case strings.Contains(name, "_first"), strings.HasPrefix(name, "wgmma_norm"): // which only prepare inputs
			case strings.HasPrefix(name, "wgmma_merge"):
			case strings.HasPrefix(name, "wgmma_attn"):
				wanted = []string{unserialised, `STAS\.128`, `USETMAXREG`}
			case strings.HasPrefix(name, "wgmma_experts"): // which must wait to know its weights
				wanted = []string{unserialised, `UTMALDG\.2D\.MULTICAST`, `GMMA\.64x32x`, `GMMA\.64x128x`, `STG?\.E\.128`}
			case strings.HasPrefix(name, "wgmma"):
				wanted = []string{unserialised, `UTMALDG\.2D\.MULTICAST`, `(?s)UTMALDG.*ACQBULK`}
			case regexp.MustCompile(`^(qgemv|qsplitk|qgrouped|w8a8)`).MatchString(name):
				// Neither architecture has FP8 for mma.sync: on sm_90a it too is widened, by the hardware.
				wanted = []string{map[bool]string{true: `IMMA\.16832\.S8\.S8`, false: `HMMA\.16816\.F32 `}[strings.Contains(name, "int8")]}
				if arch == "sm_90a" && strings.Contains(name, "fp8") {
					wanted = append(wanted, `F2FP\.F16\.E4M3\.UNPACK_B`)
				}
				if arch == "sm_90a" && name[0] == 'q' && !strings.HasPrefix(name, "qgrouped") { // which must wait to know its weights
					wanted = append(wanted, `(?s)LDGSTS.*ACQBULK`)
				}
			case strings.HasPrefix(name, "gemv"), strings.HasPrefix(name, "stream") && !strings.HasSuffix(name, "fp8"):
				wanted = []string{`LDG\.E\.EF\.128`} // evict-first
			case name == "read_all":
				wanted = []string{`(?s)(LDG\.E\.EF\.128.*){8}`}
			case strings.HasPrefix(name, "multiply"): // the compiler has kept all the work that a round is counted as
				instruction, want := " HMMA.16816.F32", 8
				switch name {
				case "multiply_float32":
					instruction, want = " FFMA ", 16*32
				case "multiply_int8":
					instruction = " IMMA.16832.S8.S8"
				}
				if got := strings.Count(body, instruction); got != want {
					t.Errorf("%s for %s has %d of%s, want %d", name, arch, got, instruction, want)
				}
			case strings.HasPrefix(name, "vector"):
				wanted = []string{`LDG?\.E\.128`, `STG?\.E\.128`}
			}
			if regexp.MustCompile(`^q?grouped_[en]`).MatchString(name) { // which store all of a thread's columns at once
				wanted = append(wanted, map[bool]string{true: `STG?\.E `, false: `STG?\.E\.64`}[strings.Contains(name, "_act")], `LDS\.128`)
			}
			if arch == "sm_90a" && !noVariants[name] {
				wanted = append(wanted, `ACQBULK`) // the wait of dependent launch
				if releases := strings.Contains(body, "PREEXIT"); releases == regexp.MustCompile(`^(widen|narrow)_`).MatchString(name) {
					t.Errorf("%s releases its successor: %v, but all must except those ahead of cuBLASLt", name, releases)
				}
			}
			if arch == "sm_90a" && regexp.MustCompile(`^(gemv|gemm|splitk_[mn])`).MatchString(name) {
				wanted = append(wanted, `(?s)(LDG\.E\.EF\.128|LDGSTS).*ACQBULK`) // weights come before the wait
			}
			for _, pattern := range wanted {
				if !regexp.MustCompile(pattern).MatchString(body) {
					t.Errorf("%s for %s has no %s", name, arch, pattern)
				}
			}
			if strings.Contains(body, " STL") {
				t.Errorf("%s for %s uses local memory", name, arch)
			}
		}
	}
}

func TestWeightsArriveAsTheHostWouldMakeThem(t *testing.T) {
	d := open(t, Options{})
	d.staging = d.staging[:4000] // so that they take several pieces
	stored := make([]byte, 2*70*96)
	values := make([]float32, 3*70*96)
	kernels.WeightSource{{Rows: 70, Cols: 96, Seed: 1, Std: 1}}.Read(values[:70*96], 0)
	kernels.Encode(stored, kernels.BF16, values[:70*96])
	src := kernels.WeightSource{
		{Rows: 70, Cols: 96, Data: stored, Type: kernels.BF16},
		{Rows: 70, Cols: 96, Seed: 1<<63 + 5, Mean: 1, Std: 0.1},
		{Rows: 70, Cols: 96, Data: stored, Type: kernels.BF16, Transposed: true},
	}
	for _, b := range src[:3] { // some rows of a longer tensor, and some columns of a wider one
		wide := b
		wide.Rows, wide.Cols = 35, 192
		src = append(src, b.Part(9, 5, 0, 96), wide.Part(2, 5, 32, 96))
	}
	values = make([]float32, src.Shape()[0]*96)
	src.Read(values, 0)
	for _, dtype := range []kernels.DType{kernels.BF16, kernels.F16, kernels.F32} {
		w, err := d.LoadWeight(dtype, src)
		must(t, err)
		got, want := make([]byte, w.Data.Bytes()), make([]byte, w.Data.Bytes())
		must(t, d.Read(got, w.Data))
		if kernels.Encode(want, dtype, values); !bytes.Equal(got, want) {
			t.Errorf("the %v weight differs", dtype)
		}
	}

	// Quantising these codes anew would change them, since no block reaches the largest.
	codes := bytes.Repeat([]byte{0x12, 0xa3, 0x01}, 70*32)
	src = append(src, kernels.Block{Rows: 70, Cols: 96, Data: codes, Type: kernels.FP8, Scales: &kernels.Scales{Data: stored, Type: kernels.BF16, Rows: 1, Cols: 96}})
	for _, dtype := range quantized {
		w, err := d.LoadWeight(dtype, src)
		must(t, err)
		size := kernels.MatrixBytes(dtype, src.Shape()[0], 96)
		got, want := make([]byte, size), make([]byte, size)
		must(t, d.Read(got, kernels.NewTensor(w.Data.Addr, kernels.I8, size)))
		if src.Store(want, w.Data, 0, 0, src.Shape()[0]); !bytes.Equal(got, want) || dtype == kernels.FP8 && !bytes.Contains(got, codes) {
			t.Errorf("the %v weight differs", dtype)
		}
	}
}

func TestReadings(t *testing.T) {
	gpu := &mock.Device{
		GetNameFunc:                      func() (string, nvml.Return) { return "H100", nvml.SUCCESS },
		GetClockInfoFunc:                 func(c nvml.ClockType) (uint32, nvml.Return) { return 1000 + uint32(c), nvml.SUCCESS },
		GetPowerUsageFunc:                func() (uint32, nvml.Return) { return 650_000, nvml.SUCCESS },
		GetEnforcedPowerLimitFunc:        func() (uint32, nvml.Return) { return 700_000, nvml.SUCCESS },
		GetTemperatureFunc:               func(nvml.TemperatureSensors) (uint32, nvml.Return) { return 99, nvml.ERROR_NOT_SUPPORTED },
		GetCurrentClocksEventReasonsFunc: func() (uint64, nvml.Return) { return 0x1 | 0x4 | 0x40, nvml.SUCCESS },
	}
	working := &mock.Interface{
		InitFunc:                   func() nvml.Return { return nvml.SUCCESS },
		SystemGetDriverVersionFunc: func() (string, nvml.Return) { return "580.1", nvml.SUCCESS },
		DeviceGetHandleByUUIDFunc:  func(string) (nvml.Device, nvml.Return) { return gpu, nvml.SUCCESS },
	}
	r, err := new(monitor).read(func() nvml.Interface { return working }, "GPU-1")
	if got, want := fmt.Sprint(r, err), "{H100 580.1 1001 1002 650 700 0 [sw_power_cap hw_thermal_slowdown]} <nil>"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	// Any other call to this mock panics.
	absent, m := &mock.Interface{InitFunc: func() nvml.Return { return nvml.ERROR_LIBRARY_NOT_FOUND }}, new(monitor)
	for range 2 {
		if _, err := m.read(func() nvml.Interface { return absent }, "GPU-1"); err == nil {
			t.Error("there is a reading without NVML")
		}
	}
	m.close()
}
