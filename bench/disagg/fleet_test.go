package disagg

import (
	"bytes"
	"encoding/gob"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestANoteIsTimedAsItIsReceived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var text bytes.Buffer
		if err := gob.NewEncoder(&text).Encode(note{Fault: "no room"}); err != nil {
			t.Fatal(err)
		}
		start := time.Now()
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
