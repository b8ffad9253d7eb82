// Package optest holds each op's cases, and checks any Device's variants
// against the float64 reference on them.
//
// Outputs, scratch memory and unused cache slots start as NaN, and every
// operand lies between guard bands. A variant passes if it writes what the
// reference writes, within the rounding of its types, and nothing else.
package optest

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"tacho/kernels"
	"tacho/kernels/ref"
)

// A Case records one op on awkward operands.
type Case struct {
	Op     string
	Name   string
	Record func(*Fixture)
}

// A Result is how one variant did on a case. It has not run if it has a Unsupported.
type Result struct {
	kernels.Variant
	Err error
}

// A Checker runs cases on a device.
type Checker struct {
	Device kernels.Device
	DType  kernels.DType // of weights and caches; int8 is that of matrices alone, beside bfloat16
	// KVDType, if set, is the type of caches instead, and ops that have none are not checked.
	KVDType kernels.DType
	Options kernels.Options
	// Only, if set, picks the variants to check.
	Only func(op kernels.Op, variant string) bool
}

// Check runs c on each of the device's variants. Its error is about the case or
// the device; the Results have the variants'.
func (k Checker) Check(c Case) (results []Result, err error) {
	if k.KVDType != 0 && !hasCache(c.Op) {
		return nil, nil
	}
	trials := map[kernels.DType]*trial{} // by the type that their inputs are rounded to
	defer func() {
		for _, t := range trials {
			err = errors.Join(err, t.free())
		}
	}()
	trials[0] = k.newTrial(c, 0)
	op, err := trials[0].op, trials[0].err
	if err != nil {
		return nil, err
	}
	variants := k.Device.Variants(op)
	if op.Def.Fused() {
		variants = append(variants, kernels.Variant{Name: kernels.Unfused}, kernels.Variant{Name: kernels.Plain})
	}
	for _, v := range variants {
		if k.Only != nil && !k.Only(op, v.Name) {
			continue
		}
		r := Result{Variant: v}
		if v.Unsupported == "" {
			// A variant that rounds its inputs is checked as on a device whose activations have that type.
			inputs := v.Rounds
			if inputs == kernels.E4M3 { // which the reference rounds to itself, block by block
				inputs = 0
			}
			if trials[inputs] == nil {
				trials[inputs] = k.newTrial(c, inputs)
			}
			t := trials[inputs]
			if t.err != nil {
				return nil, t.err
			}
			if r.Err, err = t.try(v.Name, k.Options); err != nil {
				return nil, err
			}
		}
		results = append(results, r)
	}
	return results, nil
}

func hasCache(op string) bool { return kernels.DefOf(op).Has(kernels.RoleKeys) }

// Float8Cache returns the type of op's cache if that has one byte, or else zero.
func Float8Cache(op kernels.Op) kernels.DType {
	if t := op.Operand(kernels.RoleKeys).Type; t.Size() == 1 {
		return t
	}
	return 0
}

// A trial is a case on the device, and what the reference makes of it.
type trial struct {
	*Fixture
	op       kernels.Op
	expected func(r rounding, got [][]float64) ([][]float64, error)
}

// A rounding is what a variant does that the reference must do too.
type rounding struct {
	between kernels.DType // the type of what passes between the parts of a fused op; zero for float64
	inputs  kernels.DType // see [kernels.Op.Reference]
}

func (k Checker) newTrial(c Case, inputs kernels.DType) *trial {
	activation := k.Device.Activation(floatType(k.DType))
	t := &trial{Fixture: newFixture(k.Device, k.DType, k.KVDType, activation, inputs, false)}
	t.op, t.err = t.record(c)
	known := map[rounding][][]float64{}
	t.expected = func(r rounding, got [][]float64) ([][]float64, error) {
		if known[r] != nil {
			return known[r], nil
		}
		dev, err := ref.Open(ref.Options{Round: r.between})
		if err != nil {
			return nil, err
		}
		defer dev.Close()
		f := newFixture(dev, k.DType, k.KVDType, activation, inputs, true)
		op, err := f.record(c)
		if err != nil {
			return nil, err
		}
		op.Rounds = r.inputs
		if len(op.Weights()) > 1 {
			return f.runByParts(op, got)
		}
		if op.Def.Chooses() {
			return f.runLeniently(op, got)
		}
		known[r], err = f.run([]kernels.Op{op}, kernels.Options{})
		return known[r], err
	}
	return t
}

