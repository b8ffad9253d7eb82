package results

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"tacho/kernels"
)

// profiled is a row whose decode step has gaps of a second and these ops, each written "name variant shape calls seconds".
func profiled(ops ...string) string {
	var objects []string
	traced := 1.0
	for _, text := range ops {
		var op Op
		_, _ = fmt.Sscan(text, &op.Name, &op.Variant, &op.Shape, &op.Calls, &op.Time)
		objects = append(objects, fmt.Sprintf(`{"op": %q, "variant": %q, "shape": %q, "calls": %d, "time": %g}`, op.Name, op.Variant, op.Shape, op.Calls, op.Time))
		traced += op.Time
	}
	return line(1, fmt.Sprintf(`"decode_roofline": {"traced_latency": %g, "gaps": 1, "ops": [%s]}`, traced, strings.Join(objects, ", ")))
}

func breakdownOf(t *testing.T, rows ...string) *Breakdown {
	return read(t, rows...).Runs[0].Cases[0].Timings[Decode].Breakdown
}

func TestLikeMeetsLike(t *testing.T) {
	for name, c := range map[string]struct{ before, after, want []string }{
		"another variant, the largest change first": {
			[]string{"matmul a n=1 2 4", "matmul a n=2 2 8"},
			[]string{"matmul mine n=1 2 5", "matmul mine n=2 2 2"},
			[]string{"matmul n=2: a 8, mine 2, -75.0%", "matmul n=1: a 4, mine 5, +25.0%"},
		},
		"parts, beside a matmul that was never fused": {
			[]string{"matmul_add a n=1 2 8", "matmul a n=9 1 3"},
			[]string{"matmul a n=1 2 7", "add mine n=1 2 3", "matmul a n=9 1 3"},
			[]string{"ops fused differently : a 8, a, mine 10, +25.0% of matmul_add matmul add", "matmul n=9: a 3, a 3, +0.0%"},
		},
		"a part at the shape of another op": {
			[]string{"matmul_add a n=1 2 8", "matmul a n=1 1 2"},
			[]string{"matmul a n=1 3 6", "add a n=1 2 3"},
			[]string{"ops fused differently : a 10, a 9, -10.0% of matmul_add matmul add"},
		},
		"a kernel file's fusion takes from both neighbours": {
			[]string{"matmul_add a n=1 4 8", "norm_matmul_act a n=2 2 12", "attn_decode a n=1 2 5"},
			[]string{"matmul_add a n=1 2 4", "matmul a n=1 2 3", "add+norm mine n=1 2 1", "matmul a n=2 2 6", "activate a n=2 2 1", "attn_decode a n=1 2 5"},
			[]string{
				"ops fused differently : a 20, a, mine 15, -25.0% of matmul_add norm_matmul_act matmul matmul add+norm activate",
				"attn_decode n=1: a 5, a 5, +0.0%",
			},
		},
		"fusions with no part in common": {
			[]string{"matmul_add a n=1 1 4", "norm a n=1 1 1", "rope a n=1 1 1"},
			[]string{"matmul a n=1 1 4", "add a n=1 1 4", "norm+rope mine n=1 1 1"},
			[]string{"ops fused differently : a 4, a 8, +100.0% of matmul_add matmul add", "ops fused differently : a 2, mine 1, -50.0% of norm rope norm+rope"},
		},
		"more chunks": {
			[]string{"matmul_add a rows=8 1 4", "norm_matmul a rows=8 1 4"},
			[]string{"matmul_add a rows=4 2 6", "norm_matmul a rows=4 2 5"},
			[]string{"matmul_add : a 4, a 6, +50.0% of matmul_add matmul_add", "norm_matmul : a 4, a 5, +25.0% of norm_matmul norm_matmul"},
		},
		"one side only": {
			[]string{"gather a n=1 1 2"},
			[]string{"all_reduce a n=1 1 3"},
			[]string{"all_reduce n=1:  0, a 3, only in new", "gather n=1: a 2,  0, only in old"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			pairing := PairOps(breakdownOf(t, profiled(c.before...)), breakdownOf(t, profiled(c.after...)))
			var got []string
			before, after := pairing.Gaps.Old.Time, pairing.Gaps.New.Time
			for _, p := range pairing.Ops {
				text := fmt.Sprintf("%s %s: %s %g, %s %g, %s", p.Name, p.Shape, p.Old.Variant, p.Old.Time, p.New.Variant, p.New.Time, p.Change())
				var names []string
				for _, m := range p.Members {
					names = append(names, m.Name)
				}
				if names != nil {
					text += " of " + strings.Join(names, " ")
				}
				got, before, after = append(got, text), before+p.Old.Time, after+p.New.Time
			}
			same(t, got, c.want)
			same(t, []float64{before, after}, []float64{pairing.Total.Old.Time, pairing.Total.New.Time})
		})
	}
}

func TestEveryFusedOpHasItsParts(t *testing.T) {
	for _, d := range kernels.Defs() {
		if d.Fused() != (len(partsOf(d.Name)) > 1) {
			t.Errorf("simpleOps gives %s the parts %v", d.Name, partsOf(d.Name))
		}
		for _, part := range partsOf(d.Name) {
			if simple := kernels.DefOf(part); simple == nil || simple.Fused() {
				t.Errorf("%s, a part of %s, is no simple op", part, d.Name)
			}
		}
		if d.Has(kernels.RoleQueries) != hasQueries(d.Name) {
			t.Errorf("%s would be set against the wrong ceiling", d.Name)
		}
	}
}

func TestPooledOpsAreMeans(t *testing.T) {
	b := breakdownOf(t, profiled("add a n=1 2 1", "norm a n=1 1 2"), line(1, ""), profiled("norm a n=1 1 6", "add a n=1 2 2"))
	pairing := PairOps(b, b)
	add := pairing.Ops[0].Old
	same(t, []any{b.Rows(), add.Calls, add.Time, add.Samples}, []any{2, 2, 1.5, []float64{1, 2}})
	same(t, []any{pairing.Total.New.Time, pairing.Total.New.Samples}, []any{6.5, []float64{4, 9}})
}

func TestAnOpHasItsOwnCeiling(t *testing.T) {
	b := breakdownOf(t, line(1, `"ceilings": {"gb_per_s": 1, "flop_per_s": 100, "attention_flop_per_s": 10}, "decode_roofline": {"traced_latency": 4, "ops": [`+
		`{"op": "attn_decode", "time": 1, "flops": 5}, {"op": "matmul", "time": 1, "flops": 30, "flops_saved": 10}, `+
		`{"op": "add", "time": 1, "bytes": 3e9}, {"op": "all_reduce", "time": 1, "bytes": 3e9, "collective": true}]}`))
	for i, want := range []float64{0.5, 0.2, 3, 0} {
		if got := b.Ops[i].OfRoof(); math.Abs(got-want) > 1e-12 {
			t.Errorf("%s is at %g of its roof, want %g", b.Ops[i].Name, got, want)
		}
	}
}

func TestAShareAboveTheRoofIsMarked(t *testing.T) {
	same(t, []string{Share(0.996, 0), Share(1, 0), Share(1.004, 0), Share(1.004, 1), Share(12.5, 0)},
		[]string{"100%", "100%", "(!) >100%", "(!) 100.4%", "(!) 1250%"})
}
