package tokenizer_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"tacho/engine/tokenizer"
)

// atTwoSizes times the job that prepare returns at n and at ten times n. It
// reports CPU time too, which a busy machine changes less.
func atTwoSizes(b *testing.B, name string, n int, prepare func(b *testing.B, n int) (job func())) {
	cpu := func() int64 {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	for _, n := range []int{n, 10 * n} {
		b.Run(fmt.Sprint(name, "=", n), func(b *testing.B) {
			job := prepare(b, n)
			start := cpu()
			for b.Loop() {
				job()
			}
			b.ReportMetric(float64(cpu()-start)/float64(b.N), "cpu-ns/op")
		})
	}
}

func BenchmarkEncode(b *testing.B) {
	for _, c := range []struct{ tokenizer, text, unit string }{
		{"llama3", "prose", "The cat's 12 cafés.\n"},
		{"gpt2", "word", "thecat"},
		{"gemma3", "word", "thecat"},
		{"llama3", "spaces", " "},
		{"llama3", "blank-lines", " \n"},
		{"llama3", "digits", "1"},
		{"tekken", "capitals", "IT"},
		{"tekken", "caseless", "日A"},
		{"qwen", "marks", "\u0301\u0316"},
	} {
		tok := load(b, filepath.Join(smallCorpus, c.tokenizer))
		atTwoSizes(b, "tokenizer="+c.tokenizer+"/text="+c.text+"/bytes", 100_000, func(_ *testing.B, n int) func() {
			text := strings.Repeat(c.unit, n/len(c.unit))
			return func() { tok.Encode(text) }
		})
	}
}

func BenchmarkDecode(b *testing.B) {
	tok := load(b, smallCorpus+"/mistral")
	atTwoSizes(b, "bytes", 100_000, func(_ *testing.B, n int) func() {
		ids := tok.Encode(strings.Repeat("🙂", n/4))
		return func() { tok.Decode(ids) }
	})
}

// withAdded returns the folder of a tokenizer with n added tokens, and a text of them all.
func withAdded(b *testing.B, n int) (dir, text string) {
	var names, entries []string
	for i := range n {
		names = append(names, fmt.Sprintf("<|%d_reserved|>", i))
		entries = append(entries, fmt.Sprintf(`{"content": %q}`, names[i]))
	}
	return files{"tokenizer.json": minimal(`"added_tokens": [` + strings.Join(entries, ",") + `]`)}.write(b), strings.Join(names, "<|1a")
}

func BenchmarkAddedTokens(b *testing.B) {
	atTwoSizes(b, "job=load/tokens", 10_000, func(b *testing.B, n int) func() {
		dir, _ := withAdded(b, n)
		return func() { load(b, dir) }
	})
	atTwoSizes(b, "job=encode/tokens", 10_000, func(b *testing.B, n int) func() {
		dir, text := withAdded(b, n)
		tok := load(b, dir)
		return func() { tok.Encode(text) }
	})
}

func BenchmarkLoad(b *testing.B) {
	atTwoSizes(b, "vocab", 100_000, func(b *testing.B, n int) func() {
		var vocab, merges []string
		for i := range n {
			if vocab = append(vocab, fmt.Sprintf(`"%d": %[1]d`, i)); i >= 10 {
				merges = append(merges, fmt.Sprintf(`["%d", "%d"]`, i/10, i%10))
			}
		}
		file := `{"model": {"vocab": {` + strings.Join(vocab, ",") + `}, "merges": [` + strings.Join(merges, ",") + `]}}`
		dir := files{"tokenizer.json": file}.write(b)
		return func() { load(b, dir) }
	})
}

func BenchmarkRenderChat(b *testing.B) {
	dir := files{}.besideLlama(b)
	must(b, os.CopyFS(dir, os.DirFS("testdata/chats/qwen3")))
	tok := load(b, dir)
	atTwoSizes(b, "messages", 100, func(b *testing.B, n int) func() {
		text := strings.Repeat("the cat ", 100)
		messages := slices.Repeat([]tokenizer.Message{{Role: "user", Content: text}, {Role: "assistant", Content: text}}, n/2)
		return func() {
			_, err := tok.RenderChat(messages)
			must(b, err)
		}
	})
}
