package tokenizer

import (
	"cmp"
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An addedToken is cut out of the text whole, before the model sees it.
type addedToken struct {
	Content    string `json:"content"`
	Special    bool   `json:"special"`     // marks structure, and is no text
	Normalized bool   `json:"normalized"`  // matches normalized text
	SingleWord bool   `json:"single_word"` // never matches inside a word
	LStrip     bool   `json:"lstrip"`      // swallows white space before it
	RStrip     bool   `json:"rstrip"`      // swallows white space after it

	id int32
}

// addTokens registers tokens and returns their ids by content.
//
// Like the tokenizers library, it disregards the ids in the file: a token
// keeps its id in the vocabulary, or else takes the next one after it.
func (t *Tokenizer) addTokens(tokens []addedToken) map[string]int32 {
	ids := make(map[string]int32, len(tokens))
	next := int32(len(t.model.vocab))
	for _, token := range tokens {
		if token.Content == "" {
			continue
		}
		id, known := t.model.vocab[token.Content]
		if !known {
			id, known = ids[token.Content]
		}
		if !known {
			id = next
			next++
		}
		ids[token.Content], token.id = id, id

		if token.Normalized {
			token.Content = t.normalize(token.Content)
			t.normalizedTokens.insert(&token)
		} else {
			t.rawTokens.insert(&token)
		}
		t.tokens[id] = token.Content
		if token.Special {
			t.special[id] = true
		}
	}
	return ids
}

// A trie finds added tokens in text. Its root is node 0. The zero value finds none.
type trie struct {
	next   map[edge]int32
	tokens map[int32]*addedToken // by the node where each ends
}

type edge struct{ node, label int32 }

func (t *trie) insert(token *addedToken) {
	if t.next == nil {
		t.next, t.tokens = map[edge]int32{}, map[int32]*addedToken{}
	}
	var node int32
	for _, b := range []byte(token.Content) {
		e := edge{node, int32(b)}
		if node = t.next[e]; node == 0 {
			node = int32(len(t.next)) + 1
			t.next[e] = node
		}
	}
	t.tokens[node] = token
}

// longest returns the longest token that text starts with, or nil.
func (t *trie) longest(text string) (token *addedToken) {
	var node int32
	for i := range len(text) {
		if node = t.next[edge{node, int32(text[i])}]; node == 0 {
			break
		}
		token = cmp.Or(t.tokens[node], token)
	}
	return token
}

// matches yields the position of each token in text, leftmost and longest first.
func (t *trie) matches(text string) iter.Seq2[span, *addedToken] {
	return func(yield func(span, *addedToken) bool) {
		for i := 0; i < len(text); {
			token := t.longest(text[i:])
			if token == nil {
				i++
				continue
			}
			at := span{i, i + len(token.Content)}
			if (!token.SingleWord || standsAlone(text, at)) && !yield(at, token) {
				return
			}
			i = at.end
		}
	}
}

// cut yields, in order, the id of each added token in p and, with noToken,
// each piece of text around them. No piece is empty.
func (t *trie) cut(p piece) iter.Seq2[piece, int32] {
	return func(yield func(piece, int32) bool) {
		done := 0
		for at, token := range t.matches(p.text) {
			gap := p.slice(span{done, max(done, at.start)})
			if token.LStrip {
				gap.text = strings.TrimRightFunc(gap.text, unicode.IsSpace)
			}
			if gap.text != "" && !yield(gap, noToken) || !yield(piece{}, token.id) {
				return
			}
			if token.RStrip {
				rest := p.text[max(done, at.end):]
				at.end = len(p.text) - len(strings.TrimLeftFunc(rest, unicode.IsSpace))
			}
			done = at.end
		}
		if done < len(p.text) {
			yield(p.slice(span{done, len(p.text)}), noToken)
		}
	}
}

func standsAlone(text string, at span) bool {
	before, _ := utf8.DecodeLastRuneInString(text[:at.start])
	after, _ := utf8.DecodeRuneInString(text[at.end:])
	return !isWordRune(before) && !isWordRune(after)
}

// isWordRune is \w as Unicode Technical Standard #18 defines it.
func isWordRune(r rune) bool {
	return unicode.In(standIn(r), unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc,
		unicode.Other_Alphabetic, unicode.Join_Control)
}
