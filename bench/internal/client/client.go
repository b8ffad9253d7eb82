// Package client talks HTTP to an inference server, ours or anyone's.
//
// It knows the control routes and how to read a stream, but not what a
// benchmark sends. Every call carries the user's credentials and has a time
// limit. No error that it returns holds a credential; pass other text from the
// server through [Client.Redact] before it is shown or saved. Each call opens
// its own connection, uses no proxy and follows no redirect.
//
// A Client is safe for concurrent use once its fields are set.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"
	"unicode"
)

// maxReply bounds a reply or an event that is held in memory.
const maxReply = 256 << 20

// A Client calls one server.
type Client struct {
	// Timeout bounds each call but [Client.Stream], unless its context ends sooner.
	Timeout time.Duration
	// Transport opens the connections. Tests replace its DialContext.
	Transport *http.Transport

	base    string
	header  http.Header
	secrets secrets
}

// New returns a client for the server at baseURL. It sends the URL's user and
// password, else OPENAI_API_KEY as a bearer token, else API_KEY as it is; and
// on top the headers, each Key=Value. An error is a fault of those.
func New(baseURL string, headers []string) (*Client, error) {
	u, err := url.Parse(baseURL)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || strings.ContainsAny(baseURL, "?#") || strings.Contains(u.Path, "@") {
		// It is not quoted, since it may hold a password.
		return nil, errors.New("the server's URL must be like http://HOST:PORT or https://HOST/PATH, with no query")
	}
	c := &Client{
		Timeout:   10 * time.Minute,
		Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true, DisableCompression: true},
		header:    http.Header{"Content-Type": {"application/json"}, "User-Agent": {"tacho"}},
	}
	for _, v := range []struct{ name, scheme string }{{"API_KEY", ""}, {"OPENAI_API_KEY", "Bearer "}} {
		if key := strings.TrimSpace(os.Getenv(v.name)); key != "" && !c.set("Authorization", v.scheme+key) {
			return nil, fmt.Errorf("%s holds a control character, which no header may", v.name)
		}
	}
	if u.User != nil {
		password, _ := u.User.Password()
		c.secrets.add(cmp.Or(password, u.User.Username()))
		c.set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)))
	}
	for i, pair := range headers {
		name, value, _ := strings.Cut(pair, "=")
		if !c.set(name, strings.TrimSpace(value)) {
			return nil, fmt.Errorf("value %d of --header must be Key=Value, with a header's name as the key and one line as the value", i+1)
		}
	}
	u.User = nil
	c.base = strings.TrimRight(u.String(), "/")
	return c, nil
}

// dial opens a connection that leaves no TIME_WAIT behind. Those would use up
// the local ports at some 500 requests a second, and slow each connect long before.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // it works without
	}
	return conn, err
}

var headerName = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

// set adds a header, and reports whether it is well formed.
func (c *Client) set(name, value string) bool {
	if !headerName.MatchString(name) || value == "" || strings.ContainsFunc(value, unicode.IsControl) {
		return false
	}
	c.header.Set(name, value)
	c.secrets.addHeader(name, value)
	return true
}

// URL returns the server's root, with no credentials and no final slash.
func (c *Client) URL() string { return c.base }

// Call sends body as JSON, unless it is nil, and reads the reply into reply:
// nil drops it, an [io.Writer] gets its bytes, and any other is filled from JSON.
// A status that is not 2xx gives an [*Error].
func (c *Client) Call(ctx context.Context, method, path string, body, reply any) (err error) {
	var sent []byte
	if body != nil {
		if sent, err = json.Marshal(body); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("no reply within %v", c.Timeout))
	defer cancel()
	defer func() { err = c.explain(method, path, err) }()
	got, err := c.send(ctx, method, path, sent, nil)
	if err != nil {
		return err
	}
	defer got.Close()
	if w, ok := reply.(io.Writer); ok {
		_, err = io.Copy(w, got)
		return err
	}
	text, err := io.ReadAll(io.LimitReader(got, maxReply))
	if err != nil || reply == nil {
		return err
	}
	if err := json.Unmarshal(text, reply); err != nil {
		return Malformed(text)
	}
	return nil
}

// send returns the body of a reply with a good status.
func (c *Client) send(ctx context.Context, method, path string, body []byte, more http.Header) (io.ReadCloser, error) {
	r, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header, r.Host = c.header, cmp.Or(c.header.Get("Host"), r.Host)
	if more != nil {
		r.Header = maps.Clone(c.header)
		maps.Copy(r.Header, more)
	}
	reply, err := c.Transport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode/100 == 2 {
		return reply.Body, nil
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(reply.Body, 1<<20)) // the status is news enough
	if bytes.HasPrefix(text, []byte("data:")) {
		first, _ := newEvents(bytes.NewReader(text)).next()
		text = first.data
	}
	said := message(text)
	if to := reply.Header.Get("Location"); to != "" {
		said = "it redirects to " + to
	}
	return nil, &Error{Status: reply.StatusCode, Reason: strings.TrimSuffix(reply.Status+": "+said, ": ")}
}
