package serving

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// BenchmarkLoad holds over 5,000 streams and 100,000 chunks a second open against a mock in a process of its own.
// The mock sends the first token at once, so the whole TTFT is overhead: the client's, the kernel's and the mock's.
// Over TCP, a write for each chunk takes the mock a whole core. So it also runs with several chunks to a write,
// and over a Unix socket.
//
//	go test ./bench/serving -run - -bench Load -benchtime 1x
func BenchmarkLoad(b *testing.B) {
	for _, backend := range []string{"sglang", "vllm-chat"} {
		for _, way := range [][2]string{{"tcp", "1"}, {"tcp", "2"}, {"tcp", "4"}, {"unix", "1"}} {
			b.Run("backend="+backend+"/network="+way[0]+"/chunks-a-write="+way[1], func(b *testing.B) {
				for b.Loop() {
					benchmarkLoad(b, backend, way[0], way[1])
				}
			})
		}
	}
}

const (
	mockTokens = 201
	mockPeriod = 50 * time.Millisecond
	mockLife   = (mockTokens - 1) * mockPeriod
	mockRate   = 520 // requests a second
)

func benchmarkLoad(b *testing.B, backend, network, together string) {
	mock := exec.CommandContext(b.Context(), os.Args[0], backend, network, together)
	mock.Env, mock.Stderr = append(os.Environ(), "TACHO_TEST_AS_MOCK=1"), os.Stderr
	stop, err := mock.StdinPipe()
	must(b, err)
	pipe, err := mock.StdoutPipe()
	must(b, err)
	must(b, mock.Start())
	said := bufio.NewReader(pipe)

	r := testRun(b, backend)
	r.Timeout = time.Hour // a busy machine makes it slow, not wrong
	var address string
	_, err = fmt.Fscanln(said, &address)
	must(b, err)
	if r.Rate, r.BaseURL = mockRate, "http://"+address; network == "unix" {
		r.BaseURL, r.dial = "http://mock", func(context.Context, string, string) (net.Conn, error) { return net.Dial(network, address) }
	}
	r.server, err = r.client(r.url(0))
	must(b, err)
	jobs := r.plan(asks(strings.Repeat(strings.Repeat("x", 1000)+" ", 20*mockRate), mockTokens))
	before := cpuTime(b)
	p := r.play(b.Context(), jobs, func() {})
	clientCPU := cpuTime(b) - before

	var mockDelay float64
	must(b, stop.Close())
	_, err = fmt.Fscanln(said, &mockDelay)
	must(b, err)
	must(b, mock.Wait())
	s := r.summarize(jobs, p)
	if s.Completed != len(jobs) {
		b.Fatalf("%d of %d requests succeeded: %v", s.Completed, len(jobs), s.Failures)
	}

	// Only the time under the full load counts.
	var ttft series
	for _, o := range slices.Concat(p.turns...) {
		if o.sent > mockLife {
			ttft = append(ttft, ms(o.chunks[0].at))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(series(s.requests[10:20]).quantile(0.5)), "streams")
	b.ReportMetric(float64(series(s.tokens[10:20]).quantile(0.5)), "chunks/s")
	b.ReportMetric(float64(ttft.quantile(0.5)), "median-ttft-ms")
	b.ReportMetric(float64(ttft.quantile(0.99)), "p99-ttft-ms")
	b.ReportMetric(float64(s.P99ReadLag), "p99-read-lag-ms")
	b.ReportMetric(clientCPU.Seconds()*1e6/float64(s.Output), "client-cpu-us/chunk")
	b.ReportMetric((mock.ProcessState.UserTime()+mock.ProcessState.SystemTime()).Seconds()*1e6/float64(s.Output), "mock-cpu-us/chunk")
	if network == "tcp" {
		b.ReportMetric(mockDelay, "mock-median-delay-ms")
	}
}

func cpuTime(b *testing.B) time.Duration {
	var u unix.Rusage
	must(b, unix.Getrusage(unix.RUSAGE_SELF, &u))
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

func TestMain(m *testing.M) {
	if os.Getenv("TACHO_TEST_AS_MOCK") != "" {
		serveMock(backends[os.Args[1]].protocol, os.Args[2], check(strconv.Atoi(os.Args[3])))
		return
	}
	os.Exit(m.Run())
}

// mockChunks returns what the mock writes for each token: events as full as SGLang's, in HTTP's chunks.
func mockChunks(p protocol) (all [][]byte) {
	for n := 1; n <= mockTokens; n++ {
		finish, nativeFinish, usage, head, tail := "null", "null", "null", "", ""
		switch n {
		case 1:
			head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
		case mockTokens:
			finish, nativeFinish, usage, tail = `"length"`, `{"type":"length"}`, `{"completion_tokens":`+strconv.Itoa(n)+`}`, "e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n"
		}
		event := fmt.Sprintf(`{"id":"%032d","object":"chat.completion.chunk","created":1767225600,"model":"org/demo","choices":[{"index":0,`+
			`"delta":{"content":%q},"logprobs":null,"finish_reason":%s}],"usage":%s}`, 0, word, finish, usage)
		if p == native {
			event = fmt.Sprintf(`{"text":%q,"output_ids":[%s262],"meta_info":{"id":"%032d","finish_reason":%s,"prompt_tokens":250,"weight_version":"default",`+
				`"total_retractions":0,"completion_tokens":%d,"cached_tokens":0}}`, strings.Repeat(word, n), strings.Repeat("262,", n-1), 0, nativeFinish, n)
		}
		all = append(all, fmt.Appendf(nil, "%s%x\r\ndata: %s\n\n\r\n%s", head, len(event)+8, event, tail))
	}
	return all
}

// serveMock serves on one thread, until its input ends. It writes the first chunk alone, and the others so many
// together. It prints its address, and at the end the median ms from the kernel's receipt of a request to the first
// write, which only TCP tells.
func serveMock(p protocol, network string, together int) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	l := check(config.Listen(context.Background(), network, map[string]string{"tcp": "127.0.0.1:0", "unix": fmt.Sprint("@tacho-mock-", os.Getpid())}[network]))
	file := check(l.(interface{ File() (*os.File, error) }).File())
	defer file.Close()
	listener, poller := int(file.Fd()), check(unix.EpollCreate1(0))
	if network == "tcp" {
		check(0, unix.SetsockoptInt(listener, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
		check(0, unix.SetsockoptString(listener, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")) // the cheapest
		check(0, unix.SetsockoptInt(listener, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1))
	}
	watch := func(fd int) {
		check(0, unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}))
	}
	fmt.Println(l.Addr())
	watch(listener)
	watch(unix.Stdin)

	type stream struct {
		fd, next int
		due      time.Time
	}
	var queue []stream // by due, since all have one period
	var delays series
	chunks := mockChunks(p)
	writes := [][]byte{chunks[0]}
	for some := range slices.Chunk(chunks[1:], together) {
		writes = append(writes, slices.Concat(some...))
	}
	events, buffer, control := make([]unix.EpollEvent, 64), make([]byte, 1<<16), make([]byte, 64)
	write := func(s stream) {
		if _, err := unix.Write(s.fd, writes[s.next]); err == nil && s.next+1 < len(writes) { // the client reports a stream that broke
			queue = append(queue, stream{s.fd, s.next + 1, s.due.Add(time.Duration(together) * mockPeriod)})
		} else {
			check(0, unix.Close(s.fd))
		}
	}
	for {
		now, wait := time.Now(), 1
		for i := 0; len(queue) > 0 && queue[0].due.Before(now); i++ {
			if i == 16 { // see to new requests between them
				wait = 0
				break
			}
			s := queue[0]
			queue = queue[1:]
			write(s)
		}
		n, _ := unix.EpollWait(poller, events, wait) // a signal only ends the wait
		for _, e := range events[:max(n, 0)] {
			switch fd := int(e.Fd); fd {
			case unix.Stdin:
				fmt.Println(delays.quantile(0.5))
				return
			case listener:
				conn, _, err := unix.Accept(listener)
				watch(check(conn, err))
			default:
				n, stamp, _, _, err := unix.Recvmsg(fd, buffer, control, 0)
				if bytes.HasSuffix(buffer[:check(n, err)], []byte("}")) {
					check(0, unix.EpollCtl(poller, unix.EPOLL_CTL_DEL, fd, nil))
					if came := new(unix.Timespec); stamp > 0 {
						check(binary.Decode(control[unix.CmsgLen(0):], binary.NativeEndian, came))
						delays = append(delays, ms(time.Since(time.Unix(came.Unix()))))
					}
					write(stream{fd, 0, time.Now()})
				}
			}
		}
	}
}

func check[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
