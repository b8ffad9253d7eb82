package server

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A route answers a request, or returns an error before it has written anything.
type route func(http.ResponseWriter, *http.Request) error

func (f route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := f(w, r); errors.Is(err, errTooLarge) {
		refuseBody(w, r, err)
	} else if err != nil {
		fail(w, r, err)
	}
}

// refuseBody answers at once, and then takes the rest of the body for a while: many clients read nothing before they have sent all.
func refuseBody(w http.ResponseWriter, r *http.Request, err error) {
	control := http.NewResponseController(w)
	w.Header().Set("Connection", "close")
	fail(w, r, err)
	if cmp.Or(control.Flush(), control.SetReadDeadline(time.Now().Add(closeTimeout))) == nil {
		_, _ = io.CopyN(io.Discard, r.Body, 16*maxBody) // however it ends, so does the connection
	}
}

func (s *service) routes() *http.ServeMux {
	mux := http.NewServeMux()
	add := func(methods, paths string, f route) {
		for path := range strings.FieldsSeq(paths) {
			for method := range strings.FieldsSeq(methods) {
				mux.Handle(method+" "+path, f)
			}
		}
	}
	add("POST PUT", "/generate", s.generate)
	add("POST", "/v1/completions", s.completions)
	add("POST", "/v1/chat/completions", s.chat)

	add("GET", "/health", s.health)
	add("GET", "/health_generate", s.healthGenerate)
	add("GET", "/v1/models", s.models)
	add("GET", "/v1/models/{id...}", s.model)
	add("GET", "/model_info /get_model_info", s.modelInfo)
	add("GET", "/server_info /get_server_info", s.serverInfo)
	add("GET POST", "/flush_cache /reset_prefix_cache", s.flushCache)
	add("GET", "/metrics", s.serveMetrics)

	add("GET POST", "/start_profile", s.startProfile)
	add("GET POST", "/stop_profile", s.stopProfile)
	add("GET", "/profile_status", s.profileStatus)
	add("GET", "/profile_files/{id}/{name}", s.profileFile)
	return mux
}

// openRoutes need no key.
var openRoutes = []string{"/health", "/health_generate", "/metrics"}

func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	w = impatient{w, http.NewResponseController(w)}
	switch service := s.service.Load(); {
	case !slices.Contains(openRoutes, r.URL.Path) && !s.authorized(r):
		w.Header().Set("WWW-Authenticate", "Bearer")
		writeJSON(w, http.StatusUnauthorized, object{"error": "Unauthorized"})
	case service == nil:
		fail(w, r, failf(http.StatusServiceUnavailable, "the server is starting"))
	default:
		service.ServeHTTP(w, r)
	}
}

// authorized compares hashes, so that its time tells nothing of the key, not even its length.
func (s *Server) authorized(r *http.Request) bool {
	if s.o.APIKey == "" {
		return true
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(s.o.APIKey))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}
