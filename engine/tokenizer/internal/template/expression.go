package template

import (
	"slices"
	"strings"
)

// meterStatement rewrites the expressions among the words of a {% tag %}.
func meterStatement(words []string) string {
	if len(words) == 0 {
		return ""
	}
	head := 0 // words before the expression
	switch words[0] {
	case "if", "elif":
		head = 1
	case "for":
		head = slices.Index(words, "in") + 1
	case "set":
		head = slices.Index(words, "=") + 1
	}
	if head > 0 {
		return join(words[:head]) + " " + meterExpression(words[head:])
	}
	if words[0] == "macro" { // whose defaults could call it before its body reports
		for i, word := range words {
			if word == "=" {
				words[i] = "= _pass(0) or"
			}
		}
	}
	return join(words)
}

// join leaves no space in a target such as ns.x, which package jinja cuts as text.
func join(words []string) string {
	var out strings.Builder
	for i, word := range words {
		if i > 0 && word != "." && words[i-1] != "." {
			out.WriteByte(' ')
		}
		out.WriteString(word)
	}
	return out.String()
}

// meterExpression rewrites an expression so that the meter sees each operand:
//
//	a.b + c|trim     a.b|_weigh() + c|_weigh()|trim|_weigh()
//	a * b            (a)|_left() * (b)|_right()
//	range(n)         range|_call(n)
//	a|join(b)        a|_filter(__filter_join, b)
//
// The last three show only what they add to the first. They are what can make
// a huge value of small ones, so the meter must see them beforehand.
func meterExpression(words []string) string {
	r := rewriter{words}
	return r.group()
}

// A rewriter holds the words that are left. It need only be right for what compiles.
type rewriter struct{ words []string }

func (r *rewriter) peek(n int) string {
	if n >= len(r.words) {
		return ""
	}
	return r.words[n]
}

func (r *rewriter) at(words ...string) bool { return slices.Contains(words, r.peek(0)) }

func (r *rewriter) next() string {
	word := r.peek(0)
	r.words = r.words[min(1, len(r.words)):]
	return word
}

// group rewrites up to and including a closing bracket, or else to the end.
func (r *rewriter) group() string {
	var out []string
	for !r.at("") && !isClosing(r.peek(0)) {
		switch {
		case r.at("is"):
			out = append(out, r.test())
		case r.at("and", "or", "not", "in", "if", "else", "recursive"), r.peek(1) == "=", !startsOperand(r.peek(0)):
			out = append(out, r.next())
		default:
			if out = append(out, r.product()); r.at("+", "-") {
				out = append(out, r.next())
			}
		}
	}
	return strings.Join(out, " ") + r.next()
}

func (r *rewriter) test() string {
	out := r.next()
	if r.at("not") {
		out += " " + r.next()
	}
	if out += " " + r.next(); r.at("(") {
		out += r.next() + r.group()
	}
	return out
}

func (r *rewriter) product() string {
	var out strings.Builder
	out.WriteString(r.power())
	products := 0
	for r.at("*", "/", "//", "%") {
		if op := r.next(); op == "*" {
			out.WriteString(")|_left() * (" + r.power() + ")|_right()")
			products++
		} else {
			out.WriteString(" " + op + " " + r.power())
		}
	}
	return strings.Repeat("(", products) + out.String()
}

func (r *rewriter) power() string {
	out := r.operand()
	if r.at("**") {
		out += " " + r.next() + " " + r.operand()
	}
	return out
}

// operand rewrites a value with its signs, attributes, subscripts, calls and filters.
func (r *rewriter) operand() string {
	var out strings.Builder
	for r.at("+", "-") {
		out.WriteString(r.next())
	}
	last := r.next()
	if out.WriteString(last); isOpening(last) {
		out.WriteString(r.group())
	}
	for r.at(".", "[", "(", "|") {
		switch mark := r.next(); {
		case mark == "." && r.at("replace") && r.peek(1) == "(", mark == "|" && growth[r.peek(0)] != nil:
			out.WriteString("|_weigh()|_filter(__filter_" + r.next() + r.moreArguments())
		case mark == "|" && !r.at("length", "count", "first", "last"): // which look at no content
			out.WriteString("|_weigh()|" + r.next())
		case mark == "|", mark == ".":
			out.WriteString(mark + r.peek(0))
			last = r.next()
		case mark == "(" && slices.Contains([]string{"range", "append", "insert"}, last):
			out.WriteString("|_call(" + r.group())
			last = ""
		default:
			out.WriteString(mark + r.group())
		}
	}
	return out.String() + "|_weigh()"
}

// moreArguments continues a call that has its first argument.
func (r *rewriter) moreArguments() string {
	if !r.at("(") {
		return ")"
	}
	r.next()
	return ", " + r.group()
}

func isOpening(word string) bool { return word == "(" || word == "[" || word == "{" }

func isClosing(word string) bool { return word == ")" || word == "]" || word == "}" }

func startsOperand(word string) bool { return !strings.ContainsAny(word[:1], ",:~=!<>") }
