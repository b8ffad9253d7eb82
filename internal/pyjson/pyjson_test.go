package pyjson

import (
	"fmt"
	"strings"
	"testing"
)

func TestUnmarshal(t *testing.T) {
	for text, want := range map[string]string{
		`[NaN, -Infinity,Infinity, -1]`:                     "[NaN -Infinity Infinity -1] <nil>",
		`["\\", "\"NaN [", NaN]`:                            `[\ "NaN [ NaN] <nil>`,
		`["` + strings.Repeat("[", 200) + `"]`:              "[] <nil>",
		strings.Repeat("[", 100) + strings.Repeat("]", 100): "]] <nil>",
		strings.Repeat("[", 101):                            "nests deeper than the limit of 100 at line 1, column 101",
		"[" + strings.Repeat(",", maxValues):                "more values than the limit",
		"[NaN,\r\n\"é\" 2]":                                 "not valid JSON at line 2, column 5",
		`[NaNa]`:                                            "not valid JSON",
		`["\`:                                               "not valid JSON",
		`{}`:                                                "unexpected object at line 1, column 1",
	} {
		var list []any
		err := Unmarshal([]byte(text), &list)
		if got := fmt.Sprint(list, err); !strings.Contains(got, want) {
			t.Errorf("%.40s: got %s, want %s", text, got, want)
		}
	}
}
