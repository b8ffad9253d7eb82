package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// completer starts a server of completions that lists the model "m", calls before ahead of each
// reply, and sends its two tokens 30 ms apart. It returns a command line for it.
func completer(t *testing.T, before func(r *http.Request, body map[string]any)) string {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"data": [{"id": "m"}]}`) })
	mux.HandleFunc("POST /v1/completions", func(w http.ResponseWriter, r *http.Request) {
		var body map[string]any
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			t.Error(err)
		}
		before(r, body)
		for _, finish := range []string{"null", `"length"`} {
			time.Sleep(30 * time.Millisecond)
			fmt.Fprintf(w, "data: {\"choices\": [{\"text\": \"a\", \"finish_reason\": %s}]}\n\n", finish)
			w.(http.Flusher).Flush()
		}
		fmt.Fprint(w, "data: {\"choices\": [], \"usage\": {\"completion_tokens\": 2}}\n\ndata: [DONE]\n\n")
	})
	s := httptest.NewServer(mux)
	t.Cleanup(s.Close)
	return "bench_serving --backend vllm --dataset-name random-ids --random-input 8 --random-output 2 --random-range-ratio 1 --base-url " + s.URL
}

func TestBenchServingOverRealSockets(t *testing.T) {
	t.Parallel()
	u := newUser(t, "llama")
	line := completer(t, func(r *http.Request, body map[string]any) {
		if r.Header.Get("X-Key") != "hush a" || r.Header.Get("X-Other") != "hush-b" || body["top_k"] != 3.0 || body["model"] != "sql" {
			t.Errorf("got %v with %v", body, r.Header)
		}
	})
	u.run(0, line+` --num-prompt 6 --tokenize-prompt --tag t --port 1 --lora-name sql --extra-request-body {"top_k":3} --header X-Other=hush-b`, "X-Key=hush a").
		prints("#Input tokens: 48\n#Output tokens: 12\nInput lengths: min 8, mean 8.0, max 8\n", "Successful requests:                     6 ", "rate:                    inf ").
		says("--port is ignored")
	files, err := filepath.Glob(u.path("vllm_????_6_8_2.jsonl"))
	if err != nil || len(files) != 1 {
		t.Fatal(files, err)
	}
	name := filepath.Base(files[0])
	before, after, infinite := strings.Cut(u.read(name), `"request_rate": Infinity, `)
	var row struct {
		Tag, Format, Model string
		TTFT               float64 `json:"median_ttft_ms"`
		E2E                float64 `json:"median_e2e_latency_ms"`
	}
	must(t, json.Unmarshal([]byte(before+after), &row))
	if !infinite || row.Tag != "t" || row.Format != "tacho-bench-serving/1" || row.Model != "m" || row.TTFT < 30 || row.E2E < 60 || strings.Contains(after, "hush") {
		t.Errorf("the line is %s", u.read(name))
	}
	u.run(0, "report --output r.html "+name)
}

func TestBenchServingKeepsItsResultsOnASignal(t *testing.T) {
	t.Parallel()
	if signal.Ignored(syscall.SIGHUP) { // under nohup, which tacho would inherit and obey
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	keepsItsResultsOn(t, os.Interrupt)
	keepsItsResultsOn(t, syscall.SIGHUP)
}

func keepsItsResultsOn(t *testing.T, sent os.Signal) {
	u := newUser(t, "llama")
	var count atomic.Int32
	third := make(chan struct{})
	cmd := u.command(completer(t, func(r *http.Request, _ map[string]any) {
		if count.Add(1) == 3 {
			close(third)
			<-r.Context().Done()
		}
	}) + " --num-prompts 5 --max-concurrency 1 --warmup-requests 0 --output-file out.jsonl --strict-json")
	tee, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-third:
		must(t, tee.Close()) // Ctrl-C ends the whole pipeline
		must(t, cmd.Process.Signal(sent))
		<-ended
	case <-ended:
	}
	row := u.rows("out.jsonl")[0]
	if cmd.ProcessState.ExitCode() != 1 || row["partial"] != true || row["completed"] != 2.0 || row["unfinished"] != 3.0 || row["request_rate"] != "inf" {
		t.Errorf("%v, with the row %v", cmd.ProcessState, row)
	}
}

func TestBenchServingRefuses(t *testing.T) {
	t.Parallel()
	u := newUser(t, "llama")
	line := completer(t, func(*http.Request, map[string]any) { t.Error("a request was sent") }) + " "
	for flags, want := range map[string]string{
		"--backend gserver":                        "tacho has only",
		"--backend trt":                            "name it with --model",
		"--backend trt --model m --disable-stream": "always streams",
		"--backend truss --model m --lora-name a":  "cannot name an adapter",
		"--return-routed-experts":                  "need --backend sglang",
		"--request-rate 0":                         "above 0, or inf",
		"--request-rate nan":                       "above 0, or inf",
		"--header A=1 B":                           "value 2 of --header",
		"--extra-request-body [1]":                 "must be a JSON object",
		"--base-url localhost:1":                   "like http://HOST:PORT",
		"--profile --pd-separated":                 "--profile-prefill-url",

		"--lora-name a --lora-request-distribution skewed": "two or more adapters",
		"--profile-prefill-url a --profile-decode-url b":   "separate runs",
	} {
		u.refuses(2, line+flags, want)
	}
	u.refuses(1, line+"--output-file none/out.jsonl", "choose another --output-file")
	u.run(1, line+"--tokenizer ./none").says("--tokenizer")
}
