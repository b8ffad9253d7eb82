// Package tokenizer turns text into token ids and back, as a Hugging Face
// tokenizer.json describes.
//
// It implements the BPE pipelines of decoder-only models and gives the same
// ids and text as the tokenizers library. A part that it does not implement
// is refused by [Load], by name. It does not train, truncate, pad or report
// offsets.
//
// A Tokenizer is safe for concurrent use. A Stream is not.
package tokenizer

import (
	"maps"
	"slices"
	"strings"
)

// A Tokenizer encodes and decodes the text of one model.
type Tokenizer struct {
	// The stages of encoding, in order.
	rawTokens        trie // added tokens, found before normalizing
	normalizers      []normalizer
	normalizedTokens trie // added tokens, found after it
	preTokenizers    []preTokenizer
	model            *bpe
	frame            frame

	tokens  map[int32]string // the model's vocabulary and the added tokens
	decoder decoder

	special map[int32]bool
	roles   map[string]int32 // such as "eos_token"
	chat    chatTemplate
}

// noToken stands where there is no id. Real ids are never negative.
const noToken = -1

// Encode returns the ids of text, with the special tokens that the file's
// post-processor adds. Bytes that are not UTF-8 are read as U+FFFD.
func (t *Tokenizer) Encode(text string) []int32 {
	ids := append([]int32{}, t.frame.before...)
	ids = t.appendIDs(ids, text)
	return append(ids, t.frame.after...)
}

// EncodeBare is [Tokenizer.Encode] without what the post-processor adds.
func (t *Tokenizer) EncodeBare(text string) []int32 {
	return t.appendIDs([]int32{}, text)
}

// appendIDs runs every stage of encoding but the post-processor.
func (t *Tokenizer) appendIDs(ids []int32, text string) []int32 {
	merger := merger{bpe: t.model}
	for raw, id := range t.rawTokens.cut(piece{text: strings.ToValidUTF8(text, "\uFFFD"), first: true}) {
		if id != noToken {
			ids = append(ids, id)
			continue
		}
		raw.text = t.normalize(raw.text)
		for plain, id := range t.normalizedTokens.cut(raw) {
			if id != noToken {
				ids = append(ids, id)
				continue
			}
			for _, word := range t.words(plain) {
				ids = merger.appendIDs(ids, word.text)
			}
		}
	}
	return ids
}

func (t *Tokenizer) normalize(text string) string {
	for _, normalize := range t.normalizers {
		text = normalize(text)
	}
	return text
}

// words cuts p into the pieces that the model encodes one by one.
func (t *Tokenizer) words(p piece) []piece {
	words := []piece{p}
	for _, preTokenize := range t.preTokenizers {
		var next []piece
		for _, word := range words {
			next = preTokenize(next, word)
		}
		words = slices.DeleteFunc(next, func(p piece) bool { return p.text == "" })
	}
	return words
}

// Decode returns the text of ids, special tokens included. It skips ids that
// the tokenizer lacks, and writes U+FFFD for bytes that do not form UTF-8.
func (t *Tokenizer) Decode(ids []int32) string {
	s := t.NewStream(nil)
	for _, id := range ids {
		s.write(id)
	}
	return s.Flush()
}

// Has reports whether id is a token. A model's embedding table is often
// padded with rows that are not.
func (t *Tokenizer) Has(id int32) bool {
	_, ok := t.tokens[id]
	return ok
}

// EOS returns the eos_token of tokenizer_config.json or
// special_tokens_map.json, if they name one and it is a token.
func (t *Tokenizer) EOS() (id int32, ok bool) {
	id, ok = t.roles["eos_token"]
	return id, ok
}

// BOS is [Tokenizer.EOS] for the bos_token.
func (t *Tokenizer) BOS() (id int32, ok bool) {
	id, ok = t.roles["bos_token"]
	return id, ok
}

// Special reports whether id is one of the tokens that transformers'
// skip_special_tokens leaves out.
func (t *Tokenizer) Special(id int32) bool { return t.special[id] }

// IDs returns the id of every token, in ascending order.
func (t *Tokenizer) IDs() []int32 { return slices.Sorted(maps.Keys(t.tokens)) }
