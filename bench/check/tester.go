package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"tacho/bench/internal/snapshot"
	"tacho/internal/progress"
	"tacho/kernels"
)

// The float64 operations for each trial of a built-in variant, and of a user's.
const workOfBuiltIn, workOfFile = 1 << 24, 1 << 25

// A Tester runs ops on made-up operands and judges them. Its errors are
// Faults, unless the device or the host fails. It is to be closed.
type Tester struct {
	Device  kernels.Device
	Forced  map[string]string // for the parts of fused ops
	Eager   bool              // it uses no graphs
	SaveOp  string            // where a bad op is saved; empty for nowhere
	Tallies Tallies

	passed  map[string]float64 // the largest error of each case
	weights struct {
		recorded, loaded []kernels.Tensor
		user             *kernels.Op // a file's op that has had them, since they had this:
		checksum         uint32
	}
}

// TestAll tests cases until one fails. A user's variant also gets some with other attributes, where it fits them.
func (t *Tester) TestAll(ctx context.Context, cases []Case) error {
	defer progress.Clear(ctx)
	var ops []kernels.Op
	for i, c := range cases {
		if ops = append(ops, c.Op); i < 9 { // which have each of the other attributes
			other, _ := t.otherAttributes(c, i)
			ops = append(ops, other.Op)
		}
	}
	Precompile(ctx, t.Device, ops)
	first := map[string]int{} // so that the cases of one weight follow each other
	for i, c := range slices.Backward(cases) {
		first[fmt.Sprint(c.Weight())] = i
	}
	byWeight := func(a, b Case) int { return first[fmt.Sprint(a.Weight())] - first[fmt.Sprint(b.Weight())] }
	for i, c := range slices.SortedStableFunc(slices.Values(cases), byWeight) {
		progress.Show(ctx, "made-up case %d of %d: %s", i+1, len(cases), c.Def.Name)
		_, err := t.Test(c)
		if other, ok := t.otherAttributes(c, i); ok && err == nil {
			_, err = t.Test(other)
		}
		if err := cmp.Or(err, context.Cause(ctx)); err != nil {
			return err
		}
	}
	return t.retireWeights()
}

// Precompile has dev compile side by side what its files need for some ops.
func Precompile(ctx context.Context, dev kernels.Device, ops []kernels.Op) {
	if p, ok := dev.(kernels.Precompiler); ok && kernels.Files(dev) != nil {
		progress.Show(ctx, "compiling")
		p.Precompile(ops)
	}
}

// otherAttributes gives every third case of a file another window, scale or eps than the model's, lest it take those for granted.
func (t *Tester) otherAttributes(c Case, turn int) (Case, bool) {
	attr := slices.Clone(c.Attr)
	for i, name := range c.Def.Attr {
		switch name {
		case "window":
			attr[i] = float64([]int{77, 1030, 16}[turn/3%3])
		case "scale", "eps", "head_eps", "factor":
			attr[i] *= 1.5
		}
	}
	if turn%3 != 0 || slices.Equal(attr, c.Attr) || !kernels.IsFile(t.Device, c.Variant) {
		return c, false
	}
	c.Attr = attr
	return c, slices.ContainsFunc(t.Device.Variants(c.Op), func(v kernels.Variant) bool { return v.Name == c.Variant && v.Unsupported == "" })
}

// Test runs a case on several sets of operands, and returns its largest error. One that has passed is not run again.
func (t *Tester) Test(c Case) (largest float64, err error) {
	key := c.identity()
	if largest, ok := t.passed[key]; ok {
		return largest, nil
	}
	op, err := t.withWeights(c.Op)
	if err != nil {
		return 0, err
	}
	// Between them the trials have each kind of row, or of query.
	dims := op.Dims()
	trials := (6 + dims["rows"] - 1) / dims["rows"]
	if op.Def.Has(kernels.RoleQueries) {
		trials = (16 + dims["rows"]*dims["heads"] - 1) / (dims["rows"] * dims["heads"])
	}
	if kernels.IsFile(t.Device, op.Variant) {
		trials++
	}
	largest, err = t.try(c, trials, func(trial int) *snapshot.Snapshot { return snapshot.Stress(t.Device, op, c.Batch, trial) })
	if t.passed == nil {
		t.passed = map[string]float64{}
	}
	if err == nil {
		t.passed[key] = largest
	}
	return largest, err
}

// Replay is like [Tester.Test], for an op that has its operands.
func (t *Tester) Replay(c Case, s *snapshot.Snapshot) (largest float64, err error) {
	return t.try(c, 1, func(int) *snapshot.Snapshot { return s })
}

