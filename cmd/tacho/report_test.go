package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReport(t *testing.T) {
	u := userWithResults(t)
	o := u.run(0, "report tacho-bench-1.jsonl mixed.jsonl --output", "~/my report.html").prints("5 runs", "my report-plots")
	o.has(u.read("my report.html"), []string{
		"Prefill latency by batch size", "Decode throughput by input length", "Latency of each decode step at batch 4", "Roofline of whole stages",
		"<code>--profile</code>", "no roof is drawn", "bench-server: sglang", "bench-serving: default", "Settings that differ", "simulator (simulated)",
	})
	plots, _ := filepath.Glob(u.path("my report-plots/*.svg"))
	if inline := strings.Count(u.read("my report.html"), "<svg"); len(plots) != inline {
		t.Errorf("the page has %d plots, and the folder %d", inline, len(plots))
	}
	for _, path := range plots {
		name := filepath.Base(path)
		svg := u.read("my report-plots/" + name)
		if simulated := strings.Contains(svg, "simulator"); simulated != strings.Contains(svg, "no GPU figure") && !strings.HasPrefix(name, "runs") {
			t.Errorf("%s is labelled wrongly", name)
		}
		if strings.Contains(svg, "NaN") || strings.Contains(svg, "Inf") {
			t.Errorf("%s has a number that is not finite", name)
		}
	}
}

func TestReportReplacesOnlyItsOwnPlots(t *testing.T) {
	u := userWithResults(t)
	u.run(0, "report tacho-bench-1.jsonl mixed.jsonl --run cpu --run sglang").prints("report.html with 3 runs")
	u.write("report-plots/run1-mine.svg", "mine")
	u.run(0, "report tacho-bench-1.jsonl --run simulator").prints("1 run,")
	if _, err := os.Stat(u.path("report-plots/run2-prefill-latency-by-batch.svg")); err == nil || u.read("report-plots/run1-mine.svg") != "mine" {
		t.Error("a plot of the earlier report is left")
	}
}

func TestReportRefuses(t *testing.T) {
	u := newUser(t, "llama")
	u.write("a", resultRow(nil, 1))
	u.write("serving", `{"request_rate": Infinity}`)
	u.refuses(2, "report", "needs a result file")
	u.refuses(2, "report a --output=", "--output is empty")
	u.refuses(1, "report a b", "b cannot be read")
	u.refuses(1, "report serving", "line 1 is left out")
	u.refuses(1, "report a --run x", `no file has a run "x"`, `"default"`)
	u.refuses(1, "report a --output ./a", "in place of results")
	u.refuses(1, "report --output old.jsonl a", "in place of results")
	u.refuses(1, "report a --output no/r.html", "no/r.html cannot be written")
	u.run(0, "report a serving").says("serving has no usable row")
}
