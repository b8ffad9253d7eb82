//go:build cuda

package main

import (
	"strings"
	"testing"
)

func TestCUDAOpsOnTheSimulator(t *testing.T) {
	t.Parallel()
	u := onSimulator(t, "llama")
	u.run(0, "op list attn_decode --model m").prints("splitkv      runs")
	u.run(0, "op check attn_decode rope_kv_write --model m --batch 3 --input-len 20").prints("rows=3").ends("PASS")
	const bench = "op bench attn_decode --model m --stage decode --input-len 20 --repeat 1 "
	u.run(0, bench).prints("in graphs", "no GPU figure", "simulated")
	u.run(0, bench+"--format go").prints("BenchmarkAttnDecode/device=cuda-simulator/")
	u.run(0, "op copy attn_decode").prints("variant splitkv", "attn_decode.cu")
	if o := u.run(0, checkFixture+"--hunt").ends("PASS"); strings.Contains(o.stdout, "not compared") {
		t.Errorf("a comparison is left out:\n%s", o.stdout)
	}

	u = onSimulator(t, "llama", "TACHO_SIM_SKIP=splitkv")
	u.run(1, checkFixture+"--skip-self-check").prints("first bad op: layer 0 attn_decode (variant splitkv)").ends("FAIL")
	u.run(1, "op check bad-op.safetensors --skip-self-check").prints("plain        ok").ends("FAIL: 1 of")
	u.run(0, "op check bad-op.safetensors --device cpu").ends("PASS")
}
