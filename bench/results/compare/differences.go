package compare

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"tacho/bench/results"
)

const maxOneSided = 20

// A difference is a setting's two values, and the cases that have them.
type difference struct {
	key, before, after string
	shapes             []results.Shape
}

func differences(pairs []pair) (all []difference) {
	var cases []*results.Case
	for _, p := range pairs {
		cases = append(cases, p.before, p.after)
	}
	for _, key := range results.SettingKeys(cases...) {
		index := map[[2]string]int{}
		for _, p := range pairs {
			before, after := p.before.Setting(key), p.after.Setting(key)
			if before == after {
				continue
			}
			i, ok := index[[2]string{before, after}]
			if !ok {
				i, all = len(all), append(all, difference{key: key, before: before, after: after})
				index[[2]string{before, after}] = i
			}
			all[i].shapes = append(all[i].shapes, p.before.Shape)
		}
	}
	return all
}

func printSettings(w io.Writer, before, after side, pairs []pair) {
	if len(results.SettingKeys(before.Cases...)) == 0 || len(results.SettingKeys(after.Cases...)) == 0 {
		fmt.Fprintln(w, "\nThe settings cannot be compared, as a run records none.")
		return
	}
	found := differences(pairs)
	if len(pairs) == 0 {
		found = differences([]pair{{before.Cases[0], after.Cases[0]}})
		found = slices.DeleteFunc(found, func(d difference) bool { return !results.RunWide(d.key) })
	}
	if len(found) == 0 {
		fmt.Fprintln(w, "\nNo recorded setting differs.")
		return
	}
	// Two kinds of server differ in hundreds of flags that one does not have, which would bury the rest.
	oneSided := func(d difference) bool { return results.OfServer(d.key) && (d.before == "" || d.after == "") }
	if rest := slices.DeleteFunc(slices.Clone(found), oneSided); len(found)-len(rest) > maxOneSided {
		fmt.Fprintf(w, "\n%d settings of the server are set in only one run. `tacho report` lists them.\n", len(found)-len(rest))
		if found = rest; len(found) == 0 {
			return
		}
	}
	value := func(text string) string {
		if text == "" {
			return "not set"
		}
		return code(text)
	}
	inBatch := map[int]int{}
	for _, p := range pairs {
		inBatch[p.before.Batch]++
	}
	var rows [][]any
	for _, d := range found {
		where := "all"
		if len(d.shapes) < len(pairs) {
			where = describe(d.shapes, inBatch)
		}
		rows = append(rows, []any{code(d.key), value(d.before), value(d.after), where})
	}
	fmt.Fprintln(w, "\nSettings that differ:")
	printTable(w, []any{"setting", "old", "new", "cases"}, rows)
}

// describe names some shapes, by their batch sizes if they are all the cases in those.
func describe(shapes []results.Shape, inBatch map[int]int) string {
	var batches, names []string
	cases := 0
	for i, s := range shapes {
		if names = append(names, s.String()); i == 0 || s.Batch != shapes[i-1].Batch {
			batches, cases = append(batches, fmt.Sprint(s.Batch)), cases+inBatch[s.Batch]
		}
	}
	if shapes[0].Batch == 0 || cases > len(shapes) {
		return strings.Join(names, "; ")
	}
	return "batch " + strings.Join(batches, ", ")
}

// printUnmatched lists the cases and the times that only s has, and returns how many there are.
func printUnmatched(w io.Writer, s, other side) int {
	var items []string
	for _, c := range s.Cases {
		twin := other.Case(c.Shape)
		if twin == nil {
			items = append(items, c.String())
			continue
		}
		var stages []string
		for stage := range results.Stages {
			// A run that does not pipeline has still timed its decode.
			if stage != results.Pipelined && c.Timings[stage].Latency > 0 && twin.Timings[stage].Latency == 0 {
				stages = append(stages, stage.String())
			}
		}
		if len(stages) > 0 {
			items = append(items, strings.Join(stages, " and ")+" of "+c.String())
		}
	}
	if len(items) > 0 {
		fmt.Fprintf(w, "\nOnly in %s, and so not compared:\n\n- %s\n", s.name, strings.Join(items, "\n- "))
	}
	return len(items)
}
