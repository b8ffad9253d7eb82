package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"tacho/bench/internal/snapshot"
	"tacho/engine"
	"tacho/internal/progress"
	"tacho/kernels"
	"tacho/scheduler"
)

// Locate runs the sequences as [Run] does, but judges each op against its
// float64 reference on the very inputs that it had, so that no op is blamed for
// an error that it inherits. It describes the first bad op, and saves it in the
// file saveTo unless that is empty.
func Locate(ctx context.Context, e *engine.Engine, seqs []Sequence, cut int, saveTo string, w io.Writer) (found bool, err error) {
	s, err := runSearch(ctx, e, e.Budget.Options, seqs, cut, 0)
	if err != nil {
		return false, err
	}
	if s.bad != nil {
		s.printBad(w, e, saveTo)
		return true, nil
	}
	fmt.Fprintf(w, "no op is at fault: %v\n", s)
	s.printRest(w)
	return false, nil
}

// printRest says what may be wrong if no op is.
func (s *search) printRest(w io.Writer) {
	if s.notFinite != "" {
		fmt.Fprintf(w, "the first NaN or infinity comes from %s, and from its reference too, so a weight holds one or the type overflows\n", s.notFinite)
	} else {
		fmt.Fprintln(w, "that leaves the weights, the config, the reference, rounding that adds up, "+
			"and what only `tacho check --hunt` or `tacho op check` finds, such as a race or a stray write")
	}
	if s.rank != "" {
		fmt.Fprintln(w, "collectives and the way the model is split are not judged; a run with --tp-size 1 has neither")
	}
}

// A search is the Observer that judges each op of one rank, until one is bad.
type search struct {
	ctx        context.Context
	camera     snapshot.Camera
	rank       string // as it follows an op's name; empty for a device alone
	ops, steps int
	logitRows  []int // the rows of the step that the op's are, once the step has gathered them

	top     int           // experts of a token
	margins [][]tie       // of each row, for each route of the step
	ties    map[token]tie // the nearest of each token

	largest   float64 // of the errors that passed
	largestAt string
	notFinite string // the first op whose reference is not finite

	bad     *snapshot.Snapshot
	got     [][]byte
	verdict snapshot.Verdict
	shape   string
	row     int // of the step
}

var errFound = errors.New("a bad op is found")

// runSearch runs a fork of e under o, and numbers the sequences from first on.
func runSearch(ctx context.Context, e *engine.Engine, o engine.Options, seqs []Sequence, cut, first int) (*search, error) {
	var ranks []*search
	o.Observers, o.Eager = nil, true
	for _, dev := range kernels.Members(e.Backend()) {
		s := &search{ctx: ctx, camera: snapshot.Camera{Device: dev}, ties: map[token]tie{}}
		if experts := e.Config.Experts; experts != nil {
			s.top = experts.Top
		}
		if info := dev.Info(); info.Ranks > 1 {
			s.rank = fmt.Sprint(" on rank ", info.Rank)
		}
		ranks, o.Observers = append(ranks, s), append(o.Observers, s)
	}
	fork, err := e.Fork(o)
	if err != nil {
		return nil, err
	}
	defer fork.Close()
	_, err = run(ctx, fork, seqs, cut, func(running []*scheduler.Seq) error {
		if s := earliest(ranks); s != nil {
			s.bad.Source = s.place(fork.LastStep().Work, running, seqs, first)
			return errFound
		}
		for _, s := range ranks {
			s.noteTies(fork.LastWork(), running)
			s.steps, s.logitRows, s.margins = s.steps+1, nil, nil
		}
		return context.Cause(ctx)
	})
	if err != nil && !errors.Is(err, errFound) {
		return nil, fmt.Errorf("the search for a bad op: %w", err)
	}
	if s := earliest(ranks); s != nil {
		return s, nil
	}
	return together(ranks), nil
}

// earliest returns the search that met a bad op first, or nil if none has.
func earliest(ranks []*search) (found *search) {
	for _, s := range ranks {
		if s.bad != nil && (found == nil || s.ops < found.ops) {
			found = s
		}
	}
	return found
}

// together sums up searches that found nothing, in the first. All ranks have the same ties.
func together(ranks []*search) *search {
	all := ranks[0]
	for _, s := range ranks[1:] {
		if s.largest > all.largest {
			all.largest, all.largestAt = s.largest, s.largestAt
		}
		all.ops, all.notFinite = all.ops+s.ops, cmp.Or(all.notFinite, s.notFinite)
	}
	return all
}

