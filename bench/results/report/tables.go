package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tacho/bench/results"
)

// A table with a Summary folds away beneath it.
type table struct {
	Summary     string
	Open        bool
	Header      []string
	Rows        [][]string
	TextColumns int      // the rest are figures
	Notes       []string // under it
	Plots       []plot   // above it, if it has a Summary
}

func (t *table) note(text string) {
	if !slices.Contains(t.Notes, text) {
		t.Notes = append(t.Notes, text)
	}
}

// ofRoof returns the cell for a share of a ceiling, and explains one that is above 100%.
func (t *table) ofRoof(share float64) string {
	if share == 0 {
		return ""
	}
	if share > 1 {
		t.note(results.AboveRoofNote)
	}
	return results.Share(share, 1)
}

func (t table) withoutEmptyColumns() table {
	for i := len(t.Header) - 1; i >= t.TextColumns; i-- {
		if slices.ContainsFunc(t.Rows, func(row []string) bool { return row[i] != "" }) {
			continue
		}
		t.Header = slices.Delete(t.Header, i, i+1)
		for j, row := range t.Rows {
			t.Rows[j] = slices.Delete(row, i, i+1)
		}
	}
	return t
}

func casesTable(r run) table {
	t := table{Header: []string{
		"batch", "input", "output", "samples", "prefill ms", "token/s", "GFLOP/s", "of roof", "decode ms", "slowest", "token/s", "GB/s", "of roof",
		"pipelined ms", "total ms",
	}}
	for _, c := range r.Cases {
		prefill, decode := c.Timings[results.Prefill], c.Timings[results.Decode]
		slowest := slices.Max(append(slices.Concat(c.Steps...), 0))
		t.Rows = append(t.Rows, []string{
			fmt.Sprint(c.Batch), fmt.Sprint(c.Input), fmt.Sprint(c.Output), fmt.Sprint(max(len(prefill.Samples), len(decode.Samples))),
			ms(prefill.Latency), figure(ratio(prefill.Tokens, prefill.Latency)), figure(prefill.Rates.FLOPPerS / 1e9), t.ofRoof(ratio(prefill.Floor, prefill.Latency)),
			ms(decode.Latency), ms(slowest), figure(ratio(decode.Tokens, decode.Latency)), figure(decode.Rates.GBPerS), t.ofRoof(ratio(decode.Floor, decode.Latency)),
			ms(c.Timings[results.Pipelined].Latency), ms(c.Timings[results.Total].Latency),
		})
	}
	return t.withoutEmptyColumns()
}

// settingsTables has the settings in which runs differ, and then those that they share.
func settingsTables(runs []run) (tables []table) {
	differ := table{Summary: "Settings that differ", Header: []string{"setting"}, TextColumns: 1 + len(runs)}
	shared := table{Summary: "Settings in common", Header: []string{"setting", "value"}, TextColumns: 2}
	var all []*results.Case
	runs = slices.DeleteFunc(slices.Clone(runs), func(r run) bool { return len(results.SettingKeys(r.Cases...)) == 0 })
	for _, r := range runs {
		all, differ.Header = append(all, r.Cases...), append(differ.Header, r.title)
	}
	if len(runs) == 1 {
		shared.Summary = "Settings of " + runs[0].title
	}
	for _, key := range results.SettingKeys(all...) {
		if slices.Contains(followShape, key) {
			continue
		}
		row := []string{key}
		for _, r := range runs {
			row = append(row, settingOf(r, key))
		}
		if slices.Min(row[1:]) == slices.Max(row[1:]) {
			shared.Rows = append(shared.Rows, row[:2])
		} else {
			differ.Rows = append(differ.Rows, row)
		}
	}
	differ.Open = len(differ.Rows) <= 40 // two kinds of server differ in hundreds
	return slices.DeleteFunc([]table{differ, shared}, func(t table) bool { return t.Rows == nil })
}

// followShape are settings that say little apart from their case.
var followShape = []string{"input_tokens", "padded_batch_size", "prefill_steps", "requests", "total_input_tokens", "total_output_tokens"}

// settingOf lists the values that a setting has in the cases of r.
func settingOf(r run, key string) string {
	var values []string
	seen := map[string]bool{}
	for _, c := range r.Cases {
		if value := cmp.Or(c.Setting(key), "not set"); !seen[value] {
			values, seen[value] = append(values, value), true
		}
	}
	if len(values) > 1 {
		return "by case: " + strings.Join(values, " / ")
	}
	return values[0]
}

// Zero stands for a figure that is not known, and is written as nothing.

func ratio(a, b float64) float64 {
	if b <= 0 {
		return 0
	}
	return a / b
}

func figure(v float64) string {
	if v == 0 {
		return ""
	}
	return results.Figure(v)
}

func ms(seconds float64) string { return figure(1e3 * seconds) }

func percent(share float64) string {
	if share == 0 {
		return ""
	}
	return fmt.Sprintf("%.1f%%", 100*share)
}

func capital(s results.Stage) string { return strings.ToUpper(s.String()[:1]) + s.String()[1:] }