// try returns what is wrong with a variant, or else an error of the reference's.
func (t *trial) try(variant string, o kernels.Options) (fault, err error) {
	selected, fault := kernels.Select(t.dev, []kernels.Op{t.op}, map[string]string{t.op.Def.Name: variant})
	if fault != nil {
		return fault, nil
	}
	var r rounding
	if slices.ContainsFunc(selected, func(op kernels.Op) bool { return op.Rounds == kernels.E4M3 }) {
		r.inputs = kernels.E4M3
	}
	quantizes := t.matrixType == kernels.I8 || r.inputs != 0
	if quantizes && len(selected) > 1 && selected[0].Def.Has(kernels.RoleGain) && !selected[0].Def.Fused() { // a norm, whose rounding moves many inputs by a step
		r.between = t.activation
	}
	got, fault := t.run(selected, o)
	if fault != nil {
		return fault, nil
	}
	want, err := t.expected(r, got)
	if err != nil {
		return nil, err
	}
	t.forgetUndefined(got, want)
	if fault = t.compare(got, want, narrowing(selected)); fault == nil || !t.op.Def.Fused() {
		return fault, nil
	}
	// A fused op may round between its parts or not, and a gate or a rotation magnifies that in a few elements.
	r.between = t.activation
	rounded, err := t.expected(r, got)
	if err != nil {
		return nil, err
	}
	return t.compare(got, nearestBetween(got, want, rounded), narrowing(selected)), nil
}

// nearestBetween returns, for each element that was got, the nearest value from that of a to that of b.
// Where any of the three is not finite, it is a's.
func nearestBetween(got, a, b [][]float64) [][]float64 {
	nearest := make([][]float64, len(a))
	for i := range a {
		nearest[i] = slices.Clone(a[i])
		for j, x := range a[i] {
			if g, y := got[i][j], b[i][j]; math.Abs(g+x+y) < math.Inf(1) {
				nearest[i][j] = min(max(g, min(x, y)), max(x, y))
			}
		}
	}
	return nearest
}

// runByParts is run for an op with two matrices. Its second part takes what a variant has made of the first, since
// an input that is quantised moves by a whole step where the last bit of the first part's result differs.
func (f *Fixture) runByParts(op kernels.Op, got [][]float64) ([][]float64, error) {
	first, second := op.Parts[0], op.Parts[1]
	first.Rounds, second.Rounds = op.Rounds, op.Rounds
	between, err := f.run([]kernels.Op{first}, kernels.Options{})
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(f.buffers, func(b buffer) bool { return b.operand == first.Out[0] })
	kernels.Encode(f.buffers[i].before[guardBytes:], first.Out[0].Type, got[i])
	outputs, err := f.run([]kernels.Op{second}, kernels.Options{})
	if err == nil {
		outputs[i] = between[i]
	}
	return outputs, err
}

// runLeniently is run for an op that leaves a choice open, and follows a variant's where it may.
func (f *Fixture) runLeniently(op kernels.Op, got [][]float64) ([][]float64, error) {
	i := slices.IndexFunc(f.buffers, func(b buffer) bool { return b.operand == op.Out[0] })
	kernels.Encode(f.buffers[i].before[guardBytes:], kernels.I32, got[i])
	op.Lenient = true
	return f.run([]kernels.Op{op}, kernels.Options{})
}

// forgetUndefined makes NaN those of a variant's scores that the reference has left so.
func (t *trial) forgetUndefined(got, want [][]float64) {
	for i, b := range t.buffers {
		for j, w := range want[i] {
			if math.IsNaN(w) && b.operand == t.op.Operand(kernels.RoleScores) {
				got[i][j] = w
			}
		}
	}
}

func (f *Fixture) record(c Case) (kernels.Op, error) {
	c.Record(f)
	ops, err := f.Ops()
	if err = errors.Join(err, f.err); err != nil {
		return kernels.Op{}, err
	}
	if len(ops) != 1 {
		return kernels.Op{}, fmt.Errorf("case %q records %d ops, but must record one", c.Name, len(ops))
	}
	return ops[0], nil
}

