//go:build cuda

package cuda

import (
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"tacho/bench/op"
	"tacho/engine"
	"tacho/kernels"
	"tacho/kernels/cuda/internal/occupancy"
	"tacho/kernels/cuda/internal/toolchain"
)

// probes are the kernels of testdata/counted.cu.
type probes struct {
	*device
	ptx, cubin, said string // the last by ptxas
}

// load makes them the variant "mine" of an op, with some launch lines.
func (p probes) load(t *testing.T, extension, op string, launches ...string) {
	t.Helper()
	declaration, path := "//: ops "+op+"\n//: scratch 4096\n//: launch "+strings.Join(launches, "\n//: launch ")+"\n", t.TempDir()+"/mine"
	content := declaration + p.ptx
	if extension == ".cubin" {
		content = p.cubin
		write(t, path+".decl", declaration)
	}
	must(t, p.LoadFile("mine", write(t, path+extension, content)))
}

// count runs them as a matmul_add in place, of float32 matrices of 64 by 64.
func (p probes) count(t *testing.T, extension string, launches ...string) op.Counted {
	t.Helper()
	p.load(t, extension, "matmul_add", launches...)
	w := &op.Workbench{Device: p.device, Ops: []string{"matmul_add"}, Variants: []string{"mine"}}
	side := []float64{64}
	must(t, w.AddShapes([]op.Axis{{Name: "rows", Values: side}, {Name: "n", Values: side}, {Name: "k", Values: side}}, op.Types{Weights: kernels.F32, Matrices: kernels.F32}))
	all, err := w.Count(t.Context(), op.Counting{})
	must(t, err)
	if len(all[0].Launches) != len(launches) {
		t.Fatalf("%d launches have the counts %+v", len(launches), all)
	}
	return all[0]
}

const oneWarp = " grid(1) block(32) shared(8192)"

func TestCountsOfRequestsAndMachineCode(t *testing.T) {
	source, err := os.ReadFile("testdata/counted.cu")
	must(t, err)
	p := probes{device: open(t, Options{})}
	p.ptx, _ = nvcc(t, string(source), "-ptx", "-lineinfo", "-arch=sm_90a")
	p.cubin, p.said = nvcc(t, string(source), "-cubin", "-Xptxas=-v", "-arch=sm_90a")
	t.Run("banks", p.testBanks)
	t.Run("global", p.testGlobal)
	t.Run("products", p.testProducts)
	t.Run("loops", p.testLoops)
	t.Run("code", p.testCode)
	t.Run("planted", p.testPlanted)
}

func (p probes) testBanks(t *testing.T) {
	cases := []struct {
		kernel            string
		together, apart   int
		wavefronts, least int64
	}{
		{"load4", 1, 4, 1, 1}, {"load4", 1, 8, 2, 1}, {"load4", 1, 128, 32, 1}, {"load4", 1, 132, 1, 1},
		{"load4", 32, 0, 1, 1}, {"load4", 8, 128, 4, 1}, {"load1", 1, 1, 1, 1}, {"load1", 1, 16, 4, 1},
		{"load4_generic", 1, 8, 2, 1}, {"store4", 1, 4, 1, 1}, {"store4", 1, 64, 16, 1},
		{"load8", 1, 8, 2, 2}, {"load8", 1, 16, 4, 2}, {"load8", 2, 8, 1, 1}, {"load8", 16, 128, 2, 1},
		{"load16", 1, 16, 4, 4}, {"load16", 1, 32, 8, 4}, {"load16", 1, 128, 32, 4}, {"load16", 2, 16, 2, 2},
		{"store16", 1, 144, 4, 4}, {"store16", 2, 16, 4, 4},
		{"load_matrix", 1, 128, 8, 1}, {"load_matrices", 1, 128, 32, 4}, {"load_matrices", 1, 144, 4, 4}, {"store_matrices", 1, 64, 8, 2},
		{"copy_to", 1, 16, 4, 4}, {"copy_to", 1, 32, 8, 4},
	}
	var launches []string
	for _, c := range cases {
		launches = append(launches, fmt.Sprintf("%s(x, 0, %d, %d)", c.kernel, c.together, c.apart)+oneWarp)
	}
	for i, l := range p.count(t, ".ptx", launches...).Launches {
		if got, c := l.Requests.Shared, cases[i]; len(got) != 1 || got[0].Wavefronts != c.wavefronts || got[0].Least != c.least || got[0].Runs != 1 || got[0].MainLoop {
			t.Errorf("%+v has %+v", c, got)
		}
	}
}

