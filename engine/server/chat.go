package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"

	"tacho/engine"
	"tacho/engine/tokenizer"
)

// chatBody is that of /v1/chat/completions.
type chatBody struct {
	openAIBody
	Messages      some[message] `json:"messages"`
	MaxCompletion *integer      `json:"max_completion_tokens"`
	Scored        bool          `json:"logprobs"`
	Top           integer       `json:"top_logprobs"`

	TemplateArgs map[string]json.RawMessage `json:"chat_template_kwargs"`

	Tools      wish  `json:"tools"`
	Functions  wish  `json:"functions"`
	ToolChoice any   `json:"tool_choice"`
	Continue   wish  `json:"continue_final_message"`
	OpenReply  *bool `json:"add_generation_prompt"`
	Template   wish  `json:"chat_template"`
}

type message struct {
	Role      string     `json:"role"`
	Content   some[part] `json:"content"`
	ToolCalls wish       `json:"tool_calls"`
}

// A part of a message is a string, or an object with a type.
type part struct{ Type, Text string }

func (p *part) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, (*struct{ Type, Text string })(p))
	}
	p.Type = "text"
	return json.Unmarshal(data, &p.Text)
}

func (s *service) chat(w http.ResponseWriter, r *http.Request) error {
	o, b := s.newOrder(), &chatBody{}
	if err := readBody(r, b); err != nil {
		return err
	}
	b.MaxTokens = cmp.Or(b.MaxCompletion, b.MaxTokens)
	f, err := b.begin(o)
	if err := cmp.Or(err, b.check()); err != nil {
		return err
	}
	prompt, err := s.encodeChat(b.Messages.all, b.TemplateArgs)
	if err != nil {
		return err
	}
	if b.Scored {
		b.scores = &engine.Scores{Top: int(b.Top)}
	}
	if _, err := o.add(prompt, &b.params, defaults{s.Sampling, math.MaxInt}); err != nil {
		return err
	}
	f.wholeObject, f.partObject, f.choices = "chat.completion", "chat.completion.chunk", o.chatChoices
	return o.fill(r.Context(), w, f)
}

func (b *chatBody) check() error {
	if b.Top > 0 && !b.Scored {
		return errors.New("top_logprobs needs logprobs to be true")
	}
	mayCall := b.ToolChoice != "none"
	return cmp.Or(
		lacks("tool calls", map[string]wish{
			"tools": b.Tools && wish(mayCall), "functions": b.Functions, "tool_choice": wish(mayCall && b.ToolChoice != nil && b.ToolChoice != "auto"),
		}),
		lacks("way to change the chat template for one request", map[string]wish{
			"continue_final_message": b.Continue, "add_generation_prompt": wish(!or(b.OpenReply, true)),
			"chat_template": b.Template,
		}),
		within("top_logprobs", b.Top, 0, engine.MaxTop),
	)
}

func (s *service) encodeChat(given []message, args map[string]json.RawMessage) ([]int32, error) {
	messages, size := make([]tokenizer.Message, len(given)), 0
	for i, m := range given {
		content, err := m.text()
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i, err)
		}
		messages[i], size = tokenizer.Message{Role: m.Role, Content: content}, size+len(m.Role)+len(content)
	}
	for name, value := range args {
		size += len(name) + len(value)
	}
	if err := s.canEncode(size); err != nil {
		return nil, err
	}
	t, err := s.Tokenizer.WithChatVariables(args)
	if err != nil {
		return nil, fmt.Errorf("chat_template_kwargs: %w", err)
	}
	return t.EncodeChat(messages)
}

func (m message) text() (string, error) {
	if err := lacks("tool calls", map[string]wish{"tool_calls": m.ToolCalls, "a tool's message": m.Role == "tool" || m.Role == "function"}); err != nil {
		return "", err
	}
	if m.Role == "" || m.Content.all == nil {
		return "", errors.New("it needs a role and content")
	}
	var texts []string
	for _, p := range m.Content.all {
		if p.Type != "text" {
			return "", fmt.Errorf("a part of the type %.40q is not supported: tacho has no input of images, audio or video; send only text", p.Type)
		}
		texts = append(texts, p.Text)
	}
	return strings.Join(texts, "\n"), nil
}

func (o *order) chatChoices(c chunk) []choice {
	own := choiceOf(c)
	if c.Scores != nil {
		own.LogProbs = object{"content": o.chatScores(c.OutputScores[c.from:c.taken], true)}
	}
	if !o.stream {
		own.Message = &replyText{"assistant", c.delta}
		return []choice{own}
	}
	if own.Delta = (&replyText{Content: c.delta}); c.first() {
		return []choice{{Index: c.index, Delta: &replyText{Role: "assistant"}}, own}
	}
	return []choice{own}
}

type chatScore struct {
	Token   string      `json:"token"`
	LogProb float32     `json:"logprob"`
	Bytes   []int       `json:"bytes"` // null for part of a character
	Top     []chatScore `json:"top_logprobs,omitzero"`
}

func (s *service) chatScores(scores []engine.Score, withTop bool) []chatScore {
	all := make([]chatScore, len(scores))
	for i, score := range scores {
		c := &all[i]
		if c.Token, c.LogProb = s.tokenText(score.Token), logProb(score); !strings.Contains(c.Token, noText) {
			for _, b := range []byte(c.Token) {
				c.Bytes = append(c.Bytes, int(b))
			}
		}
		if withTop {
			c.Top = s.chatScores(score.Top, false)
		}
	}
	return all
}
