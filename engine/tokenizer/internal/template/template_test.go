package template

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ardanlabs/jinja"
)

func compile(t testing.TB, source string) *Template {
	t.Helper()
	template, err := Compile(source)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return template
}

// sound has templates whose text metering must not change.
var sound = []string{
	`{{ 2 * 3 // 4 * -5 % 7 - 1 * 2 ** 2 * 3 }} {{ -2 ** 2 * 3 }} {{ 7 // 2 * 2 }} {{ 1.5e1 * 2 }} {{ 'ab' * (1 + 1) * 2 ~ 1 }}{{ }}`,
	`{% set ns = namespace(a = [1], range=2) %}{% set ns.b = {'}}': {'c': "%}"} } %}{{ ns.a.append(ns.range) }}{{ ns.a[::-1] }}{{ ns.b }}`,
	`{% for k, v in {'a': 1, 'b': 2}.items() if v is not eq(1) and k not in [] %}{{ k if v is even else v }}{% else %}x{% endfor %}`,
	"a \n  {%- if true -%}\n b\n  {% elif 1 %}{% endif %}\n c {# it's #}\n{#- d -#} e {{- 1 }}\n  {% if 1 %}{{ 2 }}\n{% endif %}",
	`{% macro f(a, b=0, c='x=y') %}{{ a }}{{ b }}{{ c }}{{ caller() }}{% endmacro %}{% call f(1) %}z{% endcall %}`,
	`{% set s %}a b{% endset %}{{ s.replace(' ', '-').split('-')|join('+')|indent(2, true)|list|tojson(indent=1) }}{{ s|replace('a', '')|length }}`,
	"{% raw %}{{ a*b }} {% if %}{% endraw %}\n{% filter upper %}c{% endfilter %}{% for i in range(9, 0, -4) %}{{ i }}{% break %}{% endfor %}",
	"{% for _ in [1, 2] %}{{\u00a0_ +\u00a01 }}{% endfor %}",
	`{% macro down(n) %}{% if n %}{{ down(n - 1) }}{% endif %}.{% endmacro %}{{ down(200) }}`,
}

