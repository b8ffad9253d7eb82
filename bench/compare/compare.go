// Package compare sets two runs of result files side by side, in Markdown.
//
// It measures nothing itself, and never pools rows whose settings differ.
package compare

import (
	"errors"
	"fmt"
	"io"

	"tacho/bench/internal/results"
)

// Options say what to compare.
type Options struct {
	Old, New       string // result files, which may be the same
	OldRun, NewRun string // a run's name or label; empty for a file's last
	// FailAbove is the percentage by which a time may rise. Nil allows any.
	FailAbove *float64
}

// A side is one of the two runs.
type side struct {
	*results.Run
	name       string
	passedOver []*results.Run
}

// Files prints the comparison to w, and gives warn whatever it left out of the
// files. It returns an error if no time was compared, or one rose too far.
func Files(w io.Writer, warn func(string), o Options) error {
	var notes []string
	files := map[string]*results.File{}
	for _, path := range []string{o.Old, o.New} {
		if files[path] != nil {
			continue
		}
		f, err := results.Read(path)
		if err != nil {
			return err
		}
		files[path], notes = f, append(notes, f.Notes...)
	}
	for _, note := range notes {
		warn(note)
	}
	before, err := choose("old", files[o.Old], o.OldRun, o.FailAbove != nil)
	if err != nil {
		return err
	}
	after, err := choose("new", files[o.New], o.NewRun, o.FailAbove != nil)
	if err != nil {
		return err
	}
	if before.Run == after.Run && len(before.passedOver)+len(after.passedOver) > 0 {
		return fmt.Errorf("%s has the runs %s; choose two with --old-run and --new-run", before.Path, results.Labels(files[o.Old].Runs))
	}

	before.print(w)
	after.print(w)
	for _, note := range notes {
		fmt.Fprintf(w, "- Warning: %s\n", code(note))
	}
	pairs := pairUp(before, after)
	printSettings(w, before, after, pairs)
	unmatched := printUnmatched(w, before, after) + printUnmatched(w, after, before)
	changes := changesOf(pairs)
	if len(changes) == 0 {
		return errors.New("nothing was compared, as the runs have no time for the same batch size and lengths; run both with the same --batch-size, --input-len and --output-len")
	}
	simulated := before.Simulated() || after.Simulated()
	printChanges(w, changes, before, after)
	if o.FailAbove == nil {
		return nil
	}
	return gate{*o.FailAbove, unmatched, simulated}.judge(w, changes)
}

// choose takes the last run that fits the name. A gate must not guess, so for one a single run must fit.
func choose(name string, f *results.File, run string, gated bool) (side, error) {
	runs := f.Select(run)
	if len(runs) == 0 {
		return side{}, fmt.Errorf("%s has no run %q; give --%s-run one of %s", f.Path, run, name, results.Labels(f.Runs))
	}
	if len(runs) > 1 && gated {
		return side{}, fmt.Errorf("%s holds runs of different names or settings, and --fail-above does not guess; give --%s-run one of %s",
			f.Path, name, results.Labels(runs))
	}
	return side{runs[len(runs)-1], name, runs[:len(runs)-1]}, nil
}

func (s side) print(w io.Writer) {
	fmt.Fprintf(w, "- **%s**: run %s of %s", s.name, code(s.Label), code(s.Path))
	if summary := s.Summary(); summary != "" {
		fmt.Fprintf(w, ": %s", code(summary))
	}
	fmt.Fprintln(w)
	for _, caveat := range s.Caveats(code) {
		fmt.Fprintf(w, "  - %s\n", caveat)
	}
	if len(s.passedOver) > 0 {
		fmt.Fprintf(w, "  - This is the last of %d runs that differ in name or settings. `--%s-run` chooses another: %s.\n",
			len(s.passedOver)+1, s.name, code(results.Labels(s.passedOver)))
	}
}

// A pair is a case that both runs have.
type pair struct{ before, after *results.Case }

func pairUp(before, after side) (pairs []pair) {
	for _, c := range before.Cases {
		if twin := after.Case(c.Shape); twin != nil {
			pairs = append(pairs, pair{c, twin})
		}
	}
	return pairs
}
