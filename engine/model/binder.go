package model

import (
	"tacho/engine/checkpoint"
	"tacho/kernels"
)

// A binder loads weights by the names of their modules in transformers.
type binder struct{ Loader }

func (w binder) vector(name string, n int) kernels.Tensor {
	return w.Weight(checkpoint.Tensor{Name: name, Rows: n}).Data
}

func (w binder) matrix(module string, rows, cols int) kernels.Weight {
	return w.Weight(checkpoint.Tensor{Name: module + ".weight", Rows: rows, Cols: cols})
}

func (w binder) table(module string, rows, cols int) kernels.Weight {
	return w.Weight(checkpoint.Tensor{Name: module + ".weight", Rows: rows, Cols: cols, Table: true})
}

// A projection is one nn.Linear.
type projection struct {
	module  string
	outputs int
}

// linear stacks projections of the same input.
func (w binder) linear(inputs int, bias bool, parts ...projection) kernels.Linear {
	var weights, biases []checkpoint.Tensor
	for _, p := range parts {
		weights = append(weights, checkpoint.Tensor{Name: p.module + ".weight", Rows: p.outputs, Cols: inputs})
		biases = append(biases, checkpoint.Tensor{Name: p.module + ".bias", Rows: p.outputs})
	}
	l := kernels.Linear{Weight: w.Weight(weights...)}
	if bias {
		l.Bias = w.Weight(biases...).Data
	}
	return l
}