func (p probes) testGlobal(t *testing.T) {
	type global = map[string]kernels.Traffic
	read := func(bytes, sectors int64) kernels.Traffic {
		return kernels.Traffic{Read: kernels.Amount{Bytes: bytes, Sectors: sectors}}
	}
	written := func(bytes, sectors int64) kernels.Traffic { return kernels.Traffic{Written: read(bytes, sectors).Read} }
	const box = "box(tensormap(x, 8, 16), tensormap(y, 8, 16), %d, %d) grid(1) block(1) shared(2048)"
	cases := []struct {
		launch string
		want   global
	}{
		{"read4(x, 0, 1, 4)" + oneWarp, global{"x": read(128, 4)}},
		{"read4(x, 4, 1, 4)" + oneWarp, global{"x": read(128, 5)}}, // a misaligned row
		{"read4(x, 0, 1, 64)" + oneWarp, global{"x": read(128, 32)}},
		{"read4(x, 124, 1, -4)" + oneWarp, global{"x": read(128, 4)}},
		{"read4(x, 0, 32, 0)" + oneWarp, global{"x": read(4, 1)}},
		{"read4(x, 0, 1, 4) grid(300) block(40) shared(8192)", global{"x": read(300*160, 300*5)}},
		{"read16(x, 16, 1, 16)" + oneWarp, global{"x": read(512, 17)}},
		{"read_twice(w, 0, 1, 4)" + oneWarp, global{"w": read(256, 8)}},
		{"write4(y, 0, 1, 8)" + oneWarp, global{"y": written(128, 8)}},
		{"write4(scratch, 0, 1, 4)" + oneWarp, global{"scratch": written(128, 4)}},
		{"exchange(y, 0, 1, 4)" + oneWarp, global{"residual": read(128, 4), "y": written(128, 4)}},
		{"add_vector(y, 0, 1, 16)" + oneWarp, global{"residual": read(512, 16), "y": written(512, 16)}},
		{"copy_half(w, 0, 1, 16)" + oneWarp, global{"w": read(256, 16)}},
		{"read_variable()" + oneWarp, global{"other": read(4, 1)}},
		{"multicast(w, 16, 1024) grid(2) block(1) shared(2048) cluster(2)", global{"w": read(1024, 33)}},
		{fmt.Sprintf(box, 0, 4), global{"x": read(512, 24), "y": written(512, 16)}},
		{fmt.Sprintf(box, 61, 56), global{"x": read(96, 3), "y": written(512, 16)}}, // past the corner
	}
	var launches []string
	for _, c := range cases {
		launches = append(launches, c.launch)
	}
	counted := p.count(t, ".ptx", launches...)
	for i, l := range counted.Launches {
		if !reflect.DeepEqual(l.Requests.Global, cases[i].want) {
			t.Errorf("%s has %+v, want %+v", launches[i], l.Requests.Global, cases[i].want)
		}
	}
	if want := (op.OperandCounts{Name: "w", Kind: "weights", Traffic: read(1536, 57), Least: 4 * 64 * 64}); !slices.Contains(counted.Operands, want) {
		t.Errorf("the operands have %+v, want %+v", counted.Operands, want)
	}
}

func (p probes) testProducts(t *testing.T) {
	const ofMMA, ofWGMMA = 3 * (16*8*16 + 8*8*16), 5 * 2 * 64 * 8 * 16
	c := p.count(t, ".ptx", "products() grid(3) block(32) shared(16)", "overlapped(y, 5) grid(1) block(128) shared(8192)")
	if got := c.Launches[0].Requests.MultiplyAdds; got != ofMMA || *c.Tensor != (op.TensorCounts{Issued: ofMMA + ofWGMMA, Least: 64 * 64 * 64}) {
		t.Errorf("mma has %d multiply-adds, and all have %+v", got, *c.Tensor)
	}
}