// Around implements [kernels.Observer].
func (s *search) Around(op kernels.Op, run func() error) error {
	// A collective has no reference on one rank. A cancelled step is left to end, since an error would abort a group.
	if s.bad != nil || op.Def.Collective() || s.ctx.Err() != nil {
		return run()
	}
	progress.Show(s.ctx, "judging step %d, %v", s.steps, op)
	defer progress.Clear(s.ctx)
	before, err := s.camera.Capture(op)
	if err != nil {
		return err
	}
	if err := run(); err != nil {
		return err
	}
	got, err := s.camera.Outputs(before, op)
	if err != nil {
		return err
	}
	v, err := before.Judge(got, op)
	if op.Def.Name == "gather" {
		s.logitRows = before.Ints("index")
	}
	s.noteRoute(before)
	if v.Fault != "" {
		s.bad, s.got, s.verdict, s.shape, s.row = before, got, v, op.Shape(), v.Row
		if s.logitRows != nil && v.Row >= 0 {
			s.row = s.logitRows[v.Row]
		} else if op.Def.Name == "activate" && op.Within.Name == "norm_experts_act" && v.Row >= 0 {
			s.row /= s.top // it has a row for each of a token's experts
		}
		return err
	}
	if s.ops++; v.Error >= s.largest {
		s.largest, s.largestAt = v.Error, op.String()+s.rank
	}
	if v.Excused > 0 && s.notFinite == "" {
		s.notFinite = fmt.Sprintf("%v%s in step %d", op, s.rank, s.steps)
	}
	return err
}

// place names the step of the bad op, and the token of its bad row.
func (s *search) place(work []scheduler.Work, running []*scheduler.Seq, seqs []Sequence, first int) string {
	stage := "prefill"
	if w := work[0]; w.Start >= seqs[slices.Index(running, w.Seq)].PromptLen {
		stage = "decode"
	} else if w.Start > 0 {
		stage = "extend"
	}
	step, row := fmt.Sprintf("step %d (%s)", s.steps, stage), s.row
	if row < 0 {
		return step
	}
	step += fmt.Sprintf(", row %d", s.verdict.Row)
	for _, w := range work {
		if row < w.N {
			return fmt.Sprintf("%s (sequence %d, position %d)", step, first+slices.Index(running, w.Seq), w.Start+row)
		}
		row -= w.N
	}
	return step + " (padding)"
}

// String sums up the ops that passed.
func (s *search) String() string {
	if s.ops == 0 {
		return "it is the first op to run"
	}
	return fmt.Sprintf("%d ops match float64 on the inputs that they had; the most that one adds is %.2g, in %s", s.ops, s.largest, s.largestAt)
}

func (s *search) name() string {
	return fmt.Sprintf("%v (variant %s)%s", kernels.Op{Def: s.bad.Def, Layer: s.bad.Layer}, s.bad.Variant, s.rank)
}

func (s *search) printBad(w io.Writer, e *engine.Engine, saveTo string) {
	fmt.Fprintf(w, "first bad op: %s in %s\n", s.name(), s.bad.Source)
	fmt.Fprintf(w, "  at %s, against float64 on equal inputs, %s\n", s.shape, s.verdict.Fault)
	if experts := s.bad.Chosen(); len(experts) > 0 && s.verdict.Row >= 0 {
		fmt.Fprintf(w, "  that row's experts are %v\n", experts[s.verdict.Row*s.top:][:s.top])
	}
	fmt.Fprintf(w, "  before it: %v\n", s)
	if saveTo == "" {
		return
	}
	if err := s.bad.Write(saveTo, s.got); err != nil {
		fmt.Fprintf(w, "  its inputs could not be saved: %v\n", err)
		return
	}
	fmt.Fprintf(w, "  its inputs are saved; to replay them: %s\n", replayCommand(e, s.bad.Variant, saveTo))
}

func replayCommand(e *engine.Engine, variant, path string) string {
	if !strings.ContainsAny(path, "./") || strings.HasPrefix(path, "-") { // or it would pass for an op or a flag
		path = "./" + path
	}
	info := e.Device()
	words := []string{"tacho", "op", "check", path, "--device", info.Name}
	if info.Name == "cpu" {
		words = append(words, "--threads", fmt.Sprint(info.Threads/len(kernels.Members(e.Backend()))))
	}
	if ext, ok := e.Backend().(kernels.Extensible); ok {
		for _, f := range ext.Files() {
			if f.Variant == variant {
				words = append(words, "--kernel-file", f.Path)
			}
		}
	}
	return shellescape.QuoteCommand(words)
}
