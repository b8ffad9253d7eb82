package model

import (
	"fmt"

	"tacho/engine/checkpoint"
	"tacho/kernels"
)

// A mixture stands in for the MLP of a block.
type mixture struct {
	router   kernels.Linear
	up, down kernels.Weight // of all the experts, stacked
}

// mixture binds the experts of a module, whose projections have the given names.
func (w binder) mixture(c checkpoint.Config, module, gate, up, down string) *mixture {
	stack := func(rows, cols span, projections ...string) kernels.Weight {
		var parts []checkpoint.Tensor
		for expert := range w.experts.n {
			for _, name := range projections {
				parts = append(parts, part(fmt.Sprintf("%s.experts.%d.%s.weight", module, w.experts.first+expert, name), rows, cols))
			}
		}
		return w.Weight(parts...)
	}
	router := checkpoint.Tensor{Name: module + ".gate.weight", Rows: c.Experts.Count, Cols: c.Dim, Router: true}
	return &mixture{kernels.Linear{Weight: w.Weight(router)}, stack(w.expertFFN, w.dim, gate, up), stack(w.dim, w.expertFFN, down)}
}

// mixer returns what adds a mixture's output to the residual stream x.
func (s layout) mixer(b *kernels.Builder, c checkpoint.Config, x kernels.Tensor, in kernels.Step) func(*mixture, kernels.Norm) {
	e, rows := c.Experts, in.Rows()
	if e == nil {
		return nil
	}
	logits, shares, ffn := b.TempOf(kernels.F32, rows, e.Count), b.TempOf(kernels.F32, rows, e.Top), b.Temp(rows, e.Top, s.expertFFN.n)
	add := s.expertsAdder(b, x)
	return func(m *mixture, norm kernels.Norm) {
		chosen := b.TempOf(kernels.I32, rows, e.Top) // each layer has its own, to be counted after the step
		b.NormMatMul(logits, x, norm, m.router)
		b.Route(chosen, shares, logits, e.Router, in.Draws)
		chosen = s.own(b, chosen, e.Count)
		b.NormExpertsAct(ffn, x, norm, m.up, chosen, c.Activation)
		add(ffn, m.down, chosen, shares)
	}
}
