package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const launching = "bench-server --model m --threads 1 --max-total-tokens 4096 --skip-server-warmup --input-len 32 "

func TestBenchServerLaunchesAServer(t *testing.T) {
	u := newUser(t, "llama")
	u.env = append(u.env, "SGLANG_IS_IN_CI=true", "GITHUB_STEP_SUMMARY=summary.md")
	o := u.run(0, launching+"--port 0 --api-key hunter22 --batch 1 3 200 --output-len 4 --page-size 4 --cache-hit-rate 0.25 --show-report "+
		"--profile --profile-by-stage --profile-output-dir traces --pydantic array.json").
		prints("skip_token_capacity_threshold=4096", "Skip benchmark batch_size=200", "cache hit rate: 0.2500", u.read("summary.md"))
	rows := u.rows("result.jsonl")
	if len(rows) != 2 || rows[1]["input_tokens"] != 96.0 || rows[1]["output_tokens"] != 12.0 {
		t.Errorf("the rows are %v", rows)
	}
	o.has(u.read("array.json"), []string{"bs-3-il-32-ol-4-", "EXTEND.trace.json.gz", "DECODE.trace.json.gz"})
	if strings.Contains(o.stdout+o.stderr+u.read("result.jsonl"), "hunter22") {
		t.Error("the key is shown")
	}

	u.run(0, launching+"--port 0 --backend vllm --served-model-name other --batch 1 3 --output-len 4 --skip-warmup --result-filename vllm.jsonl").
		says("since ShareGPT is not in the cache")
	u.run(0, "compare result.jsonl vllm.jsonl").prints("backend", "requested_cache_hit_rate")
}

func TestBenchServerSavesThoughNobodyReads(t *testing.T) {
	u := newUser(t, "llama")
	reader, writer, err := os.Pipe()
	must(t, err)
	defer writer.Close()
	must(t, reader.Close())
	cmd := u.command(launching + "--port 0 --skip-warmup --output-len 2 --pydantic array.json")
	cmd.Stdout, cmd.Stderr = writer, writer
	must(t, cmd.Run())
	if len(u.rows("result.jsonl")) != 1 || !strings.Contains(u.read("array.json"), `"input_len": 32`) {
		t.Error("the case is not saved")
	}
}

func TestBenchServerTakesNoOtherServerForItsOwn(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was called", r.URL) }))
	defer other.Close()
	newUser(t, "llama").run(1, launching+fmt.Sprint("--port ", other.Listener.Addr().(*net.TCPAddr).Port)).
		says("address already in use", "the server ended (exit status 1)")
}

func TestBenchServerLeavesNoServerBehind(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		u := newUser(t, "llama")
		cmd := u.command(launching + "--port 0 --api-key hunter22 --skip-warmup --output-len" + strings.Repeat(" 2000", 1000))
		stderr, err := cmd.StderrPipe()
		must(t, err)
		must(t, cmd.Start())
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			if strings.HasPrefix(lines.Text(), "Serving") {
				break
			}
		}
		server := childOf(t, cmd.Process.Pid)
		argv := func() string {
			text, _ := os.ReadFile(server + "/cmdline") // it is empty once the process has ended
			return string(text)
		}
		if !strings.Contains(argv(), "serve") || strings.Contains(argv(), "hunter22") {
			t.Errorf("the server's arguments are %q", argv())
		}

		must(t, cmd.Process.Signal(signal))
		_, _ = io.Copy(io.Discard, stderr)
		if err := cmd.Wait(); signal == syscall.SIGINT && (cmd.ProcessState.ExitCode() != 1 || argv() != "") {
			t.Errorf("after an interrupt: %v, and the server is %q", err, argv())
		}
		for deadline := time.Now().Add(time.Minute); argv() != ""; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("after %v the server lives on", signal)
			}
		}
	}
}

// childOf returns the folder in /proc of a process's only child.
func childOf(t *testing.T, parent int) string {
	statuses, err := filepath.Glob("/proc/[0-9]*/status")
	must(t, err)
	for _, path := range statuses {
		if status, _ := os.ReadFile(path); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			return filepath.Dir(path)
		}
	}
	t.Fatal("there is no child")
	return ""
}

func TestBenchServerJudgesItsFlags(t *testing.T) {
	u := newUser(t, "llama")
	u.refuses(2, "bench_one_batch_server", "--model-path is required", "--base-url")
	u.refuses(2, "bench-server --model m --port 0 --dp 2", "--dp-size 2 is not supported")
	u.refuses(2, "bench-server --model m --port 0 --cache-hit-rate 50", "from 0 to 1")
	u.refuses(2, "bench-server --base-url gpu1:30000", "--base-url", "http://HOST:PORT")
	u.refuses(1, "bench-server --model m --port 0 --result-filename none/r.jsonl", "--result-filename")

	locked := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	defer locked.Close()
	u.run(1, "bench-server --model None --tp 8 --input-len-step-percentage 0.1 --gsp-num-groups 2 --profile-steps 3 --base-url "+locked.URL).
		says("--tp-size is ignored", "--input-len-step-percentage is ignored", "--gsp-num-groups is ignored", "--profile-steps is ignored", "401", "OPENAI_API_KEY")
}
