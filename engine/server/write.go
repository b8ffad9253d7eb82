package server

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"time"
)

type object = map[string]any

// appendJSON takes values that always encode.
func appendJSON(b []byte, v any) []byte {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return append(b, text...)
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	write(w, status, "application/json", appendJSON(nil, v))
}

func writeText(w http.ResponseWriter, status int, text string) {
	write(w, status, "text/plain; charset=utf-8", []byte(text))
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has left cannot be told
}

// An impatient writer gives up on a client that has stopped reading, however long the reply may take to make.
type impatient struct {
	http.ResponseWriter
	control *http.ResponseController
}

func (w impatient) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w impatient) WriteHeader(status int) {
	w.renew()
	w.ResponseWriter.WriteHeader(status)
}

func (w impatient) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, writeSize) {
		w.renew()
		n, err := w.ResponseWriter.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (w impatient) renew() {
	_ = w.control.SetWriteDeadline(time.Now().Add(writeTimeout)) // if this fails, so does the write
}
