package transfer_test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/enginetest"
	"tacho/engine/transfer"
	"tacho/scheduler"
)

func TestARequestGetsTheTokensOfOneEngine(t *testing.T) {
	for name, rounds := range map[string]int{"llama": 12, "gemma3": 2, "gpt2": 2, "qwen3-moe": 2, "qwen3.5-moe": 3, "deepseek-v3": 3, "glm-dsa": 3, "deepseek-v4": 4, "gpt-oss": 2} {
		t.Run(name, func(t *testing.T) {
			enginetest.Handover(t, device(t, 1), device(t, 1), fixture(t, name, checkpoint.Options{}), rounds)
		})
	}
}

// passAll moves some requests between two instances, and checks their tokens against those of the first alone.
func passAll(t *testing.T, from, to instance, link *transfer.Link) (ended []transfer.Transfer) {
	t.Helper()
	for id, length := range []int{1, 11, 30} {
		r := request(uint64(id), length, 3)
		want, err := from.engine.Add(r)
		must(t, err)
		for !want.Done {
			must(t, from.engine.Step())
		}
		got := pass(t, from, to, link, uint64(id), r)
		if ended = append(ended, to.drain(t)...); !slices.Equal(got.Tokens, want.Tokens) {
			t.Errorf("the tokens are %v, want %v", got.Tokens, want.Tokens)
		}
		from.drain(t)
	}
	return ended
}

func TestTheEndsMayHaveOtherRanksAndPages(t *testing.T) {
	// Three ranks share these heads as 0 0, 0 1 and 1 1.
	uneven := checkpoint.Options{Dummy: true, Overrides: `{"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 16}`}
	for _, c := range []struct {
		from, to, heads int
		checkpoint.Options
	}{{2, 2, 2, checkpoint.Options{}}, {1, 2, 2, checkpoint.Options{}}, {2, 1, 2, checkpoint.Options{}}, {2, 4, 4, checkpoint.Options{}}, {3, 2, 2, uneven}, {1, 3, 6, uneven}} {
		t.Run(fmt.Sprint(c.from, " to ", c.to), func(t *testing.T) {
			ckpt, other := fixture(t, "llama", c.Options), small
			other.PageSize = 3
			from, to := start(t, device(t, c.from), ckpt, small), start(t, device(t, c.to), ckpt, other)
			last := passAll(t, from, to, connect(t, from, to, nil))[2]
			if want := 30 * 2 * len(ckpt.Config.Layers) * c.heads * ckpt.Config.HeadDim * 4; last.Bytes != int64(want) || last.Duration <= 0 {
				t.Errorf("the last transfer is %+v, want %d bytes", last, want)
			}
		})
	}
}

func TestOnlyWhatTheReceiverLacksTravels(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*engine.Options)
		want   []int
	}{
		"all":              {func(*engine.Options) {}, []int{30, 30, 28}},
		"reuse":            {func(o *engine.Options) { o.ReusePrefixes = true }, []int{30, 2, 0}},
		"window":           {func(o *engine.Options) { o.Windows = []int{8} }, []int{7, 7, 7}},
		"window and sinks": {func(o *engine.Options) { o.Windows, o.Sinks = []int{8}, 2 }, []int{9, 9, 9}},
	} {
		t.Run(name, func(t *testing.T) {
			o := small
			c.change(&o)
			from, to := llama(t, o), llama(t, o)
			link := connect(t, from, to, nil)
			for id, length := range []int{30, 30, 28} {
				pass(t, from, to, link, uint64(id), request(0, length, 2))
				if got, sent := to.drain(t)[0], from.drain(t)[0]; got.Tokens != c.want[id] || got.Bytes != sent.Bytes || got.Err != nil || link.Path != "socket" {
					t.Errorf("%+v was sent and %+v received by %s, want %d tokens", sent, got, link.Path, c.want[id])
				}
			}
		})
	}
}

