package results

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Run is the rows of a file that share a tool, a name and their settings.
type Run struct {
	Tool Tool
	Path string
	// Label is the run's name, with #1, #2 and so on if the file has several of that tool and name.
	Label string
	// Cases are sorted by shape. Rows that repeat a shape are pooled in one.
	Cases   []*Case
	name    string
	rows    []*row
	byShape map[Shape][]*row
	fixed   map[Shape]digest // of the settings that all rows of a shape share
}

// Case returns the case of a shape, or nil.
func (r *Run) Case(s Shape) *Case {
	if i, ok := slices.BinarySearchFunc(r.Cases, s, (*Case).compare); ok {
		return r.Cases[i]
	}
	return nil
}

func (r *Run) lastLine() int { return r.rows[len(r.rows)-1].line }

// Lines says where in its file the run lies.
func (r *Run) Lines() string {
	if len(r.rows) == 1 {
		return fmt.Sprint("line ", r.lastLine())
	}
	return fmt.Sprintf("lines %d to %d", r.rows[0].line, r.lastLine())
}

// Simulated reports whether the times are the simulator's.
func (r *Run) Simulated() bool {
	return cmp.Or(r.Cases[0].Setting("simulated"), r.Cases[0].Setting("server.simulated")) != ""
}

// Flawed returns the cases that have a [Case.Flaw].
func (r *Run) Flawed() []*Case {
	return slices.DeleteFunc(slices.Clone(r.Cases), func(c *Case) bool { return c.Flaw() == "" })
}

// Summary says what ran on what, or is "" for rows that do not record it.
func (r *Run) Summary() string {
	var parts []string
	c := r.Cases[0]
	for _, key := range []string{"backend", "model", "model_path", "dtype", "quantization", "device", "device_name", "hardware"} {
		if value := cmp.Or(c.Setting(key), c.Setting("server."+key)); value != "" && !slices.Contains(parts, value) {
			parts = append(parts, value)
		}
	}
	if c.Setting("kept_layers")+c.Setting("one_rank") != "" {
		parts = append(parts, "a part of the model")
	}
	return strings.Join(parts, ", ")
}

// Caveats are what a reader of the run's figures must know. Text from the file goes through quote.
func (r *Run) Caveats(quote func(string) string) (caveats []string) {
	add := func(holds bool, caveat string) {
		if holds {
			caveats = append(caveats, caveat)
		}
	}
	var throttled, clientBound []string
	for _, c := range r.Cases {
		throttled = append(throttled, c.throttled...)
		if slices.ContainsFunc(r.byShape[c.Shape], func(r *row) bool { return r.clientBound }) {
			clientBound = append(clientBound, c.String())
		}
	}
	slices.Sort(throttled)
	first := r.Cases[0]
	add(r.Simulated(), "Simulated: the times are the simulator's, and no GPU figure.")
	for _, c := range r.Flawed() {
		add(true, fmt.Sprintf("Incomplete at %v: %s.", c.Shape, c.Flaw()))
	}
	add(first.Setting("profiler_attached") != "", "Timed with a profiler attached, which slows what it watches.")
	add(first.Setting("kept_layers") != "", "Not the whole model: only the layers "+quote(first.Setting("kept_layers"))+" ran.")
	add(first.Setting("one_rank") != "", "Not the whole model: only the first of "+quote(first.Setting("tp_size"))+" ranks ran, with no collectives.")
	drafts := first.Setting("speculative_num_draft_tokens")
	add(drafts != "", "A decode step verified "+quote(drafts)+" tokens of each sequence, which all count as accepted.")
	add(first.Setting("synthetic_kv") != "", "Decode was timed over a made-up KV cache, with no prefill.")
	said := map[string]bool{}
	for _, row := range r.rows {
		for _, file := range row.idle {
			caveat := fmt.Sprintf("The kernel file %s ran in none of the timed steps of %v.", quote(file), row.Shape)
			add(!said[caveat], caveat)
			said[caveat] = true
		}
	}
	add(len(clientBound) > 0, "The client was a bottleneck, so the server may be faster than it seems, at "+strings.Join(clientBound, "; ")+".")
	add(len(throttled) > 0, "The GPU was throttled: "+quote(strings.Join(slices.Compact(throttled), ", "))+".")
	add(len(SettingKeys(r.Cases...)) == 0, "The rows record no settings, so the model and the device are unknown.")
	add(len(r.rows) > len(r.Cases), fmt.Sprintf("Rows that repeat a shape with the same name and recorded settings are pooled: %d rows make %s.",
		len(r.rows), Count(len(r.Cases), "case")))
	return caveats
}
