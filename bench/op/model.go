package op

import (
	"fmt"
	"maps"
	"slices"

	"tacho/bench/check"
	"tacho/engine"
	"tacho/engine/model"
	"tacho/internal/option"
	"tacho/kernels"
)

// Steps are those of static batches: each batch size with each input length.
type Steps struct {
	BatchSizes, InputLens []int
	Stage                 string // prefill or decode; empty for both
}

type step struct {
	title, stage string
	batch        []kernels.Extent
}

// of returns the first decode step of a batch, and some of its prefill's chunks of that many rows.
func (s Steps) of(size, length, rows, drafts int) (steps []step) {
	for _, chunk := range check.Chunks(slices.Repeat([]int{length}, size), rows) {
		p := step{fmt.Sprintf("prefill of batch %d, input %d", size, length), "prefill", chunk.Batch}
		if chunk.Of > 1 {
			p.title += fmt.Sprintf(", chunk %d of %d", chunk.Number, chunk.Of)
		}
		steps = append(steps, p)
	}
	decode := slices.Repeat([]kernels.Extent{{Past: length, New: drafts}}, size)
	title := fmt.Sprintf("decode of batch %d at depth %d", size, length)
	if drafts > 1 {
		title += fmt.Sprintf(", %d draft tokens each", drafts)
	}
	steps = append(steps, step{title, "decode", decode})
	return slices.DeleteFunc(steps, func(p step) bool { return s.Stage != "" && p.stage != s.Stage })
}

// firstRank lets a device stand for the first of some ranks, as far as recording a step goes.
type firstRank struct {
	kernels.Device
	ranks int
}

func (d firstRank) Info() kernels.Info {
	info := d.Device.Info()
	info.Ranks = max(info.Ranks, d.ranks)
	return info
}

func (d firstRank) Files() []kernels.File { return kernels.Files(d.Device) }

func (d firstRank) Chosen(op kernels.Op) kernels.Choice { return kernels.Chosen(d.Device, op) }

func (d firstRank) Variants(op kernels.Op) []kernels.Variant {
	if op.Def.Collective() {
		return []kernels.Variant{{Name: kernels.Plain}}
	}
	return d.Device.Variants(op)
}

// AddModel adds the ops of a model's steps, each shape once. It needs no weights, and the model need not fit.
func (w *Workbench) AddModel(c model.Config, o engine.Options, steps Steps) (err error) {
	if w.model, err = engine.OpenShapes(firstRank{w.Device, w.Ranks}, c, o); err != nil {
		return err
	}
	b, drafts := w.model.Budget, max(o.DraftTokens, 1)
	w.forced, w.skewed = o.Kernels, c.Experts != nil && c.Experts.Routing == kernels.SkewedRouting
	seen := map[string]bool{kernels.AllOps: true}
	for _, size := range steps.BatchSizes {
		for _, length := range steps.InputLens {
			for _, p := range steps.of(size, length, b.PrefillRows, drafts) {
				if positions := length + map[string]int{"decode": drafts}[p.stage]; positions > b.Context {
					return option.Errorf("%s takes %d positions, but the context has %d; lower {InputLens}, or raise {Context}", p.title, positions, b.Context)
				}
				recorded, err := w.model.Runner.Record(p.batch)
				if err != nil {
					return err
				}
				if err := w.addOps(p, recorded, true, seen); err != nil {
					return err
				}
			}
		}
	}
	if part := w.model.Part(); part != "" {
		fmt.Fprintf(w.Log, "warning: the ops and their calls are only those of %s\n", part)
	}
	if w.Ranks > 1 {
		fmt.Fprintf(w.Log, "warning: the shapes are those of rank 0 of %d. Its collectives are left out, since they cannot run alone; `tacho bench --profile` times them\n", w.Ranks)
	}
	for _, name := range slices.Concat(w.Ops, slices.Sorted(maps.Keys(o.Kernels))) {
		if !seen[name] {
			return fmt.Errorf("no step of this model has the op %s; `tacho op list` without it shows those that do run", name)
		}
	}
	return nil
}

// addOps adds the ops that run, or else those that are named, wherever they are among the parts of others.
func (w *Workbench) addOps(p step, ops []kernels.Op, run bool, seen map[string]bool) (err error) {
	for _, op := range ops {
		if op.Def.Collective() {
			continue
		}
		s := &subject{Op: op, title: p.title, stage: p.stage, batch: p.batch}
		if seen[op.Def.Name] = true; run {
			if s.runs, err = w.choice(op, w.files()...); err != nil {
				return err
			}
		}
		if slices.Contains(w.Ops, op.Def.Name) || len(w.Ops) == 0 && run || w.AllParts {
			w.add(s)
		}
		if err := w.addOps(p, op.Parts, s.inParts(), seen); err != nil {
			return err
		}
	}
	return nil
}

func (s *subject) inParts() bool {
	return s.Def.Fused() && (s.runs == kernels.Unfused || s.runs == kernels.Plain)
}

func (w *Workbench) add(s *subject) {
	name := s.String()
	at := slices.IndexFunc(w.subjects, func(t *subject) bool { return t.stage == s.stage && t.Def == s.Def && t.String() == name })
	if at < 0 {
		at, w.subjects = len(w.subjects), append(w.subjects, s)
	}
	if w.subjects[at].title == s.title {
		w.subjects[at].calls++
	}
}

// toRun leaves out a fused op whose parts are there in its place, unless it or some variants were named.
func (w *Workbench) toRun() []*subject {
	return slices.DeleteFunc(slices.Clone(w.subjects), func(s *subject) bool { return s.inParts() && len(w.Ops) == 0 && len(w.Variants) == 0 })
}
