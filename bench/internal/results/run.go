package results

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tacho/bench/internal/stats"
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
}

func (r *Run) add(rows ...*row) {
	for _, row := range rows {
		r.rows, r.byShape[row.Shape] = append(r.rows, row), append(r.byShape[row.Shape], row)
	}
}

// gather cuts rows into sweeps, as single commands wrote them, and joins the
// sweeps that agree. So a row that no changed setting touches stays with its own sweep.
func gather(path string, rows []*row) (runs []*Run) {
	var sweeps []*Run
	for _, r := range rows {
		s := last(sweeps, func(s *Run) bool { return s.rows[0].sameRun(r) })
		if s == nil || s.byShape[r.Shape] != nil {
			s = &Run{Tool: r.tool, Path: path, Label: r.name, name: r.name, byShape: map[Shape][]*row{}}
			sweeps = append(sweeps, s)
		}
		s.add(r)
	}
	type family struct {
		Tool
		name string
	}
	named := map[family][]*Run{}
	for _, s := range sweeps {
		f := family{s.Tool, s.name}
		if r := last(named[f], s.agrees); r != nil {
			r.add(s.rows...)
		} else {
			runs, named[f] = append(runs, s), append(named[f], s)
		}
	}
	for _, r := range runs {
		if rivals := named[family{r.Tool, r.name}]; len(rivals) > 1 {
			r.Label = fmt.Sprintf("%s#%d", r.name, slices.Index(rivals, r)+1)
		}
		r.pool()
	}
	slices.SortFunc(runs, func(a, b *Run) int { return a.lastLine() - b.lastLine() })
	return runs
}

func last(runs []*Run, fits func(*Run) bool) *Run {
	for _, r := range slices.Backward(runs) {
		if fits(r) {
			return r
		}
	}
	return nil
}

func (r *row) sameRun(o *row) bool {
	return r.tool == o.tool && r.name == o.name && r.settings.agree(o.settings, RunWide)
}

func (r *Run) agrees(o *Run) bool {
	return r.rows[0].sameRun(o.rows[0]) && !slices.ContainsFunc(r.rows, func(a *row) bool {
		twins := o.byShape[a.Shape]
		return twins != nil && !a.settings.agree(twins[0].settings, isFixed)
	})
}

func (r *Run) pool() {
	for _, rows := range r.byShape {
		r.Cases = append(r.Cases, pooled(rows))
	}
	slices.SortFunc(r.Cases, func(a, b *Case) int { return a.compare(b.Shape) })
}

// medianOf leaves out the rows whose figure is not known.
func medianOf(rows []*row, of func(*row) float64) float64 {
	var known []float64
	for _, r := range rows {
		if v := of(r); v > 0 {
			known = append(known, v)
		}
	}
	if len(known) == 0 {
		return 0
	}
	return stats.Median(known)
}

// pooled joins the samples of rows, and takes the median of their figures and the last breakdown.
func pooled(rows []*row) *Case {
	median := func(of func(*row) float64) float64 { return medianOf(rows, of) }
	rates := func(of func(*row) Rates) Rates {
		return Rates{median(func(r *row) float64 { return of(r).GBPerS }), median(func(r *row) float64 { return of(r).FLOPPerS })}
	}
	c := &Case{Shape: rows[0].Shape, settings: rows[len(rows)-1].settings, Ceilings: rates(func(r *row) Rates { return r.Ceilings })}
	c.Requests = pooledRequests(rows)
	for _, r := range rows {
		c.Steps, c.throttled, c.Failed = append(c.Steps, r.Steps...), append(c.throttled, r.throttled...), c.Failed+r.Failed
	}
	for s := range c.Timings {
		t := Timing{
			Latency: median(func(r *row) float64 { return r.Timings[s].Latency }),
			Tokens:  median(func(r *row) float64 { return r.Timings[s].Tokens }),
			Floor:   median(func(r *row) float64 { return r.Timings[s].Floor }),
			Rates:   rates(func(r *row) Rates { return r.Timings[s].Rates }),
		}
		for _, r := range rows {
			t.Samples, t.Breakdown = append(t.Samples, r.Timings[s].Samples...), cmp.Or(r.Timings[s].Breakdown, t.Breakdown)
		}
		// The rows may hold unequal numbers of samples.
		if len(rows) > 1 && len(t.Samples) > 0 {
			t.Latency = stats.Median(t.Samples)
		}
		c.Timings[s] = t
	}
	return c
}

// Case returns the case of a shape, or nil.
func (r *Run) Case(s Shape) *Case {
	if i := slices.IndexFunc(r.Cases, func(c *Case) bool { return c.Shape == s }); i >= 0 {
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
	add(first.Setting("synthetic_kv") != "", "Decode was timed over a made-up KV cache, with no prefill.")
	for _, row := range r.rows {
		for _, file := range row.idle {
			caveat := fmt.Sprintf("The kernel file %s ran in none of the timed steps of %v.", quote(file), row.Shape)
			add(!slices.Contains(caveats, caveat), caveat)
		}
	}
	add(len(clientBound) > 0, "The client was a bottleneck, so the server may be faster than it seems, at "+strings.Join(clientBound, "; ")+".")
	add(len(throttled) > 0, "The GPU was throttled: "+quote(strings.Join(slices.Compact(throttled), ", "))+".")
	add(len(SettingKeys(r.Cases...)) == 0, "The rows record no settings, so the model and the device are unknown.")
	add(len(r.rows) > len(r.Cases), fmt.Sprintf("Rows that repeat a shape with the same name and recorded settings are pooled: %d rows make %s.",
		len(r.rows), Count(len(r.Cases), "case")))
	return caveats
}
