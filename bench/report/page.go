package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"

	"tacho/bench/internal/results"
)

//go:embed page.html
var pageTemplate string

type page struct {
	Files    []string
	Notes    []string
	Sections []section
}

// A section is about one run, or about all.
type section struct {
	ID, Title string // the ID starts the names of its plots' files
	Colour    string
	About     []string
	Caveats   []string
	Parts     []part
}

// A part's Text is tacho's own, and may have code between backquotes.
type part struct {
	Title, Text string
	Plots       []plot
	Tables      []table
}

type plot struct {
	Name string
	SVG  template.HTML
}

func appendPlot(plots []plot, name, svg string) []plot {
	if svg == "" {
		return plots
	}
	return append(plots, plot{name, template.HTML(svg)})
}

// A run has a title that no other in the report has.
type run struct {
	*results.Run
	title string
}

func (r run) caption(title string) caption { return caption{title, r.title, r.Simulated()} }

func titled(all []*results.Run) (runs []run) {
	for _, r := range all {
		title := r.Label
		if slices.ContainsFunc(all, func(o *results.Run) bool { return o != r && o.Label == r.Label }) {
			title += " in " + r.Path
		}
		if r.Simulated() {
			title += " (simulated)"
		}
		runs = append(runs, run{r, title})
	}
	return runs
}

func sections(runs []run) (all []section) {
	if len(runs) > 1 {
		parts := []part{{Text: "`tacho compare` tells a difference between two runs from noise.", Tables: settingsTables(runs)}}
		together := togetherParts(runs)
		if together == nil {
			parts[0].Text = "The runs share too few sizes to be drawn together."
		}
		all = append(all, section{ID: "runs", Title: "All runs", Parts: append(parts, together...)})
	}
	for i, r := range runs {
		s := section{
			ID: fmt.Sprint("run", i+1), Title: r.title, Colour: nthStyle(i).colour,
			About: []string{r.Summary(), r.Path + ", " + r.Lines()}, Caveats: r.Caveats(func(text string) string { return text }),
		}
		cases := part{Tables: []table{casesTable(r)}}
		if len(runs) == 1 {
			cases.Tables = append(cases.Tables, settingsTables(runs)...)
		}
		s.Parts = slices.Concat([]part{cases}, sweepParts(r), []part{stepsPart(r), opsPart(r), rooflinePart(r)})
		all = append(all, s)
	}
	return all
}

func (p page) write(w io.Writer) error {
	funcs := template.FuncMap{"split": strings.Split, "odd": func(i int) bool { return i%2 == 1 }}
	return template.Must(template.New("").Funcs(funcs).Parse(pageTemplate)).Execute(w, p)
}
