package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// idlingAdd idles for so many turns. With -1 it is wrong, with -2 it crashes, and with -3 it does not compile.
const idlingAdd = `//: flags -I "my headers"
//: tune IDLE %s
#include <limits_of_idling.h>
#include "tensor.h"
_Static_assert(IDLE > LEAST, "too little");
static void run(const Job *job) {
  const AddArgs *a = job->args;
  for (volatile int turn = 0; turn < IDLE; turn++) {}
  if (IDLE == -2) *(volatile int *)0 = 0;
  for (int64_t r = job->index, i = IDLE == -1; i < a->y.shape[1]; i++)
    put(&a->y, row_at(&a->y, r) + i, get(&a->a, row_at(&a->a, r) + i) + get(&a->b, row_at(&a->b, r) + i));
}
PLAIN_BY_ROW(add, AddArgs, y, run)
`

func TestTuneKeepsTheFastestThatIsRight(t *testing.T) {
	t.Parallel()
	u := newUser(t, "llama")
	u.env = append(u.env, "PATH=/usr/bin:/bin")
	must(t, os.MkdirAll(u.path("k/my headers"), 0o777))
	u.write("k/my headers/limits_of_idling.h", "#define LEAST -3\n")
	const flags = " --model m --threads 1 --skip-self-check --kernel-file k/mine.c --input-len 8 --output-len 2"
	used := func(more string) string {
		u.run(0, "bench"+flags+more)
		rows := u.rows("result.jsonl")
		return fmt.Sprint(rows[len(rows)-1]["kernel_files"].([]any)[0].(map[string]any)["settings"])
	}

	u.write("k/mine.c", fmt.Sprintf(idlingAdd, "300000 -1 -2 -3 0"))
	u.run(0, "tune --stage decode --repeat 3"+flags).
		prints("IDLE=-1      dropped: WRONG", "IDLE=-2      dropped: WRONG", "too little", "IDLE=0 wins against IDLE=300000")
	if got, want := used(""), "map[add rows=1 n=64 float32:map[IDLE:0] add rows=8 n=64 float32:map[IDLE:300000]]"; got != want {
		t.Errorf("bench used %s, want %s", got, want)
	}
	if got := used(" --threads 2"); strings.Contains(got, "IDLE:0") {
		t.Errorf("with other threads, bench used %s", got)
	}

	stored, _ := filepath.Glob(u.path(".cache/tacho/tuned/*.json"))
	name, _ := filepath.Rel(u.dir, stored[0])
	u.write(name, strings.Replace(u.read(name), `"IDLE": 0`, `"IDLE": 7`, 1))
	u.run(1, "bench"+flags).says("no tune line has IDLE=7", "delete that file")

	u.write("k/mine.c", fmt.Sprintf(idlingAdd, "0 300000"))
	u.run(0, "tune --repeat 3"+flags).prints("none is faster than IDLE=0", "the first values stay")
	u.write("k/mine.c", fmt.Sprintf(idlingAdd, "-1 -2"))
	u.run(1, "tune"+flags).ends("FAIL: no setting of k/mine.c is right")
	u.write("k/mine.c", strings.Replace(idlingAdd, "//: tune IDLE %s", "#define IDLE 0", 1))
	u.run(1, "tune"+flags).says("no kernel file has a tune line")
	u.refuses(2, "tune --model m", "--kernel-file")
}

// productAndGate is a fusion whose product nothing else reads.
const productAndGate = `#include "tensor.h"
typedef struct { Tensor y, matmul_y, x, w, bias; double activation; } Args;
static float dot(const Args *a, int64_t row, int64_t column) {
  float sum = 0;
  for (int64_t i = 0; i < a->x.shape[1]; i++) sum += get(&a->x, row_at(&a->x, row) + i) * weight_of(&a->w, column, i);
  return sum;
}
static void run(const Job *job) {
  const Args *a = job->args;
  for (int64_t i = 0, width = a->y.shape[1]; i < width; i++) {
    const float gate = dot(a, job->index, i);
    put(&a->y, row_at(&a->y, job->index) + i, gate / (1 + expf(-gate)) * dot(a, job->index, width + i));
  }
}
static Plan plan(const void *args, int threads) {
  const Args *a = args;
  if (a->matmul_y.data || a->activation != SILU) return (Plan){.misfit = "needs SiLU"};
  return (Plan){.phases = {{run, a->y.shape[0]}}};
}
FUSION("matmul+activate", plan)
`

