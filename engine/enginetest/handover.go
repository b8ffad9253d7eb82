package enginetest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/transfer"
	"tacho/kernels"
	"tacho/scheduler"
)

// Handover is like [Traffic], but each request is prefilled on one Device and goes on on
// another. Each has its own policy, pages and reuse, and every third round has an attention window.
func Handover(t *testing.T, context, generation kernels.Device, ckpt *checkpoint.Checkpoint, rounds int) {
	t.Helper()
	moved := 0
	for seed := range rounds {
		r := &relay{round: round{Rand: rand.New(rand.NewPCG(uint64(seed), 1))}, ended: map[uint64]bool{}}
		from, to := r.options(seed+seed/4+1), r.options(seed)
		if seed%3 == 1 && ckpt.Config.Latent == nil && ckpt.Config.Delta == nil {
			to.Windows, to.Sinks, to.ReusePrefixes = []int{3 + r.IntN(5)}, seed%2*2, seed%4 == 0
			from.Windows, from.Sinks, from.ReusePrefixes = to.Windows, to.Sinks, to.ReusePrefixes
		}
		r.alone = open(t, generation, ckpt, engine.Options{MaxTokens: 128, Windows: to.Windows, Sinks: to.Sinks})
		sender := open(t, context, ckpt, from)
		r.Engine = open(t, generation, ckpt, to)
		err := r.connect(t, sender, ckpt)
		if err == nil {
			err = r.run()
			if used := sender.Load().UsedTokens + r.Load().UsedTokens; err == nil && used != 0 {
				err = fmt.Errorf("the pages of %d tokens leaked", used)
			}
			err = errors.Join(err, r.from.Close(), r.to.Close())
		}
		if err := errors.Join(err, sender.Close(), r.Close(), r.alone.Close()); err != nil {
			t.Fatalf("round %d, from %+v to %+v: %v", seed, from, to, err)
		}
		moved += r.moved
	}
	if moved == 0 {
		t.Error("no token travelled")
	}
}

// A relay is a round whose Engine generates what another has prefilled.
type relay struct {
	round
	from, to   *transfer.Port
	link       *transfer.Link
	prefilling []int // calls that have not been passed on
	passed     map[int]bool
	ended      map[uint64]bool
	moved      int
}

func (r *relay) connect(t *testing.T, sender *engine.Engine, ckpt *checkpoint.Checkpoint) (err error) {
	if r.from, err = transfer.Open(t.Context(), sender, ckpt); err != nil {
		return err
	}
	if r.to, err = transfer.Open(t.Context(), r.Engine, ckpt); err != nil {
		return err
	}
	near, far := net.Pipe()
	served := make(chan error)
	go func() {
		_, err := r.from.Serve(far)
		served <- err
	}()
	r.link, err = r.to.Connect(near)
	return errors.Join(err, <-served)
}

func (r *relay) run() (err error) {
	err, r.passed = r.prepare(), map[int]bool{}
	for arrived := 0; err == nil && (arrived < len(r.calls) || len(r.prefilling) > 0 || !r.from.Idle() || !r.to.Idle()); {
		switch event := r.IntN(40); {
		case event < 12 && arrived < len(r.calls):
			c := r.calls[arrived]
			c.Scores = nil
			c.seq, err = r.from.Prefill(uint64(arrived), c.Request)
			r.prefilling, arrived = append(r.prefilling, arrived), arrived+1
		case event == 12 && arrived > 0:
			r.cancel(r.IntN(arrived))
		case len(r.prefilling) > 0 && r.calls[r.prefilling[0]].seq.Done:
			err = r.pass()
		case !r.from.Idle() || !r.to.Idle():
			err = r.step()
		}
	}
	for i := 0; err == nil && i < len(r.calls); i++ {
		if err = r.calls[i].check(); r.passed[i] != r.ended[uint64(i)] {
			err = fmt.Errorf("request %d was passed on, or its transfer reported, but not both", i)
		}
	}
	return err
}

func (r *relay) cancel(i int) {
	c := r.calls[i]
	if c.cancelled = c.cancelled || !c.seq.Done || !r.passed[i]; r.passed[i] {
		r.to.Cancel(c.seq)
		return
	}
	r.from.Cancel(c.seq)
	r.prefilling = slices.DeleteFunc(r.prefilling, func(other int) bool { return other == i })
}

func (r *relay) pass() (err error) {
	i := r.prefilling[0]
	c := r.calls[i]
	r.prefilling, r.passed[i] = r.prefilling[1:], true
	c.seq, err = r.to.Receive(r.link, uint64(i), c.Request, c.seq.Tokens[c.seq.PromptLen])
	return err
}

// step waits until a Port says that it is ready, so that one that fails to say so hangs the test.
func (r *relay) step() (err error) {
	var transfers []transfer.Transfer
	select {
	case <-r.from.Ready():
		transfers, err = r.from.Step()
	case <-r.to.Ready():
		transfers, err = r.to.Step()
		for _, t := range transfers {
			r.ended[t.ID], r.moved = true, r.moved+t.Tokens
			if t.Tokens > t.Seq.PromptLen-t.Seq.Cached {
				err = fmt.Errorf("%d tokens travelled for %+v", t.Tokens, t.Seq)
			}
		}
		if slices.ContainsFunc(r.Result.Work, func(w scheduler.Work) bool { return !w.Decodes() && w.Seq.Preemptions == 0 }) {
			err = errors.New("the generation engine computed a prompt")
		}
	}
	for _, t := range transfers {
		err = errors.Join(err, t.Err)
	}
	return err
}
