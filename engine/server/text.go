package server

import (
	"bytes"

	"tacho/engine/tokenizer"
)

// noText stands for an id that no token has, since clients time a stream by its text.
const noText = "\uFFFD"

// text turns a sequence's new tokens into text, up to its first stop string.
type text struct {
	tokenizer   *tokenizer.Tokenizer // or nil
	prompt      []int32
	stops       []string
	keepStop    bool // in the text
	skipSpecial bool

	stream  *tokenizer.Stream
	pending []byte // not yet taken
	ended   bool
}

// add decodes a token. If the text may stop, it returns the stop string that the token completes.
func (t *text) add(id int32, mayStop bool) (stop string) {
	if t.tokenizer == nil || !t.tokenizer.Has(id) {
		t.pending = append(t.pending, noText...)
		return ""
	}
	if t.skipSpecial && t.tokenizer.Special(id) {
		return ""
	}
	if t.stream == nil {
		t.stream = t.tokenizer.NewStream(t.prompt)
	}
	known := len(t.pending)
	t.pending = append(t.pending, t.stream.Add(id)...)
	if !mayStop || len(t.stops) == 0 {
		return ""
	}
	all := append(t.pending, t.held()...) //nolint:gocritic // what is held is only looked at
	first := len(all)
	for _, candidate := range t.stops {
		from := max(known-len(candidate)+1, 0)
		if i := bytes.Index(all[from:], []byte(candidate)); i >= 0 && from+i < first {
			first, stop = from+i, candidate
		}
	}
	if stop != "" {
		if t.keepStop {
			first += len(stop)
		}
		t.pending, t.ended = all[:first], true
	}
	return stop
}

// held returns the characters that follow those pending, but are not yet certain.
func (t *text) held() string {
	if t.stream == nil {
		return ""
	}
	return t.stream.Held()
}

// end follows the last token.
func (t *text) end() {
	if !t.ended && t.stream != nil {
		t.pending = append(t.pending, t.stream.Flush()...)
	}
	t.ended = true
}

// take returns the new text, less an end that may yet become a stop string.
func (t *text) take() string {
	n := len(t.pending)
	if !t.ended {
		for _, stop := range t.stops {
			for i := max(len(t.pending)-len(stop)+1, 0); i < n; i++ {
				if tail := t.pending[i:]; string(tail) == stop[:len(tail)] {
					n = i
				}
			}
		}
	}
	taken := string(t.pending[:n])
	t.pending = append(t.pending[:0], t.pending[n:]...)
	return taken
}

// tokenText returns the text of one token as it reads after a word, with any space before it.
func (s *service) tokenText(id int32) string {
	if s.Tokenizer == nil || !s.Tokenizer.Has(id) {
		return noText
	}
	stream := s.Tokenizer.NewStream(s.word)
	return stream.Add(id) + stream.Flush()
}
