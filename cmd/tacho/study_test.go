package main

import (
	"strings"
	"testing"

	"tacho/bench/check"
	"tacho/bench/results"
)

func TestAPartOfAModelSaysSo(t *testing.T) {
	t.Parallel()
	u := newUser(t, "qwen3.5-moe")
	const model = ` --model m --load-format dummy --json-model-override-args {"num_hidden_layers":6}`
	const bench = "bench --input-len 5 --output-len 3 --repeat 2" + model
	u.run(0, bench+" --result-filename whole")
	u.run(0, bench+" --result-filename part --keep-layers 1 --tp 2 --ep 2 --one-rank").
		prints("only layers [0 1] of 6, on the first of 2 ranks").says("not the whole model's")
	u.wantColumns("part", "kept_layers one_rank tp_size ep_size", "[0 1] of 6 true 2 2")
	u.run(1, "compare whole part --fail-above 1e9").says("kept_layers", "one_rank")
	u.run(0, bench+" --result-filename sliced --keep-layers 1 --tp 2 --one-rank")
	u.run(1, "compare part sliced --fail-above 1e9").says("ep_size").prints("Not the whole model")
	u.run(0, "op list --keep-layers 1"+model).says("only those of layers [0 1] of 6")
	u.run(0, "check --keep-layers 3 --tp 2 --one-rank"+model).prints("in layers [0 1 2] of 6, on the first").ends("PASS")
	u.run(0, "info --json --keep-layers 3"+model).prints(`"kept_layers":[0,1,2]`, `"bytes_per_sequence":`)

	u.refuses(2, "bench --model m --one-rank", "--tp-size")
	u.refuses(2, "bench --model m --one-rank --tp 3", "--tp-size 3 does not divide")
	u.refuses(2, checkFixture+"--one-rank --tp 2", "whole model")
}

func TestKeptLayersOfACheckpointHaveTheirOwnWeights(t *testing.T) {
	t.Parallel()
	u := newUser(t, "llama")
	u.run(0, "check --model m --keep-layers 1").ends("PASS")
	u.scale("model.layers.1.mlp.down_proj.weight", 1e39) // infinite, in the layer that is left out
	u.run(0, "check --model m --keep-layers 1").ends("PASS")
	u.run(1, "check --model m").ends("FAIL")
}

const fourDrafts = " --speculative-num-draft-tokens 4"

func TestDraftsAreTimedAndChecked(t *testing.T) {
	t.Parallel()
	u := newKernelWriter(t, "llama")
	const bench = "bench --model m --batch 3 --input-len 5 --output-len 4 --repeat 2"
	u.run(0, bench+" --result-filename single")
	u.run(0, bench+fourDrafts).prints("verifies 4 tokens")
	u.run(0, bench+fourDrafts+" --synthetic-kv --result-filename synthetic")
	u.wantColumns("result.jsonl", "speculative_num_draft_tokens output_tokens padded_batch_size", "4 39 3")
	row := u.rows("result.jsonl")[0]
	if tokens := row["median_decode_throughput"].(float64) * row["median_decode_latency"].(float64); tokens < 11.99 || tokens > 12.01 {
		t.Errorf("a step counts as %g tokens, want 12", tokens)
	}
	u.run(1, "compare single result.jsonl --fail-above 1e9").says("speculative_num_draft_tokens")
	u.run(0, "op bench attn_verify --model m --stage decode --input-len 9 --repeat 1"+fourDrafts).prints("4 draft tokens each", "rows=4")
	u.run(0, shortAB+"--b attn_verify=plain"+fourDrafts).prints("attn_verify")
	u.run(0, checkFixture+fourDrafts).prints("attn_verify", "against single steps").ends("PASS")
	u.run(0, "generate --model m --prompt a --output-len 1"+fourDrafts).says("--speculative-num-draft-tokens is ignored")
	u.refuses(1, "bench --model m --context-length 16 --input-len 5 --output-len 4"+fourDrafts, "13 output tokens")

	u.write("slow", `{"batch_size": 2, "input_len": 5, "output_len": 3, "median_decode_latency": 0.5, "speculative_num_draft_tokens": 7}`)
	file, err := results.Read(u.path("slow"))
	must(t, err)
	if got := file.Runs[0].Cases[0].Timings[results.Decode].Tokens; got != 14 {
		t.Errorf("a stored step of 2 sequences with 7 drafts counts as %g tokens", got)
	}
	o := u.run(0, "check --model m --hunt --speculative-num-draft-tokens 5").ends("PASS")
	if strings.Count(o.stdout, "hunt: repeats") != 2 {
		t.Errorf("the hunt is to cover single steps, and those of drafts:\n%s", o.stdout)
	}

	// Each draft sees those after it, which only such a step can show.
	u.plant("k.c", "attn_verify portable", "past + row + 1 - key", "past + drafts - key")
	u.run(0, "check --model m --kernel-file k.c").ends("PASS")
	u.blames("check --model m --kernel-file k.c"+fourDrafts, check.WrongResult, "attn_verify")
	u.run(1, bench+fourDrafts+" --kernel-file k.c").ends("FAIL")
}
