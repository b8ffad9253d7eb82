package serving

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"tacho/bench/internal/client"
)

// addNative reads an event that repeats all before it. Those in the middle are only searched for their count.
func (r *reply) addNative(a ask, data []byte, at time.Duration) error {
	_, tokens, unfinished := client.Skim(data)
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