// A dam stops the next write that is armed halfway. It lets the rest go, or cuts the connection, when it is told which.
type dam struct {
	net.Conn
	armed, reached chan struct{}
	cut            chan bool
}

func newDam() *dam {
	return &dam{armed: make(chan struct{}, 1), reached: make(chan struct{}), cut: make(chan bool)}
}

func (d *dam) around(conn net.Conn) net.Conn {
	d.Conn = conn
	return d
}

func (d *dam) Write(p []byte) (int, error) {
	if len(d.armed) == 0 || strings.HasPrefix(string(p), "tachoKV") {
		return d.Conn.Write(p)
	}
	<-d.armed
	half, _ := d.Conn.Write(p[:len(p)/2])
	if d.reached <- struct{}{}; <-d.cut {
		_ = d.Close()
	}
	rest, err := d.Conn.Write(p[half:])
	return half + rest, err
}

// stall passes r on, and returns when its transfer has stopped midway.
func (d *dam) stall(t *testing.T, from, to instance, link *transfer.Link, id uint64, r engine.Request) *scheduler.Seq {
	t.Helper()
	d.armed <- struct{}{}
	seq := pass(t, from, to, link, id, r)
	to.until(t, func() bool { return seq.Held })
	<-d.reached
	return seq
}

func TestBothEnginesGoOnWhileATransferIsStalled(t *testing.T) {
	from, to, d := llama(t, small), llama(t, small), newDam()
	link, requests := connect(t, from, to, d.around), []engine.Request{request(1, 9, 20), request(2, 30, 5)}
	early := pass(t, from, to, link, 1, requests[0])
	to.until(t, func() bool { return len(early.Tokens) > 10 })
	late := d.stall(t, from, to, link, 2, requests[1])
	from.prefill(t, 3, request(3, 40, 2))
	if early.Done {
		t.Fatal("the first sequence ended before the stall")
	}
	if ended := to.until(t, func() bool { return early.Done }); len(ended) > 0 || len(late.Tokens) != 31 {
		t.Errorf("during the stall %+v ended, and %+v went on", ended, late)
	}
	d.cut <- false
	to.drain(t)
	for i, seq := range []*scheduler.Seq{early, late} {
		if want := alone(t, requests[i]); !slices.Equal(seq.Tokens, want) {
			t.Errorf("the tokens are %v, want %v", seq.Tokens, want)
		}
	}
}

func TestPagesOutlastACancellationMidway(t *testing.T) {
	from, to, d := llama(t, small), llama(t, small), newDam()
	seq := d.stall(t, from, to, connect(t, from, to, d.around), 1, request(1, 30, 5))
	to.Cancel(seq)
	from.engine.Clear()
	if sending, receiving := from.engine.Load().UsedTokens, to.engine.Load().UsedTokens; sending != 32 || receiving != 32 || to.Idle() {
		t.Errorf("the ends hold %d and %d tokens, want 32", sending, receiving)
	}
	d.cut <- false
	if ended := slices.Concat(to.drain(t), from.drain(t)); len(ended) != 2 || len(seq.Tokens) != 31 {
		t.Errorf("%+v ended, with %+v", ended, seq)
	}
}

func wantFailure(t *testing.T, in instance, text string) {
	t.Helper()
	ended := in.drain(t)
	if len(ended) != 1 || ended[0].Err == nil || !strings.Contains(ended[0].Err.Error(), text) || !ended[0].Seq.Done || in.engine.Load().UsedTokens != 0 {
		t.Errorf("%+v ended, leaving %+v; want a failure with %q", ended, in.engine.Load(), text)
	}
}