// Metering changes neither what compiles nor, within the limits, what comes of it.
func FuzzMetering(f *testing.F) {
	for _, source := range sound {
		compile(f, source)
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		template, err := Compile(source)
		if err != nil || strings.Contains(source, "\r") || strings.HasSuffix(source, "\n") || hasDottedIndex(source) {
			return
		}
		got, err := template.render(nil, &meter{maxSteps: 10_000, maxBytes: 100_000})
		if err != nil {
			if slices.Contains(sound, source) {
				t.Fatal(err)
			}
			return
		}
		plain, _ := jinja.Compile(separateTags(source))
		want, err := plain.Render(nil)
		if strings.Contains(source, "namespace") || strings.Contains(source, "dict") { // package jinja keeps their keys in no order
			got, want = string(slices.Sorted(slices.Values([]byte(got)))), string(slices.Sorted(slices.Values([]byte(want))))
		}
		if err == nil && got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func hasDottedIndex(source string) bool {
	_, tags := split(source)
	return slices.ContainsFunc(tags, func(tag string) bool {
		words := wordPattern.FindAllString(tag, -1)
		return !slices.Equal(words, bracketIndices(words))
	})
}

func TestANumberAfterADotIsAnIndex(t *testing.T) {
	for source, want := range map[string]string{ // as Python's Jinja renders them
		`{% set m = [{'r': 3}, [4, 5]] %}{{ m.0.r }}{% if m.1 %}{{ (m.1).1 * 1.5 }}{% endif %}`: "37.5",
		`{% macro f(a=[8].0) %}{{ a }}{% endmacro %}{{ f() }}`:                                  "8",
	} {
		if got, err := compile(t, source).Render(nil); got != want || err != nil {
			t.Errorf("%s gives %q (%v), want %q", source, got, err, want)
		}
	}
	if got, _ := compile(t, `{{ 00 .00 }}`).Render(nil); got != "" {
		t.Errorf("an index of a number is read as the fraction %s", got)
	}
}

func TestRunawaysEnd(t *testing.T) {
	const (
		steps, text, macros = "limit of 50000 steps", "more text than the limit of 1 MiB", "macros nest"
		start               = `{% set ns = namespace(s='ab', l=[]) %}{% set big = 'a\n' * 100000 %}{% set r = range(1000) %}`
	)
	loop := func(body string) string { return `{% for i in r %}` + body + `{% endfor %}` }
	for source, want := range map[string]string{
		loop(loop(loop(""))):                     steps,
		`{% for i in r if 1 in r %}{% endfor %}`: steps,
		`{% macro f(n) %}{% if n %}{{ f(n-1) ~ f(n-1) }}{% endif %}{% endmacro %}{{ r[f(99):] }}`: steps,

		`{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}`:                   macros,
		`{% macro f() %}{% call f() %}{% endcall %}{% endmacro %}{{ f() }}`: macros,
		`{% macro f(a=f(), b=1) %}{% endmacro %}{{ f() }}`:                  macros,

		loop(`{% set ns.s = ns.s + ns.s %}`):                                text,
		loop(`{% set ns.l = [ns.l, big] %}`):                                text,
		loop(`{{ big }}`):                                                   text,
		loop(strings.Repeat("x", 2000)):                                     text,
		loop("{% raw %}" + strings.Repeat("{{ x }}", 300) + "{% endraw %}"): text,
		loop(`{{ ns.l.append(big) }}`):                                      text,
		`{{ 'a' * 100000 * 10000000 }}`:                                     text,
		`{{ big.replace('a', big) }}`:                                       text,
		`{{ big|replace('', big) }}`:                                        text,
		`{{ r|join(d=big)|length }}`:                                        text,
		`{{ big|indent(10 ** 9) }}`:                                         text,
		`{{ big|list|length }}`:                                             text,
		`{{ r|tojson(indent=1000000000000) }}`:                              text,
		`{{ '"'` + strings.Repeat("|tojson", 60) + ` }}`:                    text,

		`{{ range(1000000000000) }}`:        "limit of 100000",
		`{{ range(0, -10000000000, -1) }}`:  "limit of 100000",
		`{% set ns.s = ns %}{{ ns }}`:       "holds itself",
		`{{ ns.l.append(ns.l) }}{{ ns.l }}`: "holds itself",
	} {
		_, err := compile(t, start+source).render(nil, &meter{maxSteps: 50_000, maxBytes: 1 << 20})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s: got %v, want %q", source, err, want)
		}
	}
}

func TestTrimmedBlanksCostNothing(t *testing.T) {
	blanks := strings.Repeat(" ", 1000)
	template := compile(t, "{% for i in range(9) -%}"+blanks+"{{ i }}"+blanks+"{%- endfor %}")
	if got, err := template.render(nil, &meter{maxSteps: 1000, maxBytes: 500}); got != "012345678" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestSourcesPastTheLimitsDoNotCompile(t *testing.T) {
	for source, want := range map[string]string{
		strings.Repeat("x", maxSourceBytes+1):  "limit of 256 KiB",
		"{{" + strings.Repeat("(", 101) + "}}": "brackets nest",
		"{% if\n\n1 %}\n{{ 1 2 }}{% endif %}":  "line 4",
		"{%!for a in []%}{%else%}0{%endfor%}":  `an unexpected "!"`,
		"{% for a$ in [0] %}{{a}}{% endfor %}": `an unexpected "$"`,
		"{% raw0 %}{{ a }}{% endraw %}":        "no known statement",
	} {
		if _, err := Compile(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", source, err, want)
		}
	}
}

func TestTheLimitsGrowWithTheChat(t *testing.T) {
	long := strings.Repeat("x", baseBytes+1)
	if got, err := compile(t, `{{ a }}`).Render(map[string]jinja.Value{"a": jinja.NewString(long)}); got != long {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}

func BenchmarkCompile(b *testing.B) {
	for _, n := range []int{20, 200} {
		source := strings.Repeat(strings.Join(sound, ""), n)
		b.Run(fmt.Sprint("bytes=", len(source)), func(b *testing.B) {
			for b.Loop() {
				compile(b, source)
			}
		})
	}
}

// BenchmarkRefusal shows what a runaway costs before it ends.
func BenchmarkRefusal(b *testing.B) {
	const loop = `{% for i in range(100000) %}`
	for name, source := range map[string]string{
		"loop":      loop + loop + `{% endfor %}{% endfor %}`,
		"recursion": `{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}`,
		"doubling":  `{% set ns = namespace(s='a') %}` + loop + `{% set ns.s = ns.s ~ ns.s %}{% endfor %}`,
	} {
		template := compile(b, source)
		b.Run("fault="+name, func(b *testing.B) {
			for b.Loop() {
				if _, err := template.Render(nil); err == nil {
					b.Fatal("it ended by itself")
				}
			}
		})
	}
}
