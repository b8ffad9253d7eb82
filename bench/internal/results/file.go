// Package results reads result files, tacho's and SGLang's, and sorts their
// rows into runs.
//
// It judges nothing and draws nothing. Every string that it returns has been
// through [Printable], and every time and rate is finite and not negative.
package results

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"tacho/engine/textfile"
)

const (
	format      = "tacho-bench/1"
	maxFileSize = 1 << 30
	maxFaults   = 10 // that are named in one file
)

// ErrNoRows is the error of a file that could be read, but holds nothing to use.
var ErrNoRows = errors.New("no usable row")

// A File is what a result file holds.
type File struct {
	Path string
	// Runs are those of bench, in the order of their last lines.
	Runs []*Run
	// Notes name what was not used, and why.
	Notes []string
}

// A kind is the tool that wrote a row.
type kind string

const (
	oneBatch    kind = "bench_one_batch"
	serverBatch kind = "bench_one_batch_server"
	serving     kind = "bench_serving"
	unknown     kind = "an unknown tool"
)

// An object is a line of JSON whose values are yet to be read.
type object map[string]json.RawMessage

func (o object) kind() kind {
	switch {
	case o["prefill_latency"] != nil || o["median_decode_latency"] != nil:
		return oneBatch
	case o["last_ttft"] != nil || o["latency"] != nil && o["batch_size"] != nil:
		return serverBatch
	case o["request_rate"] != nil || o["request_throughput"] != nil:
		return serving
	}
	return unknown
}

// A reader gathers the lines of one file.
type reader struct {
	rows   []*row
	others map[kind]int
	faults []string
}

// Read reads the file at path.
func Read(path string) (*File, error) {
	f := &File{Path: Printable(path)}
	text, err := textfile.Read(path, maxFileSize)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("%s cannot be read: %w; name a file that `tacho bench` wrote", f.Path, cause.Err)
	} else if err != nil {
		return nil, err
	}
	r := reader{others: map[kind]int{}}
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
	for i, line := range strings.Split(lines, "\n") {
		// Files that were joined by cat keep their byte-order marks.
		if line = strings.Trim(line, " \t\ufeff"); line != "" {
			r.readLine(line, i+1)
		}
	}
	notes := r.notes()
	if len(r.rows) == 0 {
		why := cmp.Or(append(notes, "it is empty")...)
		return nil, fmt.Errorf("%s has %w (%s); name a file that `tacho bench` or SGLang's bench_one_batch wrote", f.Path, ErrNoRows, why)
	}
	for _, note := range notes {
		f.Notes = append(f.Notes, f.Path+": "+note)
	}
	f.Runs = gather(f.Path, r.rows)
	return f, nil
}

func (r *reader) readLine(text string, line int) {
	fault := func(format string, args ...any) {
		r.faults = append(r.faults, fmt.Sprintf("line %d ", line)+Printable(fmt.Sprintf(format, args...)))
	}
	o, err := parse(text)
	if err != nil || o == nil {
		fault("is left out: it is not one whole JSON object")
		return
	}
	if f := scalar(o["format"]); f != format && strings.HasPrefix(f, "tacho-bench/") {
		fault("is left out: its format %s needs a newer tacho, as this one reads %s", f, format)
		return
	}
	switch k := o.kind(); k {
	case oneBatch:
		row, err := newRow(o, line)
		if err != nil {
			fault("is left out: %v", err)
			return
		}
		if len(row.unused) > 0 {
			fault("is used in part: %s", strings.Join(row.unused, "; "))
		}
		r.rows = append(r.rows, row)
	default:
		r.others[k]++
	}
}

var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)

// parse reads the bare Infinity and NaN of Python's JSON as null.
func parse(line string) (o object, err error) {
	if strings.Contains(line, "Infinity") || strings.Contains(line, "NaN") {
		line = stringOrNonFinite.ReplaceAllStringFunc(line, func(word string) string {
			if word[0] == '"' {
				return word
			}
			return "null"
		})
	}
	err = json.Unmarshal([]byte(line), &o)
	return o, err
}

func (r *reader) notes() []string {
	notes := slices.Clone(r.faults[:min(len(r.faults), maxFaults)])
	if more := len(r.faults) - maxFaults; more > 0 {
		notes = append(notes, "not all could be used of "+Count(more, "more line"))
	}
	for _, k := range slices.Sorted(maps.Keys(r.others)) {
		notes = append(notes, fmt.Sprintf("left out %s of %s, as only those of %s are read", Count(r.others[k], "row"), k, oneBatch))
	}
	return notes
}

// Select returns the runs that have a name or a label, or all for "".
func (f *File) Select(name string) (runs []*Run) {
	for _, r := range f.Runs {
		if name == "" || Printable(name) == r.name || Printable(name) == r.Label {
			runs = append(runs, r)
		}
	}
	return runs
}

// Labels lists runs for a message.
func Labels(runs []*Run) string {
	var labels []string
	for _, r := range runs {
		labels = append(labels, fmt.Sprintf(`"%s" (%s)`, r.Label, r.Lines()))
	}
	return strings.Join(labels, ", ")
}
