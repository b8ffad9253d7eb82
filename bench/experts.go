package bench

import (
	"fmt"
	"io"
	"slices"

	"tacho/bench/internal/jsonl"
)

// An expertLoad is how a stage's rows, padding included, fall on the experts. Its
// figures are means over the steps and the layers that have experts.
type expertLoad struct {
	Experts  int         `json:"experts"`
	Touched  jsonl.Float `json:"touched"`   // experts that have a row
	MeanRows jsonl.Float `json:"mean_rows"` // of all the experts
	MaxRows  jsonl.Float `json:"max_rows"`  // of the busiest

	layers int // counted so far
}

// plus counts the layers of a step. l is nil before the first.
func (l *expertLoad) plus(layers [][]int) *expertLoad {
	for _, load := range layers {
		if l == nil {
			l = &expertLoad{Experts: len(load)}
		}
		touched, rows := 0, 0
		for _, n := range load {
			touched, rows = touched+min(n, 1), rows+n
		}
		l.layers++
		average := func(mean *jsonl.Float, v jsonl.Float) { *mean += (v - *mean) / jsonl.Float(l.layers) }
		average(&l.Touched, jsonl.Float(touched))
		average(&l.MeanRows, jsonl.Float(rows)/jsonl.Float(len(load)))
		average(&l.MaxRows, jsonl.Float(slices.Max(load)))
	}
	return l
}

func (l *expertLoad) print(w io.Writer, stage, routing string) {
	if l != nil {
		fmt.Fprintf(w, "Experts in %s (%s routing): a layer touches %.1f of %d; the busiest has %.1f rows, against a mean of %.1f.\n",
			stage, routing, l.Touched, l.Experts, l.MaxRows, l.MeanRows)
	}
}
