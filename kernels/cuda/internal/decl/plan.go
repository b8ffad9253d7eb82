package decl

import (
	"math"
	"slices"

	"tacho/kernels"
)

// A Plan is how a variant runs one op, unless it is Unsupported.
type Plan struct {
	Unsupported  string
	Planners     []Launch
	Launches     []Launch
	ScratchBytes int
	Counters     int
	Rounds       kernels.DType
	Setting      kernels.Setting
}

// A Launch is that of one kernel, or the call of one host function.
type Launch struct {
	Kind        Kind
	Kernel      string
	Args        []Arg // nil for the op's one struct
	Grid, Block [3]int
	Cluster     [3]int // zero for the kernel's own
	SharedBytes int
}

// A Target is the GPU that a Plan is for.
type Target struct {
	SMs            int
	Arch           int // such as 90
	MaxSharedBytes int // of a block
}

// Plan follows the declaration for one of the variant's ops.
func (v *Variant) Plan(op kernels.Op, t Target, setting kernels.Setting) Plan {
	s, p := &scope{op: op, target: t, setting: setting, lets: map[string]int{}}, Plan{Rounds: v.Rounds, Setting: setting}
	for _, step := range v.steps {
		if s.follow(step, &p); s.unsupported != "" {
			return Plan{Unsupported: s.unsupported}
		}
	}
	s.require(p.Launches != nil, "has no launch for it")
	for _, l := range slices.Concat(p.Planners, p.Launches) {
		for _, a := range l.Args {
			s.require(a.Kind != Scratch || a.Int >= 0 && a.Int <= p.ScratchBytes, "passes %s, which is byte %d of a scratch of %d", a.Text, a.Int, p.ScratchBytes)
			s.require(a.operand >= 0 || a.Int >= 0 && a.Int+a.Tensor.Bytes() <= p.ScratchBytes, "passes %s, which does not lie within a scratch of %d bytes", a.Text, p.ScratchBytes)
		}
	}
	for i, o := range op.Def.Out {
		writes := func(l Launch) bool {
			return l.Args == nil || slices.ContainsFunc(l.Args, func(a Arg) bool { return a.Tensor.Overlaps(op.Out[i]) })
		}
		s.require(op.Def.Run == nil || !op.Out[i].Present() || slices.ContainsFunc(p.Launches, writes), "is not given %s, which later ops read", o.Name)
	}
	p.Unsupported = s.unsupported
	return p
}

func (s *scope) follow(step step, p *Plan) {
	switch step.keyword {
	case "let":
		s.lets[step.text] = s.eval(step.expr)
	case "needs":
		s.require(s.eval(step.expr) != 0, "%s", step.text)
	case "scratch":
		p.ScratchBytes = s.amount(s.eval(step.expr), maxScratchBytes, "bytes of scratch")
	case "counters":
		p.Counters = s.amount(s.eval(step.expr), math.MaxInt32, "counters")
	case "plan":
		p.Planners = s.appendLaunch(p.Planners, step.site)
	default:
		p.Launches = s.appendLaunch(p.Launches, step.site)
	}
}

// amount returns n, which must be from zero to most.
func (s *scope) amount(n, most int, what string) int {
	s.require(n >= 0 && n <= most, "asks for %d %s, but may have 0 to %d", n, what, most)
	return n
}

func (s *scope) appendLaunch(launches []Launch, site *site) []Launch {
	values := func(clause string, absent int) [3]int {
		all := [3]int{absent, absent, absent}
		for i, e := range site.clauses[clause] {
			all[i] = s.eval(e)
		}
		return all
	}
	if values("when", 1)[0] == 0 {
		return launches
	}
	l := Launch{Kind: site.kind, Kernel: s.expand(site.name), Grid: values("grid", 1), Block: values("block", 1), SharedBytes: values("shared", 0)[0]}
	if site.clauses["cluster"] != nil {
		l.Cluster = values("cluster", 1)
		if s.requireCluster(l); l.Cluster == [3]int{1, 1, 1} {
			l.Cluster = [3]int{}
		}
	}
	if site.args != nil {
		l.Args = make([]Arg, len(site.args))
	}
	for i, a := range site.args {
		l.Args[i] = s.evalArg(a)
		made := l.Args[i].Output || slices.Contains([]kernels.Role{kernels.RoleChosen, kernels.RoleRouted, kernels.RolePicks, kernels.RoleCounts}, l.Args[i].Role)
		s.require(l.Kind != Planner || l.Args[i].Tensor.Type != kernels.I32 || !made, "plans with %s, which is known only during the step", a.Text)
	}
	s.requireValid(l)
	return append(launches, l)
}

func (s *scope) requireValid(l Launch) {
	s.require(slices.Min(l.Grid[:]) > 0 && l.Grid[0] <= math.MaxInt32 && max(l.Grid[1], l.Grid[2]) <= math.MaxUint16,
		"would need a grid of %v, which is past CUDA's limits", l.Grid)
	s.require(slices.Min(l.Block[:]) > 0 && slices.Max(l.Block[:]) <= 1024 && l.Block[0]*l.Block[1]*l.Block[2] <= 1024 && l.Block[2] <= 64,
		"would need a block of %v, which is past CUDA's limits", l.Block)
	s.require(l.SharedBytes >= 0 && l.SharedBytes <= s.target.MaxSharedBytes,
		"needs %d bytes of shared memory, and this GPU has %d", l.SharedBytes, s.target.MaxSharedBytes)
}

func (s *scope) requireCluster(l Launch) {
	c := l.Cluster
	s.require(slices.Min(c[:]) > 0 && slices.Max(c[:]) <= 16 && c[0]*c[1]*c[2] <= 16, "would need a cluster of %v, which is past CUDA's limits", c)
	s.require(s.target.Arch >= 90 || c == [3]int{1, 1, 1}, "needs compute capability 9.0 for clusters")
	for i, size := range c {
		s.require(size <= 0 || l.Grid[i]%size == 0, "would need a grid of %v, which clusters of %v do not divide", l.Grid, c)
	}
}
