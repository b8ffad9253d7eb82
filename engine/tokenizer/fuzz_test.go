package tokenizer_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"tacho/engine/tokenizer"
)

// Load either names the file in an error or returns a tokenizer that runs.
func FuzzLoad(f *testing.F) {
	const model = `{"model":{"vocab":{"a":0,"aa":1,"▁":2,"<0x62>":3,"u":4},"merges":["a a"],"byte_fallback":true,"unk_token":"u"},`
	for _, members := range []string{
		`"added_tokens":[{"content":"<s>","rstrip":true},{"content":"b ","normalized":true,"lstrip":true},{"content":" ","single_word":true}],` +
			`"normalizer":{"type":"Sequence","normalizers":[{"type":"NFKC"},{"type":"Prepend","prepend":"▁"},{"type":"Replace","pattern":{"String":" "},"content":"▁"}]}`,
		`"pre_tokenizer":{"type":"Split","behavior":"MergedWithNext","invert":false,"pattern":{"Regex":"(?i:'s)| ?\\p{L}+|\\s+(?!\\S)"}},"decoder":{"type":"ByteLevel"}`,
		`"pre_tokenizer":{"type":"Metaspace","replacement":"▁","prepend_scheme":"first"},` +
			`"decoder":{"type":"Sequence","decoders":[{"type":"ByteFallback"},{"type":"Fuse"},{"type":"Strip","content":" ","start":1}]}`,
		`"post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"s"}},{"Sequence":{"id":"A"}}],"special_tokens":{"s":{"ids":[1]}}}`,
	} {
		f.Add(model+members+"}", " aa <s>  b é")
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, file, text string) {
		must(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), []byte(file), 0o600))
		if tok, err := tokenizer.Load(dir); err != nil {
			wantError(t, err, "tokenizer.json")
		} else {
			checkStream(t, tok, tok.Encode(text))
		}
	})
}

// Any bytes encode to tokens, any ids decode to text, and a lossless tokenizer gives the text back.
func FuzzEncodeDecode(f *testing.F) {
	lossless := map[string]bool{"gpt2": true, "tekken": true, "gemma3": true, "qwen": false, "mistral": false, "added-flags": false}
	loaded := map[string]*tokenizer.Tokenizer{}
	for name := range lossless {
		loaded[name] = load(f, filepath.Join(smallCorpus, name))
	}
	f.Add("The cat's 12 e\u0301\r\n  日🙂<s> \xff")
	f.Fuzz(func(t *testing.T, text string) {
		var arbitrary []int32
		for i, b := range []byte(text) {
			arbitrary = append(arbitrary, int32(b)+int32(i%2)<<8-1)
		}
		for name, tok := range loaded {
			ids := tok.EncodeBare(text)
			for _, id := range ids {
				if !tok.Has(id) {
					t.Fatalf("%s gave %d, which is no token", name, id)
				}
			}
			// SentencePiece cannot tell its mark from a space.
			if got := checkStream(t, tok, ids); lossless[name] && !strings.Contains(text, "▁") && got != strings.ToValidUTF8(text, "\uFFFD") {
				t.Errorf("%s gave back %+q", name, got)
			}
			checkStream(t, tok, arbitrary)
		}
	})
}

// checkStream returns the text of ids, which must be the same whole and streamed.
func checkStream(t *testing.T, tok *tokenizer.Tokenizer, ids []int32) string {
	t.Helper()
	whole := tok.Decode(ids)
	if streamed := strings.Join(stream(tok, nil, ids), ""); streamed != whole || !utf8.ValidString(whole) {
		t.Errorf("%v is %+q whole and %+q streamed", ids, whole, streamed)
	}
	return whole
}
