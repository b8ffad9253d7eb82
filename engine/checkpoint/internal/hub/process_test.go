package hub

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

// childVariable turns the test binary into a program that fetches the weights.
const childVariable = "TACHO_TEST_HUB_CHILD"

func fetchAsChild() int {
	r, err := Open(repoID, Options{Progress: os.Stdout})
	if err == nil {
		_, err = r.Fetch(context.Background(), weights)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func child(t *testing.T, env ...string) *exec.Cmd {
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env = append(append(os.Environ(), env...), childVariable+"=1", "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	return cmd
}

func TestTwoProcessesDownloadOnce(t *testing.T) {
	m := newMock(t)
	second := child(t)
	out, err := second.StdoutPipe()
	must(t, err)

	// The first download is answered only when the second process has spoken.
	said := make(chan string, 1)
	m.set(onCDN(1, func(http.ResponseWriter, *http.Request) bool {
		if err := second.Start(); err != nil {
			t.Error(err)
		}
		line, _ := bufio.NewReader(out).ReadString('\n')
		said <- line
		return false
	}))
	m.fetch(m.open(), weights)
	wantWords(t, <-said, "waiting for another download of acme/tiny/model.safetensors")
	must(t, second.Wait())
	wantEqual(t, len(m.ranges()), 1)
}

func TestAKilledDownloadResumes(t *testing.T) {
	m := newMock(t)
	m.set(onCDN(1, sendPart(hang)))
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1500000000")
	victim := child(t)
	must(t, victim.Start())
	exited := make(chan error, 1)
	go func() { exited <- victim.Wait() }()
	for fileSize(m.partialPath()) < 100 {
		select {
		case err := <-exited:
			t.Fatalf("the download ended by itself: %v", err)
		case <-time.After(time.Millisecond):
		}
	}
	must(t, victim.Process.Kill())
	<-exited

	r := m.open()
	wantEqual(t, r.Cached(weights), "")
	m.fetch(r, weights) // the lock died with its holder
	wantEqual(t, m.ranges(), []string{"", "bytes=100-"})
}

func TestConcurrentFetches(t *testing.T) {
	m := newMock(t)
	r := m.open()
	var g errgroup.Group
	for range 3 {
		for name := range contents {
			g.Go(func() error {
				_, err := r.Fetch(t.Context(), name)
				return err
			})
		}
	}
	must(t, g.Wait())
	for name := range contents {
		m.fetch(r, name)
	}
	wantEqual(t, len(m.ranges()), 1)
}

// net/http reads the proxy variables once, so this takes a process of its own.
func TestProxy(t *testing.T) {
	m := newMock(t)
	m.mirror.Store(true)
	// Loopback addresses bypass proxies. This one does not, and still means the mock.
	endpoint := strings.Replace(m.hub.URL, "127.0.0.1", "0.0.0.0", 1)
	must(t, child(t, "HF_ENDPOINT="+endpoint, "HTTP_PROXY="+m.hub.URL).Run())
	m.wantRequests(2)
	for _, req := range m.seen() {
		wantWords(t, req.RequestURI, endpoint) // only a proxy is sent whole addresses
	}
}
