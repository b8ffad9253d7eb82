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
	"slices"
	"strings"

	"tacho/engine/textfile"
)

const (
	maxFileSize = 1 << 30
	maxFaults   = 10 // that are named in one file
)

// Wanted says in an error what can be read.
const Wanted = "a result file of `tacho bench`, `bench-server` or `bench-serving`, or of SGLang's tools that they replace"

// ErrNoRows is the error of a file that could be read, but holds nothing to use.
var ErrNoRows = errors.New("no usable row")

// A File is what a result file holds.
type File struct {
	Path string
	// Runs are in the order of their last lines.
	Runs []*Run
	// Notes name what was not used, and why.
	Notes []string
}

// An object is a line of JSON whose values are yet to be read.
type object map[string]json.RawMessage

// A reader gathers the lines of one file.
type reader struct {
	rows   []*row
	others int // rows of unknown tools
	faults []string
}

// Read reads the file at path.
func Read(path string) (*File, error) {
	f := &File{Path: Printable(path)}
	text, err := textfile.Read(path, maxFileSize)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("%s cannot be read: %w; name %s", f.Path, cause.Err, Wanted)
	} else if err != nil {
		return nil, err
	}
	var r reader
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
		return nil, fmt.Errorf("%s has %w (%s); name %s", f.Path, ErrNoRows, why, Wanted)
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
	if err := checkFormat(scalar(o["format"])); err != nil {
		fault("is left out: %v", err)
		return
	}
	tool, known := toolOf(o)
	if !known {
		r.others++
		return
	}
	row, err := newRow(tool, o, line)
	if err != nil {
		fault("is left out: %v", err)
		return
	}
	if len(row.unused) > 0 {
		fault("is used in part: %s", strings.Join(row.unused, "; "))
	}
	r.rows = append(r.rows, row)
}

// parse reads the bare Infinity and NaN of Python's JSON as null.
func parse(line string) (o object, err error) {
	strict, inString := make([]byte, 0, len(line)), false
	for line != "" {
		n := 1
		switch {
		case inString && line[0] == '\\':
			n = min(2, len(line))
		case line[0] == '"':
			inString = !inString
		case !inString:
			if i := slices.IndexFunc(nonFinite, func(word string) bool { return strings.HasPrefix(line, word) }); i >= 0 {
				strict, line = append(strict, "null"...), line[len(nonFinite[i]):]
				continue
			}
		}
		strict, line = append(strict, line[:n]...), line[n:]
	}
	err = json.Unmarshal(strict, &o)
	return o, err
}

var nonFinite = []string{"Infinity", "-Infinity", "NaN"}

func (r *reader) notes() []string {
	notes := slices.Clone(r.faults[:min(len(r.faults), maxFaults)])
	if more := len(r.faults) - maxFaults; more > 0 {
		notes = append(notes, "not all could be used of "+Count(more, "more line"))
	}
	if r.others > 0 {
		notes = append(notes, "left out "+Count(r.others, "row")+" of an unknown tool")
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

// Mixed reports whether runs are of more than one tool.
func Mixed(runs []*Run) bool {
	return slices.ContainsFunc(runs, func(r *Run) bool { return r.Tool != runs[0].Tool })
}

// Labels lists runs for a message.
func Labels(runs []*Run) string {
	var labels []string
	for _, r := range runs {
		where := r.Lines()
		if Mixed(runs) {
			where = fmt.Sprint(r.Tool, ", ", where)
		}
		labels = append(labels, fmt.Sprintf(`"%s" (%s)`, r.Label, where))
	}
	return strings.Join(labels, ", ")
}
