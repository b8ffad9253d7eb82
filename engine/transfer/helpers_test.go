package transfer_test

import (
	"math/rand/v2"
	"net"
	"testing"

	"go.uber.org/goleak"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/transfer"
	"tacho/kernels"
	"tacho/kernels/cpu"
	"tacho/scheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// device has one thread for each rank.
func device(t testing.TB, ranks int) (dev kernels.Device) {
	t.Helper()
	var err error
	if o := (cpu.Options{Threads: ranks, NoSelfCheck: true}); ranks == 1 {
		dev, err = cpu.Open(o)
	} else {
		dev, err = cpu.OpenGroup(o, ranks)
	}
	must(t, err)
	t.Cleanup(func() { must(t, dev.Close()) })
	return dev
}

func fixture(t testing.TB, name string, o checkpoint.Options) *checkpoint.Checkpoint {
	t.Helper()
	ckpt, err := checkpoint.Open(t.Context(), "../../testdata/models/"+name, o)
	must(t, err)
	return ckpt
}

// An instance is an Engine and its Port.
type instance struct {
	*transfer.Port
	engine *engine.Engine
}

func start(t testing.TB, dev kernels.Device, ckpt *checkpoint.Checkpoint, o engine.Options) instance {
	t.Helper()
	e, err := engine.Open(t.Context(), dev, ckpt, o)
	must(t, err)
	p, err := transfer.Open(t.Context(), e, ckpt)
	must(t, err)
	t.Cleanup(func() {
		must(t, p.Close())
		if used := e.Load().UsedTokens; used != 0 && e.Idle() {
			t.Errorf("the pages of %d tokens leaked", used)
		}
		must(t, e.Close())
	})
	return instance{p, e}
}

var small = engine.Options{DType: kernels.F32, PageSize: 4, MaxTokens: 128, Policy: scheduler.GuaranteedNoEvict, Poison: true}

func llama(t testing.TB, o engine.Options) instance {
	t.Helper()
	return start(t, device(t, 1), fixture(t, "llama", checkpoint.Options{}), o)
}

// loopback returns the two ends of a TCP connection.
func loopback(t testing.TB) (near, far net.Conn) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	near, err = new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	must(t, err)
	far, err = listener.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func greet(from, to instance, sending, receiving net.Conn) (link *transfer.Link, served, connected error) {
	done := make(chan error)
	go func() {
		_, err := from.Serve(sending)
		done <- err
	}()
	link, connected = to.Connect(receiving)
	return link, <-done, connected
}

// connect links two instances over loopback. wrap, if given, stands around the sender's end.
func connect(t testing.TB, from, to instance, wrap func(net.Conn) net.Conn) *transfer.Link {
	t.Helper()
	sending, receiving := loopback(t)
	if wrap != nil {
		sending = wrap(sending)
	}
	link, served, connected := greet(from, to, sending, receiving)
	must(t, served)
	must(t, connected)
	return link
}

func request(seed uint64, prompt, newTokens int) engine.Request {
	rng, ids := rand.New(rand.NewPCG(seed, 0)), make([]int32, prompt)
	for i := range ids {
		ids[i] = rng.Int32N(384)
	}
	return engine.Request{Prompt: ids, NewTokens: newTokens}
}

// until steps while the Port is ready, and returns the transfers that ended before done said so.
func (in instance) until(t testing.TB, done func() bool) (all []transfer.Transfer) {
	t.Helper()
	for !done() {
		<-in.Ready()
		ended, err := in.Step()
		must(t, err)
		all = append(all, ended...)
	}
	return all
}

func (in instance) drain(t testing.TB) []transfer.Transfer {
	t.Helper()
	return in.until(t, in.Idle)
}

func (in instance) prefill(t testing.TB, id uint64, r engine.Request) (first int32) {
	t.Helper()
	seq, err := in.Prefill(id, r)
	must(t, err)
	in.until(t, func() bool { return seq.Done })
	return seq.Tokens[seq.PromptLen]
}

// pass prefills r on one instance, and queues the rest on the other.
func pass(t testing.TB, from, to instance, link *transfer.Link, id uint64, r engine.Request) *scheduler.Seq {
	t.Helper()
	seq, err := to.Receive(link, id, r, from.prefill(t, id, r))
	must(t, err)
	return seq
}

// alone returns the tokens that one engine gives r.
func alone(t testing.TB, r engine.Request) []int32 {
	t.Helper()
	e := llama(t, small).engine
	seq, err := e.Add(r)
	for must(t, err); !e.Idle(); {
		must(t, e.Step())
	}
	return seq.Tokens
}
