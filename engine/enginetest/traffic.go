// Package enginetest tries an Engine under random traffic, on any Device.
package enginetest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/runner"
	"tacho/kernels"
	"tacho/scheduler"
)

// Traffic runs some seeded rounds of arrivals and cancellations in float32, each
// under its own policy, pool and chunk size, with NaN in all memory that is not
// in use. Every request must end with the tokens and scores that it gets alone,
// and every page must be free.
func Traffic(t *testing.T, dev kernels.Device, ckpt *checkpoint.Checkpoint, rounds int) {
	t.Helper()
	traffic(t, dev, ckpt, rounds, open(t, dev, ckpt, engine.Options{MaxTokens: 128}), nil)
}

// WindowedTraffic is [Traffic] under random attention windows and sinks. What a request gets
// alone is worked out on single, which may be dev but no group, with an explicit mask for attention.
func WindowedTraffic(t *testing.T, dev, single kernels.Device, ckpt *checkpoint.Checkpoint, rounds int) {
	t.Helper()
	m := &mask{dev: single}
	traffic(t, dev, ckpt, rounds, open(t, single, ckpt, engine.Options{MaxTokens: 48, PageSize: 48, MaxSeqs: 1, Observers: []kernels.Observer{m}}), m)
}

func open(t *testing.T, dev kernels.Device, ckpt *checkpoint.Checkpoint, o engine.Options) *engine.Engine {
	t.Helper()
	o.DType = kernels.F32
	e, err := engine.Open(t.Context(), dev, ckpt, o)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func traffic(t *testing.T, dev kernels.Device, ckpt *checkpoint.Checkpoint, rounds int, alone *engine.Engine, m *mask) {
	t.Helper()
	defer alone.Close()
	var preemptions, cached, mixed int
	for seed := range rounds {
		r := &round{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), alone: alone, mask: m}
		o := r.options(seed)
		r.Engine = open(t, dev, ckpt, o)
		if err := r.run(); err != nil {
			t.Fatalf("round %d, with %+v: %v", seed, o, err)
		}
		if err := r.Close(); err != nil {
			t.Error(err)
		}
		for _, c := range r.calls {
			preemptions, cached = preemptions+c.seq.Preemptions, cached+c.seq.Cached
		}
		mixed += r.mixed
	}
	if alone.Budget.Slots > 0 { // such a model reuses no prefix
		cached++
	}
	if min(preemptions, cached, mixed) == 0 {
		t.Errorf("the rounds had %d preemptions, %d cached tokens and %d mixed steps, and need some of each", preemptions, cached, mixed)
	}
}

type round struct {
	*rand.Rand
	*engine.Engine
	alone *engine.Engine
	mask  *mask // that alone runs under, if there are windows
	calls []*call
	mixed int
}

// A call is a request, in traffic and alone.
type call struct {
	engine.Request
	seq, want  *scheduler.Seq
	wantScores *runner.Scores
	cancelled  bool
}

func (r *round) options(seed int) engine.Options {
	o := engine.Options{
		Policy:        [...]scheduler.Policy{scheduler.MaxUtilization, scheduler.GuaranteedNoEvict, scheduler.MaxUtilization, scheduler.StaticBatch}[seed%4],
		ReusePrefixes: seed%5 != 4, LookAhead: seed%3 != 2, Poison: true,
		PageSize: 1 + r.IntN(5), MaxTokens: 44 + r.IntN(12), MaxSeqs: 3 + r.IntN(4), PrefillRows: 1 + r.IntN(24),
	}
	if r.IntN(3) > 0 {
		o.DecodeBatches = []int{1, 4}
	}
	if r.mask != nil {
		o.Sinks = seed / 2 % 2 * (1 + r.IntN(5))
		for range 1 + r.IntN(min(len(r.alone.Config.Layers), 3)) {
			o.Windows = append(o.Windows, o.Sinks+1+r.IntN(24>>r.IntN(2)))
		}
		o.ReusePrefixes = o.Sinks == 0 && seed%8 == 1
		r.mask.windows, r.mask.sinks = o.Windows, o.Sinks
	}
	return o
}