func (p probes) testLoops(t *testing.T) {
	for runs, want := range map[[2]int64][2]bool{{1, 1}: {false, false}, {2, 1}: {true, false}, {4, 16}: {false, true}, {5, 16}: {true, true}} {
		got := p.count(t, ".ptx", fmt.Sprintf("loops(%d, %d) grid(3) block(64) shared(2048)", runs[0], runs[1])).Launches[0].Requests.Shared
		for i, a := range got {
			if len(got) != 2 || a.MainLoop != want[i] || a.Runs != 6*runs[i] || a.Wavefronts != 2*a.Runs || !regexp.MustCompile(`^x\.cu:\d+ \(mine\.ptx:\d+\)$`).MatchString(a.Line) {
				t.Errorf("loops of %v have %+v", runs, got)
			}
		}
	}
}

// A cubin has no report, so all is read from its machine code, and compared here with what ptxas said.
func (p probes) testCode(t *testing.T) {
	launches := []string{"overlapped(y, 0) grid(1) block(128)", "serialised(y, 0) grid(1) block(128)", "spills(y, 0) grid(1980) block(32) shared(16)"}
	for _, extension := range []string{".ptx", ".cubin"} {
		c, ran := p.count(t, extension, launches...), extension == ".ptx"
		for _, l := range c.Launches {
			spilled := `\d+`
			if l.Code.SpillBytes != nil {
				spilled = fmt.Sprint(*l.Code.SpillBytes)
			}
			report := fmt.Sprintf(`for %s\s+%d bytes stack frame, %s bytes spill stores.*\n.*Used %d registers`, l.Kernel, l.Code.StackBytes, spilled, l.Code.Registers)
			warned := regexp.MustCompile(`are serialized .* '` + l.Kernel + `'`).MatchString(p.said)
			if !regexp.MustCompile(report).MatchString(p.said) || warned != (l.Code.Serialised != "") || warned != (l.Kernel == "serialised") || (l.Requests != nil) != ran {
				t.Errorf("%s of a %s has %+v, and ptxas said %s", l.Kernel, extension, *l.Code, p.said)
			}
		}
		serialised, spills := c.Launches[1].Code, c.Launches[2]
		if serialised.WGMMAs != 2 || strings.Contains(serialised.Serialised, "reading accumulator registers") != ran || (spills.Code.SpillBytes != nil) != ran || (c.Unknown == nil) != ran {
			t.Errorf("a %s has %+v and %+v, and leaves out %v", extension, *serialised, *spills.Code, c.Unknown)
		}
		want := kernels.Occupancy{Blocks: 64 / 6, Warps: 64 / 6, LimitedBy: []string{"barriers"}, SMs: 132, Waves: 1.5}
		if spills.Code.StackBytes == 0 || spills.SharedBytes != 1024+16 || !reflect.DeepEqual(*spills.Occupancy, want) {
			t.Errorf("a %s has %+v with %+v", extension, spills, *spills.Occupancy)
		}
	}
}

// Each limit of TestCountsAtRealShapes can be broken.
func (p probes) testPlanted(t *testing.T) {
	const weight, cache = "2 * n * k", "2 * kv_heads * dim * 8"
	for _, c := range []struct{ op, stage, launch, want string }{
		{"matmul_add", "decode", "reads(w, " + weight + ", 1)", ""},
		{"matmul_add", "decode", "reads(w, " + weight + " * 17 / 32, 2)", "decode requests w 1.06 times"},
		{"matmul_add", "prefill", "reads(w, " + weight + ", 2)", ""},
		{"matmul_add", "decode", "reads(x, 2 * k, 50)", ""},
		{"attn_decode", "decode", "reads(v_cache, " + cache + ", 1)", ""},
		{"attn_decode", "decode", "reads(v_cache, " + cache + ", 2)", "decode requests v_cache 2.00 times"},
		{"matmul_add", "prefill", "loops(1, 1)", ""},
		{"matmul_add", "prefill", "loops(1, 8)", "loops has a bank conflict in a main loop: st.shared.b32 at x.cu:"},
		{"matmul_add", "prefill", "spills(y, 0)", "spills spills "},
		{"matmul_add", "prefill", "serialised(y, 0)", "serialised has its wgmma serialised"},
	} {
		p.load(t, ".ptx", c.op, c.launch+oneWarp)
		w := &op.Workbench{Device: p.device, Ops: []string{c.op}, Variants: []string{"mine"}}
		addModel(t, w, llama, tiny, engine.Options{}, op.Steps{BatchSizes: []int{1}, InputLens: []int{7}, Stage: c.stage})
		got := violations(t, w, nil)
		if (got == nil) != (c.want == "") || got != nil && !strings.Contains(got[0], c.want) {
			t.Errorf("%s in %s has %q, want %q", c.launch, c.stage, got, c.want)
		}
	}
}

