package engine_test

import (
	"context"
	"fmt"
	"log"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/kernels/cpu"
)

// This loads a model, and continues a prompt greedily. Package tokenizer turns text into such ids, and back.
func Example() {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	ckpt, err := checkpoint.Open(ctx, "../testdata/models/llama", checkpoint.Options{}) // or a hub id
	must(err)
	dev, err := cpu.Open(cpu.Options{})
	must(err)
	defer dev.Close()
	e, err := engine.Open(ctx, dev, ckpt, engine.Options{MaxTokens: 4096})
	must(err)
	defer e.Close()

	seq, err := e.Add(engine.Request{Prompt: []int32{1, 2, 3}, NewTokens: 8})
	must(err)
	for !e.Idle() { // more requests may be added between steps
		must(e.Step())
	}
	fmt.Println(seq.Tokens[seq.PromptLen:])
	// Output: [43 136 150 136 101 295 262 173]
}
