package disagg

import (
	"bytes"
	"encoding/gob"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func encoded(t *testing.T, n note) *bytes.Buffer {
	var text bytes.Buffer
	must(t, gob.NewEncoder(&text).Encode(n))
	return &text
}

func TestANoteIsTimedAsItIsReceived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text, start := encoded(t, note{Fault: "no room"}), time.Now()
		f := &fleet{news: make(chan news, 1), now: func() time.Duration { return time.Since(start) }}
		socket, instance := io.Pipe()
		go f.listen(t.Context(), 0, "instance 0", socket, nil)
		for _, part := range [][]byte{text.Next(5), text.Bytes()} {
			time.Sleep(msec)
			_, _ = instance.Write(part)
		}
		time.Sleep(time.Second) // the coordinator is busy
		n, err := f.await(t.Context(), nil)
		equal(t, "the time", n.at, 2*msec)
		equal(t, "the fault", err.Error(), "instance 0: no room")
	})
}

func TestACauseIsHeardBeforeItsEcho(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ended := &fleet{news: make(chan news, 2), now: now}, make(chan error)
		go f.listen(t.Context(), 1, "generation", encoded(t, note{Fault: "no link", Echo: true}), nil)
		go f.listen(t.Context(), 0, "context", new(bytes.Buffer), ended)
		time.Sleep(time.Second)
		ended <- errLeft
		for _, want := range []string{"context ended (exit status 0)", "generation: no link"} {
			_, err := f.await(t.Context(), nil)
			equal(t, "the fault", err.Error(), want)
		}
	})
}
