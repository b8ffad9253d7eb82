package op

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"tacho/bench/internal/snapshot"
	"tacho/internal/progress"
	"tacho/kernels"
	"tacho/kernels/optest"
)

// A score sums up a check.
type score struct {
	runs, failed, idle int // idle variants fit no case
	first              string
}

func (s *score) add(runs, failed int, failure string) {
	s.runs, s.failed, s.first = s.runs+runs, s.failed+failed, cmp.Or(s.first, failure)
}

// Check runs variants against float64: on the awkward cases in each of the
// types, and on the ops that were added. It prints how each did, and returns a
// line that starts with PASS or FAIL.
func (w *Workbench) Check(ctx context.Context, types ...kernels.DType) (verdict string, passed bool) {
	var s score
	var err error
	out := &titled{Writer: w.Out}
	if types != nil {
		out.start("awkward cases in " + strings.ReplaceAll(strings.Trim(fmt.Sprint(types), "[]"), " ", ", "))
		err = w.checkCases(ctx, &s, types)
	}
	for _, subject := range w.toRun() {
		if err = cmp.Or(err, context.Cause(ctx)); err == nil {
			err = w.checkSubject(ctx, &s, subject, out)
		}
	}
	switch {
	case s.failed > 0 && err != nil:
		return fmt.Sprintf("FAIL: %s; the check then stopped: %v", s.first, err), false
	case s.failed > 0:
		return fmt.Sprintf("FAIL: %d of %d runs, first %s", s.failed, s.runs, s.first), false
	}
	if err = cmp.Or(err, w.checkAllRan()); err != nil {
		return fmt.Sprintf("FAIL: %v", err), false
	}
	verdict = fmt.Sprintf("PASS: %d runs on %s match float64", s.runs, w.Device.Info().Name)
	if s.idle > 0 {
		verdict += fmt.Sprintf("; %d variants fit no case here, and are not checked", s.idle)
	}
	return verdict, true
}

func (w *Workbench) checkCases(ctx context.Context, s *score, types []kernels.DType) (err error) {
	which := func(_, variant string) bool { return len(w.Variants) == 0 || w.named(variant) }
	for _, d := range kernels.Defs() {
		var all tallies
		for _, t := range types {
			if err != nil || !w.takes(d.Name) {
				break
			}
			progress.Show(ctx, "checking %s in %v", d.Name, t)
			err = runCases(w.Device, t, casesOf(d.Name), which, func(c optest.Case, r optest.Result) error {
				w.note(r.Variant, "the cases of "+d.Name)
				if v := all.add(r.Variant); r.Err != nil {
					v.failed, v.failure = v.failed+1, cmp.Or(v.failure, fmt.Sprintf("%s in %v: %v", c.Name, t, r.Err))
				}
				return context.Cause(ctx)
			})
		}
		progress.Clear(ctx)
		for _, v := range all {
			result, failure := fmt.Sprintf("ok on %d cases", v.fits), ""
			if v.failed > 0 {
				result = fmt.Sprintf("WRONG on %d of %d cases, first %s", v.failed, v.fits, v.failure)
				failure = fmt.Sprintf("%s (variant %s) on the case %s", d.Name, v.variant, v.failure)
			} else if v.fits == 0 {
				result, s.idle = "not run: "+strings.Join(v.misfits, "; "), s.idle+1
			}
			fmt.Fprintf(w.Out, "  %-16s %-12s %s\n", d.Name, v.variant, result)
			s.add(v.fits, v.failed, failure)
		}
	}
	return err
}

func (w *Workbench) checkSubject(ctx context.Context, total *score, s *subject, out *titled) (err error) {
	variants, err := w.pick(s, s.saved != nil)
	if variants == nil {
		return err
	}
	operands, err := w.operands(s)
	if err != nil {
		return err
	}
	copies, err := operands.Place(w.Device, 1)
	if err != nil {
		return fmt.Errorf("%v: %w", s, err)
	}
	defer func() { err = errors.Join(err, copies.Free()) }()
	out.start(s.title)
	fmt.Fprintf(out, "  %v\n", s)
	for _, variant := range variants {
		progress.Show(ctx, "    %-12s checking", variant)
		v, fault := w.checkVariant(copies, variant)
		progress.Clear(ctx)
		if fault != "" {
			fmt.Fprintf(out, "    %-12s WRONG: %s\n", variant, fault)
			total.add(1, 1, fmt.Sprintf("%s (variant %s) at %s: %s", s.Def.Name, variant, s.shape(), fault))
			if err := copies.Reset(); err != nil {
				return err // the variant has left the device past use
			}
			continue
		}
		fmt.Fprintf(out, "    %-12s ok, with row errors up to %.2g", variant, v.Error)
		if v.Excused > 0 {
			fmt.Fprintf(out, "; %d rows are not judged, since the reference's are not finite", v.Excused)
		}
		fmt.Fprintln(out)
		total.add(1, 0, "")
	}
	return nil
}

func (w *Workbench) checkVariant(copies *snapshot.Copies, variant string) (v snapshot.Verdict, fault string) {
	ops, err := w.lower(variant, copies.Ops[0])
	if err == nil {
		v, err = copies.Check(ops)
	}
	switch {
	case err != nil:
		return v, err.Error()
	case v.Fault == "" && v.Judged == 0:
		return v, "the reference leaves no row finite, so these inputs check nothing"
	}
	return v, v.Fault
}
