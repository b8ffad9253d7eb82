package main

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const int8Flag = " --quantization w8a8_int8"

var costLine = regexp.MustCompile(`What w8a8_int8 costs, against .*a median row error of (\S+)\. `)

func TestInt8IsJudgedAgainstRefAndItsCostIsSaid(t *testing.T) {
	for _, fixture := range []string{"llama", "llama3", "mistral", "qwen2", "qwen3", "gpt2"} {
		u := newUser(t, fixture)
		for _, line := range []string{checkFixture, "check --model m --dtype float32", "check --model m --kernel all=portable --dtype half"} {
			o := u.run(0, line+int8Flag).prints("both with w8a8_int8", "mean KL divergence", "top-1 agreement", "\nPASS")
			// Far less would mean that nothing was quantised, and far more that ref and the CPU share a fault.
			if m := costLine.FindStringSubmatch(o.stdout); m == nil {
				t.Errorf("%s: no cost in\n%s", fixture, o.stdout)
			} else if cost, _ := strconv.ParseFloat(m[1], 64); cost < 0.003 || cost > 0.1 {
				t.Errorf("%s, %s: int8 costs a row error of %v", fixture, line, cost)
			}
		}
	}
}

func TestInt8InTheOtherCommands(t *testing.T) {
	u := newUser(t, "llama")
	u.run(0, "bench --model m --input-len 20 --output-len 2"+int8Flag).says("of int8 weights").prints("m, w8a8_int8, on cpu", "in attention")
	u.wantColumns("result.jsonl", "dtype quantization", "bfloat16 w8a8_int8")
	u.run(0, "op check matmul --model m --input-len 20"+int8Flag).prints("awkward cases in int8", "\nPASS")
	u.run(0, "check --model m --hunt"+int8Flag).prints("ops match float64", "\nPASS")
	u.refuses(2, "bench --model m --correct --reference m/reference.safetensors"+int8Flag, "tacho check")

	var info struct {
		Parameters  float64
		WeightBytes float64 `json:"weight_bytes"`
	}
	must(t, json.Unmarshal([]byte(u.run(0, "info --json --model meta-llama/Llama-3.2-1B"+int8Flag).stdout), &info))
	if each := info.WeightBytes / info.Parameters; each <= 1 || each > 1.01 {
		t.Errorf("a parameter takes %v bytes", each)
	}

	text := u.copyKernel("matmul", "plain", "k.c")
	u.write("k.c", strings.Replace(text, "quantize(q, x[k]) * q.scale", "quantize(q, x[k]) * q.scale * 1.2f", 1))
	u.run(1, "check --model m --kernel-file k.c"+int8Flag).prints("first bad op: layer 0 matmul (variant k.c)")
	u.run(1, "op check bad-op.safetensors --kernel-file k.c").prints("k.c          WRONG", "plain        ok")
}
