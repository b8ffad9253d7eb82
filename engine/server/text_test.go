package server

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"tacho/engine/tokenizer"
)

func TestTextEndsAtTheFirstTokenThatCompletesAStop(t *testing.T) {
	for _, dir := range []string{fixture, "../tokenizer/testdata/corpus/llama2"} { // which holds back runs of byte tokens
		tok, err := tokenizer.Load(dir)
		must(t, err)
		letters := rapid.SampledFrom([]rune("the a\né😀"))
		for seed := range 300 {
			whole := rapid.StringOfN(letters, 1, 30, -1).Example(seed)
			stops := rapid.SliceOfN(rapid.StringOfN(letters, 1, 3, -1), 1, 3).Example(seed + 1000)
			ids, x, got := tok.EncodeBare(whole), text{tokenizer: tok, stops: stops}, ""
			want := tok.Decode(ids)
			for i, id := range ids {
				soFar, first := tok.Decode(ids[:i+1]), len(want)
				for _, stop := range stops {
					if at := strings.Index(soFar, stop); at >= 0 {
						first = min(first, at)
					}
				}
				stop := x.add(id, true)
				if (stop != "") != (first < len(want)) || !strings.HasPrefix(want[first:], stop) {
					t.Fatalf("%q with the stops %q: token %d matches %q", whole, stops, i, stop)
				}
				if got += x.take(); stop != "" {
					want = want[:first]
					break
				}
			}
			if x.end(); got+x.take() != want {
				t.Fatalf("%q with the stops %q gives %q, want %q", whole, stops, got, want)
			}
		}
	}
}
