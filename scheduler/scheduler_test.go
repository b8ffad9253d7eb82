package scheduler_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"tacho/kvcache"
	"tacho/scheduler"
)

func init() { _, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "1000") }

func TestStaticBatch(t *testing.T) {
	s := scheduler.New(kvcache.NewPool(100, 4), scheduler.Limits{Seqs: 2, Tokens: 100, PrefillRows: 5})
	seqs := []*scheduler.Seq{
		{Tag: "a", Tokens: make([]int32, 6), MaxLen: 9, Cut: 2, Forced: []int32{5}},
		{Tag: "b", Tokens: make([]int32, 4), MaxLen: 9, Cut: 2, Stop: []int32{4}},
		{Tag: "c", Tokens: make([]int32, 1), MaxLen: 2},
	}
	for _, seq := range seqs {
		if err := s.Add(seq); err != nil {
			t.Fatal(err)
		}
	}
	var steps []string
	for !s.Idle() {
		var step []byte
		for _, w := range s.Next() {
			step = fmt.Appendf(step, "%s[%d:%d]", w.Seq.Tag, w.Start, w.Start+w.N)
		}
		steps = append(steps, string(step))
		s.Commit(slices.Repeat([]int32{int32(len(steps))}, 2)) // the number of the step
	}
	want := []string{"a[0:2]b[0:2]", "a[2:6]b[2:3]", "b[3:4]", "a[6:7]b[4:5]", "a[7:8]", "c[0:1]"}
	if !slices.Equal(steps, want) {
		t.Errorf("steps are %v, want %v", steps, want)
	}
	if got := fmt.Sprint(seqs[0].Tokens[6:], seqs[1].Tokens[4:], seqs[2].Tokens[1:]); got != "[5 4 5] [3 4] [6]" {
		t.Errorf("new tokens are %s", got)
	}
}

func TestEverySequenceEndsAndNoSlotIsShared(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		between := func(name string, lo, hi int) int { return rapid.IntRange(lo, hi).Draw(t, name) }
		pool := kvcache.NewPool(between("pages", 1, 30), between("page size", 1, 9))
		limits := scheduler.Limits{Seqs: between("seqs", 1, 5), Tokens: between("tokens", 2, 90), PrefillRows: between("rows", 1, 20)}
		s := scheduler.New(pool, limits)
		var seqs []*scheduler.Seq
		for range between("count", 1, 8) {
			n := between("prompt", 1, 20)
			seq := &scheduler.Seq{Tokens: make([]int32, n), MaxLen: n + between("new", 1, 6), Cut: between("cut", 0, 8)}
			if err := s.Add(seq); (err == nil) != (seq.MaxLen <= limits.Tokens && pool.PagesFor(seq.MaxLen-1) <= pool.Pages()) {
				t.Fatalf("adding %d tokens gave %v", seq.MaxLen, err)
			} else if err == nil {
				seqs = append(seqs, seq)
			}
		}
		owner := map[int]*scheduler.Seq{}
		for !s.Idle() {
			work, rows := s.Next(), 0
			for _, w := range work {
				rows += w.N
				for p := w.Start; p < w.Start+w.N; p++ {
					slot := pool.Slot(w.Seq.Pages, p)
					if other := owner[slot]; other != nil && !other.Done {
						t.Fatalf("slot %d is written twice", slot)
					}
					owner[slot] = w.Seq
				}
			}
			if rows == 0 || len(work) > limits.Seqs || rows > max(limits.PrefillRows, len(work)) {
				t.Fatalf("a step has %d rows in %d sequences", rows, len(work))
			}
			s.Commit(make([]int32, len(work)))
		}
		for _, seq := range seqs {
			if !seq.Done || len(seq.Tokens) != seq.MaxLen || seq.Computed != seq.MaxLen-1 {
				t.Fatalf("a sequence ended as %+v", seq)
			}
		}
		if pool.Used() != 0 {
			t.Fatalf("%d pages leaked", pool.Used())
		}
	})
}
