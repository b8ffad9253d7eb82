package serving

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"tacho/bench/internal/client"
)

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
