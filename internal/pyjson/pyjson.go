// Package pyjson reads JSON as Python writes it, within limits on its nesting
// and on the number of its values, which together bound its memory.
package pyjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

const (
	maxDepth  = 100
	maxValues = 1 << 23 // Gemma 3's tokenizer.json has about two million
)

// Unmarshal is [json.Unmarshal] that reads a bare Infinity, -Infinity or NaN
// as a string of that word. Its errors complete a sentence about the text.
func Unmarshal(text []byte, v any) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return errors.New("is empty")
	}
	text, err := strict(text)
	if err != nil {
		return err
	}
	err = json.Unmarshal(text, v)
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("is not valid JSON at %s (%w)", position(text, e.Offset), e)
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("has an unexpected %.40s at %s", e.Value, position(text, e.Offset))
	}
	return err
}

// strict checks the limits, and puts quotes around what JSON has no number for.
func strict(text []byte) ([]byte, error) {
	var quoted []byte // text[:done]
	var done, depth, values int
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i = closingQuote(text, i)
		case '[', '{':
			depth++
			values++
		case ']', '}':
			depth--
		case ',':
			values++
		case '-', 'I', 'N':
			if word := nonFinite(text[i:]); word != "" {
				quoted = fmt.Appendf(quoted, "%s%q", text[done:i], word)
				done = i + len(word)
				i = done - 1
			}
		}
		if depth > maxDepth {
			return nil, fmt.Errorf("nests deeper than the limit of %d at %s", maxDepth, position(text, int64(i+1)))
		}
		if values > maxValues {
			return nil, fmt.Errorf("has more values than the limit of %d", maxValues)
		}
	}
	if quoted == nil {
		return text, nil
	}
	return append(quoted, text[done:]...), nil
}

// closingQuote returns the end of the string that opens at i, or else that of text.
func closingQuote(text []byte, i int) int {
	for i++; i < len(text) && text[i] != '"'; i++ {
		if text[i] == '\\' {
			i++
		}
	}
	return i
}

// nonFinite returns the word of Python's that text starts with, if any.
func nonFinite(text []byte) string {
	for _, word := range []string{"Infinity", "-Infinity", "NaN"} {
		if bytes.HasPrefix(text, []byte(word)) {
			return word
		}
	}
	return ""
}

// position names the last character of the first n bytes.
func position(text []byte, n int64) string {
	text = text[:min(n, int64(len(text)))]
	line := text[bytes.LastIndexByte(text, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", bytes.Count(text, []byte("\n"))+1, utf8.RuneCount(line))
}
