package results

import (
	"bytes"
	"encoding/json"
	"slices"
)

// lineEnds finds the lines of a stream, which end in LF, CRLF or CR.
type lineEnds struct {
	searched int // bytes of the next line that hold no end, so that a long one is searched once
}

func (l *lineEnds) split(data []byte, atEOF bool) (advance int, line []byte, _ error) {
	end := len(data)
	if i := bytes.IndexAny(data[l.searched:], "\r\n"); i >= 0 {
		end = l.searched + i
	}
	rest := data[end:]
	if len(data) == 0 || !atEOF && (len(rest) == 0 || string(rest) == "\r") {
		l.searched = end
		return 0, nil, nil
	}
	if l.searched = 0; bytes.HasPrefix(rest, []byte("\r\n")) {
		return end + 2, data[:end], nil
	}
	return min(end+1, len(data)), data[:end], nil
}

// An object is a line of JSON whose values are yet to be read.
type object map[string]json.RawMessage

var nonFinite = [][]byte{[]byte("Infinity"), []byte("-Infinity"), []byte("NaN")}

// parse reads the bare Infinity and NaN of Python's JSON as null.
func parse(line []byte) (o object, err error) {
	var strict []byte // line[:done]
	done, inString := 0, false
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case inString && c == '\\':
			i++
		case c == '"':
			inString = !inString
		case !inString && (c == 'I' || c == '-' || c == 'N'):
			if at := slices.IndexFunc(nonFinite, func(word []byte) bool { return bytes.HasPrefix(line[i:], word) }); at >= 0 {
				strict, done = append(append(strict, line[done:i]...), "null"...), i+len(nonFinite[at])
				i = done - 1
			}
		}
	}
	if strict != nil {
		line = append(strict, line[done:]...)
	}
	err = json.Unmarshal(line, &o)
	return o, err
}
