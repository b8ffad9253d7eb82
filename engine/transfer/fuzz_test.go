package transfer_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync"
	"testing"

	"tacho/engine/checkpoint"
	"tacho/engine/transfer"
)

// A tap keeps what passes through a connection.
type tap struct {
	net.Conn
	read, written bytes.Buffer
}

func (t *tap) Read(p []byte) (int, error) { return io.TeeReader(t.Conn, &t.read).Read(p) }

func (t *tap) Write(p []byte) (int, error) { return io.MultiWriter(&t.written, t.Conn).Write(p) }

// A script is a connection whose other end says its part, whatever it is told.
type script struct {
	net.Conn
	part  io.Reader
	close func()
}

func (s script) Read(p []byte) (int, error) { return s.part.Read(p) }

func (script) Write(p []byte) (int, error) { return len(p), nil }

func (s script) Close() error {
	s.close()
	return nil
}

// FuzzFrames plays any bytes to either end of a link, starting from real exchanges on both paths.
// The end must neither panic, hang nor keep a page, and may accept only a transfer of the right size.
func FuzzFrames(f *testing.F) {
	b, r, ckpt := &board{}, request(1, 3, 2), fixture(f, "llama", checkpoint.Options{})
	r.Failed = func(error) {} // any bytes may be no numbers
	from, to := b.llama(f, 1, 2), b.llama(f, 1, 3)
	for _, receiver := range []edits{elsewhere, nil} {
		sending, receiving := loopback(f)
		heard := &tap{Conn: sending}
		link, served, connected := greet(from, to, heard, receiver.on(receiving))
		must(f, errors.Join(served, connected))
		pass(f, from, to, link, 1, r)
		to.drain(f)
		from.drain(f)
		f.Add(true, bytes.Clone(heard.read.Bytes()))
		f.Add(false, bytes.Clone(heard.written.Bytes()))
	}
	f.Fuzz(func(t *testing.T, sends bool, part []byte) {
		in, closed := to, make(chan struct{})
		if sends {
			in = from
		}
		var err error
		in.Port, err = transfer.Open(t.Context(), in.engine, ckpt)
		must(t, err)
		conn := script{part: bytes.NewReader(part), close: sync.OnceFunc(func() { close(closed) })}
		if sends {
			in.prefill(t, 1, r)
			_, _ = in.Serve(conn) // refused or not, the Port closes it
			<-closed
		} else if link, err := in.Connect(conn); err == nil {
			_, err = in.Receive(link, 1, r, 0)
			must(t, err)
			if ended := in.drain(t)[0]; ended.Err == nil && ended.Bytes != 3*in.engine.Budget.KVBytesPerToken {
				t.Errorf("%+v was accepted", ended)
			}
		}
		if must(t, in.Close()); in.engine.Load().UsedTokens != 0 {
			t.Errorf("what is left is %+v", in.engine.Load())
		}
	})
}
