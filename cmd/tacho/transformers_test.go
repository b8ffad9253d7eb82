package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// withTransformers returns a user who has the network, and a way to run the project's scripts.
func withTransformers(t *testing.T) (*user, func(script string, args ...string)) {
	python := os.Getenv("TACHO_TEST_PYTHON")
	if python == "" {
		t.Skip("it needs the network, and a Python with transformers: see `make test-models`")
	}
	t.Parallel()
	u := newUser(t, "gpt2")
	u.env = os.Environ()
	return u, func(script string, args ...string) {
		out, err := exec.CommandContext(t.Context(), python, append([]string{"-B", "../../" + script}, args...)...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
	}
}

func TestTransformersGPT2(t *testing.T) {
	u, python := withTransformers(t)
	const model = " --model-path openai-community/gpt2"
	u.run(0, "bench --correct"+model).prints(
		"input_ids=[[464, 3139, 286, 4881, 318], ", "The capital of France is the capital of the French Republic", "\nPASS")
	python("bench/check/write_reference.py", "openai-community/gpt2", u.path("r")) // from the cache that tacho filled
	for _, dtype := range []string{"float32", "float16", "bfloat16"} {
		u.run(0, "check --reference r --dtype "+dtype+model).prints("\nPASS")
	}
	// GPT-2 magnifies rounding most where it is sure of the next token.
	u.write("in.json", `[{"prompt": "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22"},
		{"prompt": "def add(a, b):\n    return a + b\n\ndef sub(a, b):\n    return a - b\n\ndef mul(a, b):\n    return"},
		{"prompt": "`+strings.Repeat("One, two, three, four, five. ", 6)+`"}]`)
	u.run(0, "check --input in.json"+model).ends("PASS")
	u.run(1, "check --reference r"+model+" --json-model-override-args", `{"activation_function": "relu"}`).
		prints("first divergence: layer 0")
}

func TestTransformersVariations(t *testing.T) {
	u, python := withTransformers(t)
	python("testdata/make_variations.py", u.path("all"))
	python("testdata/make_recent_variations.py", u.path("all"))
	folders, _ := filepath.Glob(u.path("all/*"))
	if len(folders) == 0 {
		t.Fatal("the script wrote no checkpoint")
	}
	others := []string{"--dtype float32 --device ref", "--dtype bfloat16", "--dtype float16"}
	for i, folder := range folders {
		ways := []string{"--dtype float32"} // which shows the most
		if i%3 == 0 {
			ways = append(ways, others[i/3%len(others)])
		}
		for _, flags := range ways {
			u.run(0, "check "+flags, "--model-path", folder, "--reference", folder+"/reference.safetensors").prints("\nPASS")
		}
	}
}