func TestAFusionIsCheckedAgainstItsParts(t *testing.T) {
	t.Parallel()
	u := newUser(t, "llama")
	u.env = append(u.env, "PATH=/usr/bin:/bin")
	u.write("mine.c", productAndGate)
	u.run(0, "op list matmul+activate").prints("matmul+activate: x[rows,k] w[n,k] bias?[n] activation → y[rows,width] matmul_y?[rows,n]")
	u.run(0, "check --model m --kernel-file mine.c").prints("matmul+activate").ends("PASS")
	u.run(0, "ab --model m --b mine.c --input-len 8 --rounds 5").prints("its ops around matmul+activate")
	u.run(1, `check --model m --kernel-file mine.c --json-model-override-args {"hidden_act":"gelu"}`).prints("it needs SiLU").ends("FAIL")

	u.write("mine.c", strings.Replace(productAndGate, "width + i", "width + i - (i == 5)", 1))
	u.run(1, "check --model m --kernel-file mine.c").prints("matmul+activate (variant mine.c)").ends("FAIL")
	u.run(1, "op check bad-op.safetensors --kernel-file mine.c").prints("unfused      ok", "mine.c       WRONG")
}

func TestFreeShapes(t *testing.T) {
	t.Parallel()
	u := newUser(t, "llama")
	sizes := map[string]string{
		"activate": "rows=2 width=8", "attn_decode": "rows=3 heads=4 kv_heads=2 dim=16 ctx=40 window=0,9", "attn_prefill": "rows=7 seqs=2 heads=2 dim=16 ctx=0,20",
		"combine": "rows=2 top=2 n=8", "embed embed_part gather": "rows=2 n=8 entries=5", "expert_matmul experts_add": "rows=3 top=2 experts=4 n=16 k=8",
		"add copy scale norm norm_add": "rows=1,3 n=9 dtype=bfloat16,float32", "kv_write rope rope_kv_write rope_angles": "rows=3 heads=2 kv_heads=1 dim=8",
		"matmul matmul_add norm_matmul norm_matmul_act": "rows=2 n=6 k=9 bias=0,1", "norm_experts_act fused_moe": "rows=2 top=2 experts=4 width=8 k=8",
		"norm_qkv_rope": "rows=2 heads=2 dim=8 k=9 angles=1", "own_experts": "rows=2 top=2 count=3", "route": "rows=2 experts=8 top=2",
		"penalize sample score": "rows=2 vocab=50 entries=8",
		"attn_verify":           "rows=6 seqs=2 heads=4 kv_heads=2 dim=16 ctx=40", "causal_conv": "rows=5 seqs=2 n=8 width=4 ctx=0,2", "compress": "rows=9 dim=8 width=8,16 every=4 ctx=3",
		"delta_rule": "rows=5 seqs=1,5 heads=2 k_dim=16 ctx=0,3", "gated_norm head_matmul": "rows=2 heads=2 n=16 k=8", "clamped_swiglu sigmoid_mul": "rows=2 n=8",
		"attn_latent attn_sparse latent_write": "rows=3 heads=2 dim=48 v_dim=32 top=8 ctx=20", "hyper_pre hyper_post": "rows=2 streams=4 n=8",
		"index_scores select_keys": "rows=3 heads=2 dim=16 top=4 every=1,4 ctx=50 scores=1", "route_grouped": "rows=2 experts=8 top=2 groups=1,4 top_groups=1",
	}
	var all []string
	for ops, shape := range sizes {
		all = append(all, strings.Fields(ops)...)
		u.run(0, "op check "+ops+" --shape "+shape).ends("PASS")
	}
	if slices.Sort(all); !slices.Equal(all, kindsOfOp()) {
		t.Errorf("the ops are %v, but these were tried: %v", kindsOfOp(), all)
	}
	u.run(0, "op bench matmul --shape rows=1,2 n=16 k=32 dtype=bfloat16,float16 --repeat 1 --format go").
		prints("/dtype=bfloat16/rows=2/n=16/k=32/", "/dtype=float16/rows=1/n=16/k=32/")
	for shape, want := range map[string]string{
		"rows=1 n=4": "must also give k", "rows=1 n=4 k=4 dim=3": "dim in --shape means nothing for matmul", "rows=1.5 n=4 k=4": "rows must be a whole number",
		"rows=1 rows=2": "each name once", "rows=2000000000 n=2000000000 k=1": "the limit is", "dtype=fp8_e4m3": "is none of", "rows=1 --model m": "in place of --model-path",
	} {
		u.refuses(2, "op check matmul --shape "+shape, want)
	}
}