func TestACutConnectionFailsItsTransfersAndNothingElse(t *testing.T) {
	o := small
	o.ReusePrefixes = true
	from, to, d := llama(t, o), llama(t, o), newDam()
	link, r := connect(t, from, to, d.around), request(1, 30, 5)
	d.stall(t, from, to, link, 1, r)
	d.cut <- true
	wantFailure(t, to, "request 1: the other end closed the connection")
	wantFailure(t, from, "request 1")

	first := from.prefill(t, 2, r)
	_, err := to.Receive(link, 2, r, first)
	must(t, err)
	wantFailure(t, to, "request 2: the other end closed the connection")

	seq, err := to.Receive(connect(t, from, to, nil), 2, r, first)
	must(t, err)
	if ended := to.drain(t); ended[0].Tokens != 30 || !slices.Equal(seq.Tokens, alone(t, r)) {
		t.Errorf("over a new link %+v ended, with %v", ended, seq.Tokens)
	}
}

func TestARefusedRequestLeavesTheLinkUsable(t *testing.T) {
	from, to := llama(t, small), llama(t, small)
	link, r := connect(t, from, to, nil), request(1, 9, 3)
	_, err := to.Receive(link, 1, r, 0)
	must(t, err)
	wantFailure(t, to, "keeps no such prefill")

	first := from.prefill(t, 2, r)
	if _, err := from.Prefill(2, r); err == nil || !strings.Contains(err.Error(), "has not left yet") {
		t.Errorf("a second prefill under one id gives %v", err)
	}
	if _, err := from.Receive(link, 2, r, first); err == nil {
		t.Error("a Port received over another's Link")
	}
	_, err = to.Receive(link, 2, request(2, 9, 3), first)
	must(t, err)
	wantFailure(t, to, "different prompts")
	wantFailure(t, from, "different prompts")

	long := request(3, 9, 200)
	if _, err := to.Receive(link, 3, long, from.prefill(t, 3, long)); err == nil || !strings.Contains(err.Error(), "does not fit") {
		t.Errorf("a request that is too long gives %v", err)
	}
	from.drain(t)

	seq := pass(t, from, to, link, 4, r)
	if to.drain(t); !slices.Equal(seq.Tokens, alone(t, r)) {
		t.Errorf("the tokens are %v", seq.Tokens)
	}
}

func TestASequenceThatIsPreemptedIsComputedWhereItArrived(t *testing.T) {
	o := small
	o.Policy, o.MaxTokens = scheduler.MaxUtilization, 40
	from, to := llama(t, o), llama(t, o)
	link, r := connect(t, from, to, nil), request(2, 8, 24)
	pass(t, from, to, link, 1, request(1, 8, 24))
	seq := pass(t, from, to, link, 2, r)
	if ended := to.drain(t); len(ended) != 2 || seq.Preemptions == 0 || !slices.Equal(seq.Tokens, alone(t, r)) {
		t.Errorf("%+v ended, with %+v", ended, seq)
	}
}

func TestEachEndWaitsForRoom(t *testing.T) {
	for policy := range scheduler.MaxUtilization + 1 {
		o := small
		o.Policy, o.MaxTokens, o.MaxSeqs = policy, 40, 2
		from, to := llama(t, o), llama(t, o)
		link, r := connect(t, from, to, nil), request(1, 30, 8)
		first := pass(t, from, to, link, 1, r)
		blocked, err := from.Prefill(2, r)
		must(t, err)
		<-from.Ready()
		if _, err := from.Step(); err != nil || blocked.Computed > 0 || len(from.Ready()) > 0 {
			t.Fatalf("%v: with a prefill kept, a step gives %v and %+v, or would be run again", policy, err, blocked)
		}
		to.until(t, func() bool { return first.Held })
		from.until(t, func() bool { return blocked.Done })
		second, err := to.Receive(link, 2, r, blocked.Tokens[30])
		must(t, err)
		if to.until(t, func() bool { return second.Held }); !first.Done {
			t.Errorf("%v admitted two sequences to the pages of one", policy)
		}
		if to.drain(t); !slices.Equal(first.Tokens, second.Tokens) || len(second.Tokens) != 38 {
			t.Errorf("%v gives %v and then %v", policy, first.Tokens, second.Tokens)
		}
	}
}
