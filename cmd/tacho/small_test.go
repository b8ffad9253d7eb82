package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"tacho/bench/check"
	"tacho/engine/tokenizer"
)

func TestGenerateStreamsTheGreedyContinuation(t *testing.T) {
	u := newUser(t, "llama")
	u.write("in", `[{"prompt": "!@#"}]`)
	u.run(0, "dump --model m --input in --output out --output-len 12")
	r, err := check.ReadReference(u.path("out"))
	must(t, err)
	made := r.Sequences[0].Tokens[4:]
	tok, err := tokenizer.Load(u.path("m"))
	must(t, err)
	if got, want := u.run(0, "generate --model m --prompt !@# --output-len 12").stdout, tok.Decode(made)+"\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	u.write("m/generation_config.json", fmt.Sprintf(`{"eos_token_id": [%d]}`, made[3]))
	if got, want := u.run(0, "generate --model m --prompt !@#").stdout, tok.Decode(made[:slices.Index(made, made[3])])+"\n"; got != want {
		t.Errorf("with a stop token: got %q, want %q", got, want)
	}

	const sampled = "generate --model m --chat --prompt hi --temperature 1 --top-k 40 --top-p 0.9 --output-len 8"
	first := u.run(0, sampled)
	seed, _, _ := strings.Cut(strings.TrimPrefix(first.stderr, "sampling with "), "\n")
	if again := u.run(0, sampled+" "+seed); again.stdout != first.stdout {
		t.Errorf("%s gives %q, then %q", seed, first.stdout, again.stdout)
	}
	u.refuses(2, "generate --model m --prompt hi --top-p 0", "--top-p")
	u.refuses(1, "generate --model m --prompt hi --output-len 5000", "the context has 4096")
}

func TestTokenize(t *testing.T) {
	u := newUser(t, "llama")
	u.stdin = "\ufeff\"!@\"\r\n\r\n\"\""
	u.run(0, "tokenize --tokenizer-path m").prints("[0, 2, 33]\n[0]\n")
	u.stdin = "[0, 2, 33]\n[]\n"
	u.run(0, "tokenize --tokenizer-path m --decode").prints("\"<s>!@\"\n\"\"\n")
	u.stdin = "\n[9999]"
	u.refuses(1, "tokenize --tokenizer-path m --decode", "line 2", "9999")
	u.refuses(1, "tokenize --tokenizer-path m", "line 2", "not a JSON string")
	u.refuses(1, "tokenize --tokenizer-path .", "has no tokenizer.json")
}

func TestInfo(t *testing.T) {
	u := newUser(t, "llama")
	u.run(0, "info").prints("cpu", "meta-llama/Llama-3.2-1B")
	u.run(0, "info --model m").prints("385 KiB")
	u.run(0, "info --model meta-llama/Llama-3.1-70B --json --mem-fraction-static 0.001").prints(
		`"parameters":70553706496`, `"weight_bytes":141107412992`, `"kv_bytes_per_token":327680`, `"rope_theta":500000`, `"fits":false`)
	u.run(0, "info --model gpt2 --json").prints(`"rope_theta":null`, `"dtype":"float16"`)
	u.write("m/config.json", `{"model_type": "mamba2"}`)
	u.refuses(1, "info --model m", "mamba2")
}