// For sm_120, ptxas spills a few bytes of one gemv rather than take a 129th register.
func TestNoMachineCodeSpillsOrIsSerialised(t *testing.T) {
	for _, arch := range []int{80, 90, 100, 120} {
		all, err := toolchain.ReadFatbins(fatbin, arch)
		must(t, err)
		for name, k := range all {
			if k == nil || k.Registers == 0 || k.StackBytes > 0 && arch <= 100 || k.Serialised != "" || k.WGMMAs > 0 && arch != 90 {
				t.Errorf("%s for sm_%d has %+v", name, arch, k)
			}
		}
		if all["plain_add"] == nil || arch == 90 && all["wgmma_fp8"].WGMMAs == 0 {
			t.Errorf("sm_%d lacks kernels, or their wgmma", arch)
		}
	}
}

// setmaxnreg would wait for ever for registers that the launch has not brought.
func TestKernelsThatTradeRegistersStartWithAllInTheirMachineCode(t *testing.T) {
	all, err := toolchain.ReadFatbins(fatbin, 90)
	must(t, err)
	trades, found := regexp.MustCompile(`^(flash3_|wgmma_attn_|wgmma_.*_(128|256)$|wgmma_(experts_)?(fp8|b?float16)$)`), 0
	for name, k := range all {
		if !trades.MatchString(name) {
			continue
		}
		if found++; k.Registers != 1<<16/k.MaxThreads&^7 {
			t.Errorf("%s has %d threads of %d registers", name, k.MaxThreads, k.Registers)
		}
	}
	if found != 17 {
		t.Errorf("%d kernels trade registers", found)
	}
}

func TestFatbinsOfEachCompressionGiveTheirMachineCode(t *testing.T) {
	for _, mode := range []string{"none", "speed", "size"} {
		image, _ := nvcc(t, `extern "C" __global__ void k(int *y) { *y = 1; }`, "-fatbin", "-gencode=arch=compute_80,code=[sm_80,compute_80]", "-Xfatbin=-compress-all", "--compress-mode="+mode)
		for arch, fits := range map[int]bool{80: true, 86: true, 90: false} {
			if all, err := toolchain.ReadFatbins([]byte(image+image), arch); err != nil || (all["k"] != nil) != fits {
				t.Errorf("with %s, sm_%d has %v: %v", mode, arch, all, err)
			}
		}
		_, err := toolchain.ReadFatbins([]byte(image[:len(image)-1]), 80)
		wantError(t, err, "damaged")
	}
}

func TestOccupancyOfMachineCodeIsTheToolkits(t *testing.T) {
	source, err := os.ReadFile("testdata/occupancy.cc")
	must(t, err)
	program, _ := nvcc(t, string(source), "-x=c++", "-cudart=none")
	path := write(t, t.TempDir()+"/occupancy", program)
	must(t, os.Chmod(path, 0o777))
	table, err := exec.CommandContext(t.Context(), path).Output()
	must(t, err)
	met := map[string]bool{}
	for line := range strings.Lines(string(table)) {
		sm, b := occupancy.SM{Registers: 1 << 16, ReservedBytes: 1024}, occupancy.Block{}
		numbers, wantLimits, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		var want int
		_, err := fmt.Sscan(numbers, &sm.Arch, &sm.Blocks, &sm.Threads, &sm.SharedBytes, &b.Threads, &b.Registers, &b.SharedBytes, &b.Barriers, &want)
		must(t, err)
		got, limits := sm.Holds(b)
		if met[limits[0]] = true; got != want || strings.Join(limits, ",")+"," != wantLimits {
			t.Fatalf("%+v holds %d of %+v for %v, but cuda_occupancy.h says %s", sm, got, b, limits, line)
		}
	}
	if len(met) != 5 {
		t.Errorf("the limits that were met are %v", met)
	}
}
