package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// armed waits for a capture to be.
func (d *daemon) armed() {
	for !strings.Contains(d.call(200, "/profile_status", "").stdout, `"armed"`) && !d.Failed() {
		time.Sleep(5 * time.Millisecond)
	}
}

// wantCaptures takes the names in a folder's captures, with ID for each time.
func (u *user) wantCaptures(folder, want string) {
	u.Helper()
	paths, _ := filepath.Glob(u.path(folder + "/*/*"))
	got := regexp.MustCompile(`\d+\.\d{6}`).ReplaceAllString(strings.ReplaceAll(strings.Join(paths, " "), u.path(folder)+"/", ""), "ID")
	if got != want {
		u.Errorf("%s holds %q, want %q", folder, got, want)
	}
}

func TestProfileWaitsForTheTrace(t *testing.T) {
	u := newUser(t, "llama")
	u.env = append(u.env, "OPENAI_API_KEY=s3cret", "SGLANG_TORCH_PROFILER_DIR="+u.path("default"), "TMPDIR="+u.path("tmp"))
	s := u.serve("--model m --api-key s3cret --allow-trace-dir allowed")
	s.key = "s3cret"
	traffic := func() {
		s.armed()
		s.call(200, "/generate", `{"text": "a", "sampling_params": {"max_new_tokens": 4, "ignore_eos": true}}`)
	}
	profile := "profile --url " + s.url

	p := u.background(profile + " --num-steps 2 --profile-by-stage --profile-prefix p")
	traffic()
	p.ends(0).prints("Dump profiling traces to "+u.path("default/"), "\nWaiting for 2 steps and the trace to be flushed.... (profile_by_stage=True)\nSaved /")
	u.wantCaptures("default", "ID/p-ID-TP-0-DECODE.trace.json.gz ID/p-ID-TP-0-EXTEND.trace.json.gz ID/server_args.json")
	saved, _ := filepath.Glob(u.path("default/*/server_args.json"))
	if text, err := os.ReadFile(saved[0]); strings.Contains(string(text), "s3cret") || !strings.Contains(string(text), `"model_path":"m"`) {
		t.Errorf("the server's settings are %s: %v", text, err)
	}

	u.run(1, profile+" --output-dir elsewhere").says("outside the server's trace folders", "--download")
	u.wantCaptures("elsewhere", "")
	p = u.background(profile + " --output-dir elsewhere --download --num-steps 1 --mem")
	traffic()
	p.ends(0)
	u.wantCaptures("elsewhere", "ID/ID-TP-0-memory.pprof ID/ID-TP-0.trace.json.gz ID/server_args.json")

	p = u.background(profile + " --output-dir allowed --num-steps 99")
	traffic()
	u.run(1, profile).says("409", "is running")
	p.signal(syscall.SIGINT)
	p.ends(1).says("after 4 steps, so the trace is partial").prints("Saved ")
	u.wantCaptures("allowed", "ID/ID-TP-0.trace.json.gz ID/server_args.json")

	u.run(1, profile+" --timeout 0.01").says("--timeout of 10ms passed before any step ran")
	u.run(1, profile+" --rpd").says(`"RPD" is not supported`)
	u.run(1, profile+" --output-dir never --header Authorization=wrong").says("401")
	u.refuses(2, profile+" --no-cpu --no-gpu", "nothing to trace")
	u.refuses(2, "profile --url nowhere", "URL")
	if _, err := os.Stat(u.path("never")); err == nil {
		t.Error("a folder was made before the server was reached")
	}
}

func TestProfileOfOtherServers(t *testing.T) {
	u := newUser(t, "llama")
	bodies, mux := make(chan string, 3), http.NewServeMux()
	mux.HandleFunc("GET /server_info", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{\n\"api_key\": \"s3cret\"}") })
	mux.HandleFunc("POST /start_profile", func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
	})
	server := httptest.NewServer(mux)
	defer server.Close()

	u.run(0, "profile --output-dir out --no-gpu --mem --merge --no-merge-profiles --url "+server.URL).says("only armed").prints("(profile_by_stage=False)")
	dirs, _ := filepath.Glob(u.path("out/*"))
	want := fmt.Sprintf(`{"output_dir":%q,"num_steps":"5","activities":["CPU","MEM"],"profile_by_stage":false,"merge_profiles":false,"profile_prefix":null}`, dirs[0])
	if got, settings := <-bodies, u.read("out/"+filepath.Base(dirs[0])+"/server_args.json"); got != want || settings != `{"api_key":"[redacted]"}`+"\n" {
		t.Errorf("it sent %s, want %s; and saved %s", got, want, settings)
	}

	name := make(chan string, 1)
	mux.HandleFunc("GET /profile_status", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"id": "1", "state": "done", "ended_by": "num_steps", "output_dir": "/far", "files": [{"name": %q, "bytes": 9}]}`, <-name)
	})
	name <- "a.gz"
	u.run(0, "profile --output-dir out --url "+server.URL).prints("/far/a.gz on the server's machine", server.URL+"/profile_files/1/a.gz")
	name <- "../../a.gz"
	u.run(1, "profile --output-dir out --download --url "+server.URL).says("no name of a file")
}
