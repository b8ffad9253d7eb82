package main

import (
	"strings"
	"sync"
	"testing"

	"tacho/bench/check"
)

// The commands that time the file k.c, which is a variant of activate.
var timingCommands = []string{
	"bench --model m --input-len 20 --output-len 4 --repeat 20 --kernel-file k.c",
	"op bench activate --model m --input-len 20 --stage prefill --repeat 3 --kernel-file k.c",
	shortAB + "--b k.c",
}

const activateArgs = "const ActivateArgs *a = job->args;"

func TestAWrongKernelGetsNoTime(t *testing.T) {
	for name, change := range map[string]string{
		"it skips its work":    "if (a->y.data) return;",
		"it skips one row":     "if (job->index == 19) return;",
		"it changes its input": "if (job->index == 19) put(&a->x, 0, 0);",
		// These two pass any test that comes before the timing.
		"it stops when it is timed": "static int calls; if (a->y.shape[0] == 20 && job->index == 0) calls++; if (calls > 12) return;",
		"it repeats its results when it is timed": `static int calls; static float last[20][4096];
			float *out = (float *)a->y.data + row_at(&a->y, job->index);
			if (a->y.shape[0] == 20) {
				calls += job->index == 0;
				float *kept = last[job->index], *in = (float *)a->x.data + row_at(&a->x, job->index);
				for (int i = 0, n = a->y.shape[1]; i < n; i++) out[i] = kept[i] = calls > 12 ? kept[i] : activation_of(a->activation, in[i]) * in[n + i];
				return;
			}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newKernelWriter(t, "llama")
			u.plant("k.c", "activate plain", activateArgs, activateArgs+change)
			for _, line := range timingCommands {
				o := u.run(1, line+" --threads 1").prints("k.c").ends("FAIL: ")
				if strings.Contains(o.stdout, "latency") || strings.Contains(o.stdout, "µs") || strings.Contains(o.stdout, "VERDICT") {
					t.Errorf("%s prints a time:\n%s", line, o.stdout)
				}
			}
			if exists(u.path("result.jsonl")) && u.read("result.jsonl") != "" {
				t.Errorf("there is a row: %s", u.read("result.jsonl"))
			}
		})
	}
}

func TestARightKernelGetsItsTime(t *testing.T) {
	u := newKernelWriter(t, "llama")
	u.run(0, "op copy activate plain --output k.c")
	for i, time := range []string{"latency", "µs", "VERDICT"} {
		u.run(0, timingCommands[i]).prints(time)
	}
}

// Its results are right, but a sample of one op repeats its inputs.
func TestAKernelThatLooksUpItsResultsGetsNoTime(t *testing.T) {
	u := newKernelWriter(t, "llama")
	u.plant("k.c", "activate plain", activateArgs, activateArgs+`
		static float seen[20][4096];
		float *in = (float *)a->x.data + row_at(&a->x, job->index);
		if (memcmp(seen[job->index], in, 4 * a->x.shape[1])) usleep(1000);
		memcpy(seen[job->index], in, 4 * a->x.shape[1]);`)
	u.write("k.c", "#include <unistd.h>\n"+u.read("k.c"))
	u.run(1, timingCommands[1]).prints("remembers its results").ends("FAIL: ")
}

const endless = "void pause(void); for (;;) pause();"

func TestAKernelThatNeverReturnsIsNamed(t *testing.T) {
	t.Parallel()
	u := newKernelWriter(t, "llama")
	u.plant("k.c", "activate plain", activateArgs, activateArgs+endless)
	var running sync.WaitGroup
	defer running.Wait()
	for _, line := range append([]string{"op check activate --kernel-file k.c"}, timingCommands...) {
		running.Go(func() { u.run(1, line+" --threads 1").prints("activate (variant k.c) has not returned").ends("FAIL: ") })
	}
	u.blames(checkFile+" --threads 1", check.Hang, "activate")
}
