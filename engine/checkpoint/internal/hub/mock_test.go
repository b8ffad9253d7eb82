package hub

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	repoID  = "acme/tiny"
	config  = "config.json"
	weights = "model.safetensors"
	nested  = "sub dir/50% #1?.txt"
	absent  = "chat_template.jinja"
	commit1 = "1111111111111111111111111111111111111111"
	commit2 = "2222222222222222222222222222222222222222"
)

var contents = map[string][]byte{
	config:  []byte(`{"model_type": "llama"}`),
	weights: counting(40_000),
	nested:  []byte("nested"),
	"empty": {},
}

// counting returns n bytes that show when they are shifted.
func counting(n int) []byte {
	var b []byte
	for i := 0; len(b) < n; i++ {
		b = fmt.Appendf(b, "%d,", i)
	}
	return b[:n]
}

func etagOf(name string) string {
	data := contents[name]
	if name == weights {
		return fmt.Sprintf("%x", sha256.Sum256(data))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data)))
}

func TestMain(m *testing.M) {
	firstPause = time.Millisecond
	if os.Getenv(childVariable) != "" {
		os.Exit(fetchAsChild())
	}
	os.Exit(m.Run())
}

// An override may answer a request in the mock's place, and reports whether it did.
type override func(w http.ResponseWriter, r *http.Request) bool

// A mock is a hub and its CDN, with the environment pointed at them.
// Like the real hub it redirects weights to the CDN and other files to itself.
type mock struct {
	t        *testing.T
	hub, cdn *httptest.Server
	cache    cache
	progress bytes.Buffer
	mirror   atomic.Bool // no redirects and no error codes

	mu       sync.Mutex
	main     string // the commit at the tip of every branch
	override override
	requests []*http.Request
}

func newMock(t *testing.T) *mock {
	m := &mock{t: t, main: commit1, cache: newCache(t.TempDir(), models, repoID)}
	m.hub, m.cdn = httptest.NewServer(m), httptest.NewServer(m)
	t.Cleanup(m.hub.Close)
	t.Cleanup(m.cdn.Close)
	clearEnv(t)
	t.Setenv("HF_ENDPOINT", m.hub.URL+"/")
	t.Setenv("HF_HUB_CACHE", m.cache.root)
	return m
}

func clearEnv(t *testing.T) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		for _, part := range []string{"HF_", "HUGGINGFACE_", "TRANSFORMERS_", "XDG_", "_PROXY"} {
			if strings.Contains(strings.ToUpper(name), part) {
				t.Setenv(name, "")
			}
		}
	}
	t.Setenv("HOME", t.TempDir())
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	m.requests = append(m.requests, r)
	commit, mirror, override := m.main, m.mirror.Load(), m.override
	m.mu.Unlock()
	if override != nil && override(w, r) {
		return
	}
	if name, ok := strings.CutPrefix(r.URL.Path, "/content/"); ok {
		w.Header().Set("Etag", `"not-the-hash"`)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(contents[name]))
		return
	}

	rest, found := strings.CutPrefix(r.URL.EscapedPath(), "/"+repoID+"/resolve/")
	revision, escaped, _ := strings.Cut(rest, "/")
	if revision == commit1 || revision == commit2 {
		commit = revision
	} else if revision != "main" && revision != "refs%2Fpr%2F1" {
		commit = ""
	}
	name, _ := url.PathUnescape(escaped)
	data, exists := contents[name]

	switch {
	case mirror && (!found || commit == "" || !exists):
		respond(w, 404)
	case mirror:
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("Etag", `W/"`+etagOf(name)+`"`)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	case !found:
		respond(w, 401, "X-Error-Message", "Invalid username or password.")
	case commit == "":
		respond(w, 404, "X-Error-Code", "RevisionNotFound")
	case !exists:
		respond(w, 404, "X-Error-Code", "EntryNotFound", "X-Repo-Commit", commit)
	case name == weights:
		respond(w, 302, "Location", m.cdn.URL+"/content/"+escaped+"?signature=secret", "X-Repo-Commit", commit,
			"X-Linked-Etag", `"`+etagOf(name)+`"`, "X-Linked-Size", fmt.Sprint(len(data)))
	default:
		respond(w, 307, "Location", "/content/"+escaped, "X-Repo-Commit", commit,
			"X-Linked-Etag", `"`+etagOf(name)+`"`, "Content-Length", "0")
	}
}

// respond sends a status with header keys and values, and returns true.
func respond(w http.ResponseWriter, status int, header ...string) bool {
	for i := 0; i < len(header); i += 2 {
		w.Header().Set(header[i], header[i+1])
	}
	w.WriteHeader(status)
	return true
}

func always(status int, header ...string) override {
	return func(w http.ResponseWriter, _ *http.Request) bool { return respond(w, status, header...) }
}

// hang answers nothing until the client leaves.
func hang(_ http.ResponseWriter, r *http.Request) bool {
	<-r.Context().Done()
	return true
}

// onCDN applies o to the first n downloads of the weights.
func onCDN(n int, o override) override {
	var mu sync.Mutex
	return func(w http.ResponseWriter, r *http.Request) bool {
		mu.Lock()
		hit := isDownload(r) && n > 0
		if hit {
			n--
		}
		mu.Unlock()
		return hit && o(w, r)
	}
}

func isDownload(r *http.Request) bool {
	return r.Method == http.MethodGet && r.URL.Path == "/content/"+weights
}

// set installs o and forgets the requests so far.
func (m *mock) set(o override) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.override, m.requests = o, nil
}

func (m *mock) moveMain(commit string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.main = commit
}

func (m *mock) seen() []*http.Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.requests
}

// ranges returns the Range header of each download of the weights.
func (m *mock) ranges() (ranges []string) {
	for _, r := range m.seen() {
		if isDownload(r) {
			ranges = append(ranges, r.Header.Get("Range"))
		}
	}
	return ranges
}
