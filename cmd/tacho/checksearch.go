package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"tacho/bench/check"
	"tacho/engine"
	"tacho/kernels"
	"tacho/kernels/ref"
)

// searchFlags say how check looks for the cause of a failure.
type searchFlags struct {
	hunt   bool
	saveOp string
}

func (s *searchFlags) addSearch(flags *pflag.FlagSet) {
	flags.BoolVar(&s.hunt, "hunt", false, "also compare repeats, graph with eager, alone with batched, poisoned with clean, and each op with float64")
	flags.Var(path(&s.saveOp), "save-op", "where the first bad op is saved; empty for nowhere (default: a new bad-op.safetensors)")
	last(flags, "hunt", "save-op")
}

// settleSearch gives --save-op a name that is free, or makes sure that the given one can be written.
func (s *searchFlags) settleSearch(flags *pflag.FlagSet) error {
	if flags.Changed("save-op") {
		if s.saveOp == "" {
			return nil
		}
		return check.Writable(s.saveOp)
	}
	s.saveOp = "bad-op.safetensors"
	for n := 2; exists(s.saveOp); n++ {
		s.saveOp = fmt.Sprintf("bad-op-%d.safetensors", n)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// conclude prints a comparison, and before its verdict the search that a
// failure or --hunt calls for. withEngine lends an engine like the one that ran them.
func (f *checkFlags) conclude(ctx context.Context, c comparison, withEngine func(use func(*engine.Engine) error) error) (err error) {
	report := check.Compare(c.got, c.want, f.cut, c.tolerance)
	report.PrintFigures(os.Stdout)
	failed, caught, fault := report.Failure() != "", "", ""
	if suspect := failed || report.HasOutliers(); suspect && f.ranks.Nodes > 1 {
		fmt.Println("no op is searched for a fault, since one node cannot see those of another; run on one host for that")
	} else if suspect || f.hunt {
		err = withEngine(func(e *engine.Engine) (err error) {
			if f.hunt {
				caught, err = check.Hunt(ctx, e, c.got, f.cut, c.tolerance, f.saveOp, os.Stdout)
			} else if !report.HasOutliers() {
				f.log.infof("looking for the first bad op")
				_, err = check.Locate(ctx, e, c.got, f.cut, f.saveOp, os.Stdout)
			}
			if err == nil && caught == "" && report.HasOutliers() {
				f.log.infof("looking for a fault behind the rows that stand out")
				fault, err = report.Explain(ctx, e, c.got, f.cut, f.saveOp, c.exact, os.Stdout)
			}
			return err
		})
	}
	switch {
	case !failed && err != nil:
		fmt.Printf("FAIL: the logits are within the tolerance, but the %s ended with an error\n", map[bool]string{true: "hunt", false: "search"}[f.hunt])
	case !failed && fault != "":
		fmt.Printf("FAIL: the medians are within the tolerance, but %s\n", fault)
	case !failed && caught != "":
		fmt.Printf("FAIL: the logits are within the tolerance, but the hunt found a fault in %s\n", caught)
	default:
		report.PrintVerdict(os.Stdout)
	}
	if err == nil && (failed || caught != "" || fault != "") {
		return errReported
	}
	return err
}

// concludeAgainst is [checkFlags.conclude] for a comparison of e with a reference file.
func (f *checkFlags) concludeAgainst(ctx context.Context, m model, e *engine.Engine, c comparison, r *check.Reference) error {
	c.exact = func() *check.Report { return f.exactly(ctx, m, c, r) }
	return f.conclude(ctx, c, func(use func(*engine.Engine) error) error { return use(e) })
}

// exactly compares ref, with the weights as they are stored, with the file. It returns
// nil if that cannot run, or if the file may have had experts flipped by its own rounding.
func (f *checkFlags) exactly(ctx context.Context, m model, c comparison, r *check.Reference) (report *check.Report) {
	f.log.infof("running the reference device in float64")
	o := engine.Options{DType: m.Config.DType, KVDType: kernels.F64, Context: m.options.Context, MemFraction: m.options.MemFraction}
	got, err := m.runOnRef(ctx, ref.Options{Threads: f.threads}, o, c.want)
	if err == nil {
		report = check.Compare(got, c.want, f.cut, c.tolerance)
	}
	// A file that gives a yardstick is from float32. So is one with a row that is closer than 16 bits can come.
	const float32Noise = 2e-5
	if err == nil && r.Yardstick == 0 && report.HasOutliers() && report.MinRowError() > float32Noise {
		err = errors.New("it may be from 16 bits, and have flipped experts of its own; write one in float32")
	}
	if err != nil {
		f.log.warnf("the weights are not tested against the reference without rounding: %v", err)
		return nil
	}
	return report
}