// run returns what ops leave in each output, or an error if they changed anything else.
func (f *Fixture) run(ops []kernels.Op, o kernels.Options) (outputs [][]float64, err error) {
	err = f.dev.Write(f.workspace, bytes.Repeat([]byte{poison}, f.WorkspaceBytes()))
	for _, b := range f.buffers {
		err = errors.Join(err, f.dev.Write(b.whole, b.before))
	}
	if err != nil {
		return nil, err
	}
	if err := Run(f.dev, ops, o); err != nil {
		return nil, err
	}
	for i, b := range f.buffers {
		after := make([]byte, len(b.before))
		if err := f.dev.Read(after, b.whole); err != nil {
			return nil, err
		}
		var values []float64
		if b.output {
			values = make([]float64, b.operand.Len())
			kernels.Decode(values, b.operand.Type, after[guardBytes:])
			copy(after[guardBytes:][:b.operand.Bytes()], b.before[guardBytes:])
		}
		if !bytes.Equal(after, b.before) {
			return nil, fmt.Errorf("wrote to an input or a guard band, at operand %d (%v)", i, b.operand)
		}
		outputs = append(outputs, values)
	}
	return outputs, nil
}

// Run compiles ops that have their variants, and runs them once.
func Run(dev kernels.Device, ops []kernels.Op, o kernels.Options) error {
	p, err := dev.Compile(ops, kernels.Tensor{}, kernels.Tensor{}, o)
	if err != nil {
		return err
	}
	defer p.Close()
	if err := p.Start(nil); err != nil {
		return err
	}
	return p.Wait(nil)
}

// narrowing returns the type whose rounding some selected ops add to that of
// their operands' types, or zero. It is bfloat16 also where they norm their
// inputs and then quantise them, since the norm's last bit can move one by a step.
func narrowing(selected []kernels.Op) (t kernels.DType) {
	normed := false
	for _, op := range selected {
		normed = normed || strings.HasPrefix(op.Def.Name, "norm")
		if normed && slices.ContainsFunc(op.In, func(x kernels.Tensor) bool { return x.Type == kernels.I8 }) {
			return kernels.BF16
		}
		if op.Rounds != kernels.E4M3 { // which the reference rounds to as well
			t = kernels.Coarsest(t, op.Rounds)
		}
	}
	return t
}

// compare allows each element one rounding to its type, plus noise in
// proportion to the output's size: that of float32 sums, or of a few roundings
// of the activations between a fused op's parts.
func (f *Fixture) compare(got, want [][]float64, narrowed kernels.DType) error {
	noise := max(1e-5, 4*f.activation.Roundoff(), 4*narrowed.Roundoff())
	for i, b := range f.buffers {
		written := slices.DeleteFunc(slices.Clone(want[i]), math.IsNaN)
		if b.output && len(written) == 0 {
			return fmt.Errorf("the reference leaves operand %d (%v) all NaN, so the case checks nothing", i, b.operand)
		}
		var meanSquare float64
		for _, w := range written {
			if !math.IsInf(w, 0) {
				meanSquare += w * w / float64(len(written))
			}
		}
		for j, w := range want[i] {
			tolerance := noise * (math.Abs(w) + math.Sqrt(meanSquare))
			if b.operand.Type.Size() > 1 {
				tolerance += b.operand.Type.Roundoff() * math.Abs(w)
			}
			if b.operand.Type == kernels.I32 || b.operand.Type == kernels.E8M0 || math.IsInf(w, 0) {
				tolerance = 0
			}
			if t := b.operand.Type; t.Size() == 1 { // which saturates, so the bounds are rounded instead
				bounds := rounded([]float64{w - tolerance, w + tolerance}, t)
				w, tolerance = (bounds[0]+bounds[1])/2, (bounds[1]-bounds[0])/2
			}
			if g := got[i][j]; math.IsNaN(g) != math.IsNaN(w) || math.Abs(g-w) > tolerance {
				return fmt.Errorf("element %d of operand %d (%v) is %g, but should be %g ± %.2g", j, i, b.operand, g, w, tolerance)
			}
		}
	}
	return nil
}