// try runs one program on the operands of each trial, so that what a kernel keeps from one shows in the next.
func (t *Tester) try(c Case, trials int, operands func(trial int) *snapshot.Snapshot) (largest float64, err error) {
	s := operands(0)
	placed, err := s.Place(t.Device, 1)
	if err != nil {
		return 0, fmt.Errorf("%s at %s: %w", c.Def.Name, Describe(c.Op, c.Batch), err)
	}
	defer func() { err = cmp.Or(err, placed.Free()) }()
	forced := map[string]string{}
	maps.Copy(forced, t.Forced)
	forced[c.Def.Name] = c.Variant
	tested, err := t.compile(placed, forced)
	if err != nil {
		return 0, FaultOf(c.Op, err)
	}
	defer tested.Close()

	// A built-in variant's result shows where float64 should look at a user's.
	var usual *program
	work := float64(workOfBuiltIn)
	if kernels.IsFile(t.Device, c.Variant) {
		if usual, err = t.compile(placed, nil); err != nil {
			return 0, err
		}
		defer usual.Close()
		work = workOfFile
	}
	first := 0
	if usual != nil && trials > 1 && c.Def.Has(kernels.RoleLengths) { // so that what is captured then is replayed at other lengths
		first, s = -1, s.Shortened()
	}
	for trial := first; trial < trials; trial++ {
		if trial > first {
			s = operands(trial)
		}
		result, err := tested.run(s)
		if err == nil && usual != nil && trial == trials-1 && trials > 1 { // it must not skip the work for inputs that it has seen
			result, err = tested.run(s)
		}
		if err != nil {
			return 0, FaultOf(c.Op, err)
		}
		var other *snapshot.Result
		if usual != nil {
			theirs, err := usual.run(s)
			if other = &theirs; err != nil {
				return 0, err
			}
		}
		v, err := t.judge(c, s, result, other, work, trial)
		if err != nil {
			return 0, err
		}
		largest = max(largest, v.Error)
	}
	t.Tallies.of(c.Def.Name, c.Variant).MadeUp++
	return largest, nil
}

// Judge is for a result that someone else has run.
func (t *Tester) Judge(c Case, s *snapshot.Snapshot, r snapshot.Result, turn int) error {
	_, err := t.judge(c, s, r, nil, workInSteps, turn)
	return err
}

func (t *Tester) judge(c Case, s *snapshot.Snapshot, r snapshot.Result, other *snapshot.Result, work float64, trial int) (snapshot.Verdict, error) {
	v, err := s.Judge(r, other, work, uint64(trial))
	switch {
	case err != nil:
		return v, err
	case v.Cause != "":
		return v, (&badOp{c.Op, v, t.Device, s, r.Outputs}).fault(cmp.Or(s.Source, "a made-up case"), t.SaveOp)
	case v.Judged == 0:
		return v, opFault(NotRun, c.Op, "is not checked at %s, since float64 leaves no value finite there", Describe(c.Op, c.Batch))
	}
	t.Tallies.note(c.Op, s, v)
	return v, nil
}

// A program runs one variant of a placed op.
type program struct {
	kernels.Program
	ops    []kernels.Op
	placed *snapshot.Copies
}

func (t *Tester) compile(placed *snapshot.Copies, forced map[string]string) (p *program, err error) {
	p = &program{placed: placed}
	if p.ops, err = kernels.Select(t.Device, placed.Ops, forced); err != nil {
		return nil, &kernels.CompileError{Op: placed.Ops[0], Device: t.Device.Info().Name, Err: err}
	}
	p.Program, err = t.Device.Compile(p.ops, kernels.Tensor{}, kernels.Tensor{}, kernels.Options{Poison: true, Graph: t.Device.Info().Graphs && !t.Eager})
	return p, err
}

func (p *program) run(s *snapshot.Snapshot) (snapshot.Result, error) {
	err := p.placed.Reset(s)
	if err == nil {
		err = p.Start(nil)
	}
	if err == nil {
		err = p.Wait(nil)
	}
	if err != nil {
		return snapshot.Result{}, err
	}
	return p.placed.Result(p.ops)
}

// withWeights gives random weights to an op that has none of a model's. Only the last op's are kept.
func (t *Tester) withWeights(op kernels.Op) (_ kernels.Op, err error) {
	w, recorded := &t.weights, op.Weights()
	if recorded == nil {
		return op, nil
	}
	if !slices.Equal(recorded, w.recorded) {
		if err := t.retireWeights(); err != nil {
			return op, err
		}
		for _, x := range recorded {
			loaded := x
			if x.Addr == 0 {
				if loaded, err = snapshot.RandomWeight(t.Device, x); err != nil {
					return op, err
				}
			}
			w.recorded, w.loaded = append(w.recorded, x), append(w.loaded, loaded)
		}
	}
	op.In = slices.Clone(op.In)
	for i, x := range recorded {
		op.In[slices.Index(op.In, x)] = w.loaded[i]
	}
	if w.user == nil && kernels.IsFile(t.Device, op.Variant) {
		w.user = &op
		w.checksum, err = t.checksum(w.loaded)
	}
	return op, err
}

// retireWeights makes sure that no file has changed the last weights, and frees those that are the Tester's own.
func (t *Tester) retireWeights() (err error) {
	w := t.weights
	t.weights.recorded, t.weights.loaded, t.weights.user = nil, nil, nil
	if w.user != nil {
		var sum uint32
		if sum, err = t.checksum(w.loaded); err == nil && sum != w.checksum {
			err = opFault(StrayWrite, *w.user, "changes its weight")
		}
	}
	for i, x := range w.recorded {
		if x.Addr == 0 {
			err = errors.Join(err, t.Device.Free(w.loaded[i]))
		}
	}
	return err
}

func (t *Tester) checksum(weights []kernels.Tensor) (sum uint32, err error) {
	for _, w := range weights {
		memory := kernels.NewTensor(w.Addr, kernels.I8, kernels.MatrixBytes(w.Type, w.Shape[0], w.Shape[1]))
		piece := make([]byte, min(memory.Len(), 4<<20))
		for at := 0; at < memory.Len() && err == nil; at += len(piece) {
			piece = piece[:min(len(piece), memory.Len()-at)]
			err = t.Device.Read(piece, memory.Slice(0, at, len(piece)))
			sum = crc32.Update(sum, crc32.IEEETable, piece)
		}
	}
	return sum, err
}

// Close frees what the Tester holds. Its error may be a Fault.
func (t *Tester) Close() error { return t.retireWeights() }
