package serving

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"tacho/bench/internal/client"
)

// A chunk is an event that brought output.
type chunk struct {
	at     time.Duration // since the request was sent
	end    int32         // of its part of the reply's text; not for native chunks
	tokens int32         // known at once for native chunks, and else after the run
}

// A reply gathers the events of one request.
type reply struct {
	chunks   []chunk
	text     []byte // all output: content, reasoning and tool calls
	content  []byte // a chat's content alone
	tokens   int    // by the server's count, or 0
	prompt   int    // tokens, likewise
	finished bool   // an event gave a reason to end
	skimmed  bool   // the last event was one that says that more will come
}

var errAborted = errors.New("the server aborted the request")

func (r *reply) add(p protocol, a ask, data []byte, at time.Duration) error {
	switch p {
	case native:
		return r.addNative(a, data, at)
	case triton:
		return r.addTriton(data, at)
	}
	return r.addOpenAI(p, data, at)
}

// addNative reads an event that repeats all before it. To parse each in full
// would take time quadratic in the reply's length, so those in the middle are
// only searched for their count.
func (r *reply) addNative(a ask, data []byte, at time.Duration) error {
	tokens, unfinished := skim(data)
	if r.skimmed = unfinished && len(r.text) > 0 && tokens < a.tokens; !r.skimmed {
		var e struct {
			Text string
			Meta *struct {
				Tokens int             `json:"completion_tokens"`
				Prompt int             `json:"prompt_tokens"`
				Finish json.RawMessage `json:"finish_reason"`
			} `json:"meta_info"`
		}
		if json.Unmarshal(data, &e) != nil || e.Meta == nil {
			return client.Malformed(data)
		}
		if finish := as[object](e.Meta.Finish); finish["type"] == "abort" {
			return fmt.Errorf("%w: %s", errAborted, cmp.Or(as[string](finish["message"]), "no reason given"))
		}
		if len(r.text) == 0 && e.Text != "" {
			r.chunks, r.tokens = r.chunks[:0], 0 // tokens with no text count as come with the first that has some
		}
		tokens, r.prompt, r.text = e.Meta.Tokens, e.Meta.Prompt, append(r.text[:0], e.Text...)
		r.finished = r.finished || as[any](e.Meta.Finish) != nil
	}
	if tokens > maxTokens {
		return client.Malformed(data)
	}
	if tokens > r.tokens {
		r.chunks, r.tokens = append(r.chunks, chunk{at: at, tokens: int32(tokens - r.tokens)}), tokens
	}
	return nil
}

// maxTokens is more than any true count of one reply.
const maxTokens = 1 << 24

// skim returns the count in a native event, if it plainly has one and no reason to end.
func skim(data []byte) (tokens int, ok bool) {
	// In a string, a key's closing quote would follow a backslash.
	_, meta, _ := bytes.Cut(data, []byte(`"meta_info":`))
	_, finish, _ := bytes.Cut(meta, []byte(`"finish_reason":`))
	_, count, _ := bytes.Cut(meta, []byte(`"completion_tokens":`))
	for _, digit := range bytes.TrimLeft(count, " ") {
		if digit < '0' || digit > '9' || tokens > maxTokens {
			break
		}
		tokens = 10*tokens + int(digit-'0')
	}
	return tokens, tokens > 0 && bytes.HasPrefix(bytes.TrimLeft(finish, " "), []byte("null")) && bytes.HasSuffix(data, []byte("}"))
}

func (r *reply) addTriton(data []byte, at time.Duration) error {
	var e struct {
		Text *string `json:"text_output"`
	}
	if json.Unmarshal(data, &e) != nil || e.Text == nil {
		return client.Malformed(data)
	}
	r.text = append(r.text, *e.Text...)
	r.chunks = append(r.chunks, chunk{at: at, end: int32(len(r.text))})
	return nil
}

type delta struct {
	Content, Reasoning string
	ReasoningContent   string `json:"reasoning_content"`
	ToolCalls          []struct {
		Function struct{ Name, Arguments string }
	} `json:"tool_calls"`
}

func (r *reply) addOpenAI(p protocol, data []byte, at time.Duration) error {
	var e struct {
		Choices []struct {
			Text           string
			Delta, Message *delta
			Finish         string `json:"finish_reason"`
		}
		Usage struct {
			Tokens int `json:"completion_tokens"`
			Prompt int `json:"prompt_tokens"`
		}
	}
	if json.Unmarshal(data, &e) != nil || e.Usage.Tokens < 0 || e.Usage.Tokens > maxTokens {
		return client.Malformed(data)
	}
	r.tokens, r.prompt = cmp.Or(e.Usage.Tokens, r.tokens), cmp.Or(e.Usage.Prompt, r.prompt)
	if len(e.Choices) == 0 {
		return nil
	}
	choice, before := e.Choices[0], len(r.text)
	if choice.Finish == "abort" || choice.Finish == "error" {
		return errAborted
	}
	r.finished = r.finished || choice.Finish != ""
	if d := cmp.Or(choice.Delta, choice.Message); p == completions || d == nil {
		r.text = append(r.text, choice.Text...)
	} else {
		r.text = append(append(r.text, cmp.Or(d.ReasoningContent, d.Reasoning)...), d.Content...)
		r.content = append(r.content, d.Content...)
		for _, call := range d.ToolCalls {
			r.text = append(append(r.text, call.Function.Name...), call.Function.Arguments...)
		}
	}
	if len(r.text) > before {
		r.chunks = append(r.chunks, chunk{at: at, end: int32(len(r.text))})
	}
	return nil
}

// verdict judges a reply that ended with no error of its own. done says whether it ended in [DONE].
func (r *reply) verdict(p protocol, a ask, done bool) error {
	count := cmp.Or(r.tokens, len(r.chunks))
	switch {
	case count == 0:
		return errors.New("the reply has no output")
	case r.finished, a.whole, p == triton, count >= a.tokens:
		return nil
	case done && !r.skimmed && (r.tokens == 0 || !a.ignoreEOS): // nothing shows that more was due
		return nil
	}
	return fmt.Errorf("the stream ended early, after %d of %d tokens", count, a.tokens)
}
