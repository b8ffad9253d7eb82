package tokenizer

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/ardanlabs/jinja"
)

// A Message is one turn of a chat.
type Message struct{ Role, Content string }

// EncodeChat lays out messages with the model's chat template, followed by the
// start of the assistant's reply, and returns the ids.
//
// As in transformers' apply_chat_template, the template alone writes the
// special tokens. The post-processor adds none, so BOS is never doubled.
func (t *Tokenizer) EncodeChat(messages []Message) ([]int32, error) {
	text, err := t.chat.render(messages)
	if err != nil {
		return nil, err
	}
	return t.EncodeBare(text), nil
}

// RenderChat returns the text that [Tokenizer.EncodeChat] encodes.
func (t *Tokenizer) RenderChat(messages []Message) (string, error) {
	return t.chat.render(messages)
}

// WithChatTemplate returns a tokenizer like t whose chat template is the Jinja
// file at path.
func (t *Tokenizer) WithChatTemplate(path string) (*Tokenizer, error) {
	source, err := readText(path)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(source)) == 0 {
		return nil, fmt.Errorf("the chat template in %s is empty", path)
	}
	template, err := compileJinja(string(source))
	if err != nil {
		return nil, fmt.Errorf("the chat template in %s does not compile: %w", path, err)
	}
	other := *t
	other.chat = chatTemplate{path: path, template: template, specialTokens: t.chat.specialTokens}
	return &other, nil
}

// A chatTemplate is a model's template, or the reason why it has none.
type chatTemplate struct {
	path          string
	template      *jinja.Template
	specialTokens map[string]string
	err           error
}

func newChatTemplate(dir string, config config) chatTemplate {
	c := chatTemplate{specialTokens: config.specialTokens}
	var source string
	if source, c.path, c.err = findTemplate(dir, config); c.err != nil {
		return c
	}
	if c.template, c.err = compileJinja(source); c.err != nil {
		c.err = fmt.Errorf("the chat template in %s does not compile: %w; put a working one in %s", c.path, c.err, templateFile)
	}
	return c
}

// findTemplate prefers the template's own file to the config.
func findTemplate(dir string, config config) (source, path string, err error) {
	path = filepath.Join(dir, templateFile)
	if text, err := readText(path); !errors.Is(err, fs.ErrNotExist) {
		return string(text), path, err
	}

	path = filepath.Join(dir, configFile)
	switch template := config.chatTemplate.(type) {
	case nil:
		return "", "", fmt.Errorf("%s has no chat template; use a chat model, give a plain prompt, or add a %s", dir, templateFile)
	case string:
		return template, path, nil
	case []any:
		for _, entry := range template {
			named, _ := entry.(map[string]any)
			if source, ok := named["template"].(string); ok && named["name"] == "default" {
				return source, path, nil
			}
		}
	}
	return "", "", fmt.Errorf(`the chat_template in %s is neither a string nor a list with one named "default"; put the one to use in %s`, path, templateFile)
}

func (c *chatTemplate) render(messages []Message) (string, error) {
	if c.err != nil {
		return "", c.err
	}
	if len(messages) == 0 {
		return "", errors.New("a chat needs at least one message")
	}

	list := make([]jinja.Value, len(messages))
	for i, m := range messages {
		list[i] = jinja.NewDict()
		list[i].AsDict().Set("role", jinja.NewString(m.Role))
		list[i].AsDict().Set("content", jinja.NewString(m.Content))
	}
	vars := map[string]jinja.Value{
		"messages":              jinja.NewList(list),
		"add_generation_prompt": jinja.NewBool(true),
		"tools":                 jinja.None(),
		"documents":             jinja.None(),
	}
	for role, token := range c.specialTokens {
		vars[role] = jinja.NewString(token)
	}
	text, err := renderJinja(c.template, vars)
	if err != nil {
		return "", fmt.Errorf("the chat template in %s failed on these messages: %w", c.path, err)
	}
	return text, nil
}
