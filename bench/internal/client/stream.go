package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"
)

// An End is how a stream ended.
type End struct {
	At   time.Time // when its last event arrived, [DONE] included
	Done bool      // whether that was [DONE]
}

// Stream posts body, with more headers if there are any, and calls each with the
// data of every event and the time at which it was read from the connection.
// The data is valid only during the call. A whole reply is one event.
//
// It ends at [DONE], at the end of the reply, or with an [*Error]: for a bad
// status, an event that reports an error, or an error from each. Only ctx bounds it.
func (c *Client) Stream(ctx context.Context, path string, body []byte, more http.Header, each func(data []byte, at time.Time) error) (end End, err error) {
	reply, err := c.send(ctx, http.MethodPost, path, body, more)
	if err != nil {
		return end, c.explain(http.MethodPost, path, err)
	}
	defer reply.Close()
	for events := newEvents(reply); err == nil && !end.Done; {
		e, ok := events.next()
		if !ok {
			err = events.lines.Err()
			break
		}
		switch end.At = e.at; {
		case e.failure || reportsError(e.data):
			err = errors.New("error in the stream: " + message(e.data))
		case string(e.data) == "[DONE]":
			end.Done = true
		default:
			err = each(e.data, e.at)
		}
	}
	return end, c.explain(http.MethodPost, path, err)
}

func reportsError(data []byte) bool {
	if !bytes.Contains(data, []byte(`error"`)) {
		return false
	}
	var event struct{ Error, Object any }
	return json.Unmarshal(data, &event) == nil && (event.Error != nil && event.Error != "" || event.Object == "error")
}

type event struct {
	data    []byte
	at      time.Time
	failure bool
}

// events reads server-sent events, and what servers send in their place: bare
// lines of JSON, and data lines with no blank line between them. An SSE library
// drops the former, joins the latter, allocates for each event and cannot tell
// when its bytes came.
type events struct {
	from    io.Reader
	lines   *bufio.Scanner
	readAt  time.Time
	afterCR bool
	held    bool // the scanner's line opens the next event
	data    []byte
}

func newEvents(from io.Reader) *events {
	s := &events{from: from}
	s.lines = bufio.NewScanner(s)
	s.lines.Buffer(make([]byte, 1024), maxReply)
	s.lines.Split(s.splitLine)
	return s
}

// Read notes the time, so that events that came together do not seem apart by the time taken to parse them.
func (s *events) Read(p []byte) (int, error) {
	n, err := s.from.Read(p)
	if n > 0 {
		s.readAt = time.Now()
	}
	return n, err
}

// splitLine ends a line at LF, CR or both.
func (s *events) splitLine(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if s.afterCR && len(data) > 0 && data[0] == '\n' {
		advance, data = 1, data[1:]
	}
	line, _, ended := bytes.Cut(data, []byte("\n"))
	line, _, atCR := bytes.Cut(line, []byte("\r"))
	switch {
	case ended || atCR:
		s.afterCR = atCR
		return advance + len(line) + 1, line, nil
	case atEOF && len(line) > 0:
		return advance + len(line), line, nil
	}
	return 0, nil, nil
}

func (s *events) next() (e event, ok bool) {
	s.data = s.data[:0]
	for s.held || s.lines.Scan() {
		s.held = false
		line := bytes.TrimPrefix(s.lines.Bytes(), []byte("\uFEFF"))
		if len(line) == 0 && len(s.data) > 0 {
			break
		}
		name, value, isField := bytes.Cut(line, []byte(":"))
		switch value = bytes.TrimSpace(value); string(name) {
		case "", "id", "retry":
			e.failure = e.failure && isField
			continue
		case "event":
			e.failure = string(value) == "error"
			continue
		case "error": // llama.cpp's
			e.failure = true
		case "data":
		default:
			value = bytes.TrimSpace(line)
		}
		if len(value) == 0 {
			continue
		}
		if n := len(s.data); n > 0 {
			// Within one JSON value, no bracket opens just after one has closed.
			if s.held = (s.data[n-1] == '}' || s.data[n-1] == ']') && (value[0] == '{' || value[0] == '['); s.held {
				break
			}
			s.data = append(s.data, '\n')
		}
		s.data, e.at = append(s.data, value...), s.readAt
	}
	// What a broken connection left unfinished is no event.
	e.data = s.data
	return e, len(e.data) > 0 && (s.lines.Err() == nil || json.Valid(e.data) || string(e.data) == "[DONE]")
}