// request makes one, which may continue an earlier one's tokens.
func (r *round) request() engine.Request {
	q := engine.Request{NewTokens: 20 - r.IntN(1+r.IntN(20))}
	if len(r.calls) > 0 && r.IntN(2) == 0 {
		earlier := r.calls[r.IntN(len(r.calls))].want.Tokens
		q.Prompt = slices.Clone(earlier[:min(r.IntN(len(earlier)+1), 16)])
	}
	for range 1 + r.IntN(8) {
		q.Prompt = append(q.Prompt, r.Int32N(int32(r.Config.Vocab)))
	}
	for range r.IntN(r.Config.Vocab / 12) {
		q.Stop = append(q.Stop, r.Int32N(int32(r.Config.Vocab)))
	}
	switch r.IntN(6) {
	case 0:
		q.Scores = &runner.Scores{From: r.IntN(len(q.Prompt)), Top: r.IntN(3)}
	case 1:
		q.Penalties, q.MinTokens = runner.Penalties{Repetition: 1.5 * float64(r.IntN(2)), Frequency: -2}, r.IntN(2)*q.NewTokens/2
	case 2, 3, 4:
		if r.mask != nil { // one key too many or too few seldom changes a token
			q.Scores = &runner.Scores{}
		}
	}
	return q
}

// prepare makes the calls, and runs each alone.
func (r *round) prepare() (err error) {
	for len(r.calls) < 10 && err == nil {
		c := &call{Request: r.request()}
		q := c.Request
		if q.Scores != nil {
			q.Scores = new(*q.Scores)
		}
		if r.mask != nil {
			r.mask.prompt = len(q.Prompt)
		}
		c.want, err = r.alone.Add(q)
		for err == nil && !r.alone.Idle() {
			err = r.alone.Step()
		}
		c.wantScores, r.calls = q.Scores, append(r.calls, c)
	}
	return err
}

func (r *round) run() (err error) {
	err = r.prepare()
	for arrived := 0; err == nil && (arrived < len(r.calls) || !r.Idle()); {
		switch event := r.IntN(24); {
		case event < 8 && arrived < len(r.calls):
			c := r.calls[arrived]
			c.seq, err = r.Add(c.Request)
			arrived++
		case event == 8 && arrived > 0:
			c := r.calls[r.IntN(arrived)]
			c.cancelled = c.cancelled || !c.seq.Done
			r.Cancel(c.seq)
		case !r.Idle():
			err = r.Step()
			if work := r.Result.Work; len(work) > 0 && work[0].Decodes() && work[len(work)-1].N > 1 {
				r.mixed++
			}
		}
	}
	if used := r.Load().UsedTokens; err == nil && used != 0 {
		err = fmt.Errorf("the pages of %d tokens leaked", used)
	}
	for i := 0; err == nil && i < len(r.calls); i++ {
		err = r.calls[i].check()
	}
	return err
}

func (c *call) check() error {
	got, want := c.seq.Tokens, c.want.Tokens
	if c.cancelled {
		want = want[:min(len(got), len(want))]
	}
	if !c.seq.Done || !slices.Equal(got, want) {
		return fmt.Errorf("%+v should have ended with %v", c.seq, want)
	}
	if got, want := c.Scores, c.wantScores; got != nil && !c.cancelled && !alike(slices.Concat(got.Prompt, got.Output), slices.Concat(want.Prompt, want.Output)) {
		return fmt.Errorf("the scores are %v, and %v alone", got, want)
	}
	return nil
}

func alike(a, b []runner.Score) bool {
	return slices.EqualFunc(a, b, func(a, b runner.Score) bool {
		return a.Token == b.Token && math.Abs(float64(a.LogProb-b.LogProb)) < 1e-4 && alike(a.Top, b.Top)
	})
}
