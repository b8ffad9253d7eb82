package runner

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"tacho/internal/option"
	"tacho/kernels"
)

// variants maps the names of ops to those of their variants.
type variants map[string][]string

func (v variants) add(ops []kernels.Op) {
	for _, op := range ops {
		if name := op.Def.Name; !slices.Contains(v[name], op.Variant) {
			v[name] = append(v[name], op.Variant)
		}
	}
}

func (v variants) all() []string { return slices.Concat(slices.Collect(maps.Values(v))...) }

// lacks returns the first forced variant that is not among v, as OP=VARIANT.
func (v variants) lacks(forced map[string]string) string {
	for _, name := range slices.Sorted(maps.Keys(forced)) {
		present, fused := v[name], slices.ContainsFunc(kernels.Defs(), func(d *kernels.Def) bool { return d.Name == name && d.Fused() })
		if name == kernels.AllOps {
			present, fused = v.all(), true
		}
		// A fused op that is forced into its parts leaves no op of its own name.
		inParts := fused && (forced[name] == kernels.Unfused || forced[name] == kernels.Plain)
		if !inParts && !slices.Contains(present, forced[name]) {
			return name + "=" + forced[name]
		}
	}
	return ""
}

// CheckForcedCanRun makes sure that each forced variant fits, and that some step would run it.
func (r *Runner) CheckForcedCanRun() error {
	possible, shapes := variants{}, []shape{{rows: 1, seqs: 1, logits: 1}, {rows: 1, seqs: 1, logits: 1, decode: true}}
	if n := r.o.Limits.Drafts; n > 1 {
		shapes = append(shapes, shape{rows: n, seqs: 1, logits: n, verify: true})
	}
	for _, s := range shapes {
		p, _, err := r.recordAll(s)
		if err != nil {
			return err
		}
		for _, part := range p.parts {
			possible.add(part.ops)
		}
	}
	if forced := possible.lacks(r.o.Kernels); forced != "" {
		return option.Errorf("{Kernels} %s would never run, with this model on %s; drop it", forced, r.dev.Info().Name)
	}
	return nil
}

// noteVariants keeps what [Runner.CheckForcedRan] and [Runner.RoundedInputs] need to know of a part that is about to run.
func (r *Runner) noteVariants(p *part) {
	for user := r; user != nil; user = user.parent {
		user.ran.add(p.ops)
		for _, op := range p.ops {
			user.rounded = kernels.Coarsest(user.rounded, op.Rounds)
		}
	}
	r.noteUnsupported(p.recorded)
}

func (r *Runner) noteUnsupported(ops []kernels.Op) {
	if r.o.Preferred == nil {
		return
	}
	for _, op := range ops {
		for _, v := range r.dev.Variants(op) {
			if v.Unsupported != "" {
				r.reasons[v.Name] = fmt.Sprintf("for %s at %s it %s", op.Def.Name, op.Shape(), v.Unsupported)
			}
		}
		r.noteUnsupported(op.Parts)
	}
}

// CheckForcedRan returns an error if no step so far, of the Runner or its forks,
// has run one of the forced or preferred variants.
func (r *Runner) CheckForcedRan() error {
	if forced := r.ran.lacks(r.o.Kernels); forced != "" {
		return option.Errorf("{Kernels} %s never ran, since no step had that op; drop it, or use lengths that reach it", forced)
	}
	idle := r.IdleVariants()
	for _, name := range r.o.Preferred {
		if idle[name] != nil {
			return idle[name]
		}
	}
	return nil
}

// ErrIdleVariant matches the errors of [Runner.IdleVariants].
var ErrIdleVariant = errors.New("never ran")

// IdleVariants returns the preferred variants that no step so far has run, each with the reason.
func (r *Runner) IdleVariants() map[string]error {
	idle := map[string]error{}
	for _, name := range r.o.Preferred {
		if !slices.Contains(r.ran.all(), name) {
			idle[name] = fmt.Errorf("%s %w: %s; `tacho op list` shows what fits where", name, ErrIdleVariant,
				cmp.Or(r.reasons[name], "no step had its ops, or another variant was chosen for them"))
		}
	}
	return idle
}

// WhyNot returns why a preferred variant has not fitted some op that was recorded or run, or nothing.
func (r *Runner) WhyNot(variant string) string { return r.reasons[variant] }

// RoundedInputs returns the coarsest type that a variant has rounded its inputs to so far, or zero if none has.
func (r *Runner) RoundedInputs() kernels.DType { return r.rounded }
