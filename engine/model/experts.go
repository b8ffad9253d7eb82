package model

import (
	"fmt"
	"slices"

	"tacho/engine/internal/settings"
	"tacho/kernels"
)

// Experts describe the layers whose MLP is a mixture of experts.
type Experts struct {
	Count, Top int // in a layer, and for a token
	FFNDim     int // of each
	SharedDim  int // of an expert that every token has; zero for none
	kernels.Router
	Clamp *kernels.Clamp // if set, it takes the place of the activation
}

const (
	// MaxExperts is the most that a layer may have.
	MaxExperts    = 4096
	maxAllExperts = 1 << 17
)

// readExperts leaves c without any if no layer is sparse.
func (c *Config) readExperts(s settings.Object, defaults Experts, sparse func(layer int) bool) {
	e := &defaults
	e.Count, e.Top = s.Size("num_experts", e.Count), s.Size("num_experts_per_tok", e.Top)
	switch groups := max(e.Groups, 1); {
	case e.Count > MaxExperts:
		s.Fail("%d experts are past the limit of %d", e.Count, MaxExperts)
	case e.Count*len(c.Layers) > maxAllExperts:
		s.Fail("%d experts in each of %d layers are past the limit of %d in all", e.Count, len(c.Layers), maxAllExperts)
	case e.Count*e.FFNDim > settings.MaxSize:
		s.Fail("%d experts times their intermediate size %d is past the limit of %d", e.Count, e.FFNDim, settings.MaxSize)
	case e.Top > e.Count:
		s.Fail("num_experts_per_tok is %d, but there are only %d experts", e.Top, e.Count)
	case e.Count%groups != 0 || groups > 1 && e.Count < 2*groups:
		s.Fail("n_group %d must divide the %d experts into equal groups of two or more", groups, e.Count)
	case e.TopGroups > groups || e.Top > e.Count/groups*max(e.TopGroups, 1):
		s.Fail("topk_group is %d, but must be at most n_group %d, and its groups must hold num_experts_per_tok %d", e.TopGroups, groups, e.Top)
	}
	for i := range c.Layers {
		if c.Layers[i].Experts = sparse(i); c.Layers[i].Experts {
			c.Experts = e
		}
	}
}

func (c Config) hasDenseLayer() bool {
	return slices.ContainsFunc(c.Layers, func(l Layer) bool { return !l.Experts })
}

// A mixture is a layer's routed experts.
type mixture struct {
	router   kernels.Linear
	steering kernels.Steering
	up, down kernels.Linear // of all the experts, stacked
}

// mixture binds the router and the experts of a module.
func (w binder) mixture(c Config, module string, names projectionNames) *mixture {
	return &mixture{
		router: w.unquantized().linear(w.dim, false, projection{module + "gate", span{0, c.Experts.Count}}),
		up:     w.stacked(module, w.expertFFN, w.dim, names[0], names[1]),
		down:   w.stacked(module, w.dim, w.expertFFN, names[2]),
	}
}

// stacked binds some projections of each of the rank's experts.
func (w binder) stacked(module string, outputs, inputs span, names ...string) kernels.Linear {
	var parts []projection
	for expert := range w.experts.n {
		for _, name := range names {
			parts = append(parts, projection{fmt.Sprintf("%sexperts.%d.%s", module, w.experts.first+expert, name), outputs})
		}
	}
	return w.linear(inputs, false, parts...)
}

// A mixer records the mixtures of a step, with temporaries that they share.
type mixer struct {
	layout
	b  *kernels.Builder
	c  Config
	in kernels.Step

	logits, shares, hidden kernels.Tensor
	shared, gate           kernels.Tensor
	normed, wide           kernels.Tensor // for a Clamp, which no fused op has
}

// newMixer returns nil for a model without experts.
func (s layout) newMixer(b *kernels.Builder, c Config, in kernels.Step) *mixer {
	e, rows := c.Experts, in.Rows()
	if e == nil {
		return nil
	}
	m := &mixer{
		layout: s, b: b, c: c, in: in,
		logits: b.TempOf(kernels.F32, rows, e.Count), shares: b.TempOf(kernels.F32, rows, e.Top), hidden: b.Temp(rows, e.Top, s.expertFFN.n),
	}
	if e.SharedDim > 0 {
		m.shared, m.gate = b.Temp(rows, s.sharedFFN.n), b.Temp(rows, 1)
	}
	if e.Clamp != nil {
		m.normed, m.wide = b.Temp(rows, c.Dim), b.Temp(rows*max(2*s.sharedFFN.n, e.Top*max(2*s.expertFFN.n, c.Dim)))
	}
	return m
}

// mix records y = residual + the rank's share of l(x). All three may be the same.
func (m *mixer) mix(y, residual, x kernels.Tensor, l mlp) {
	b, e, experts := m.b, m.c.Experts, l.experts
	chosen := b.TempOf(kernels.I32, m.in.Rows(), e.Top) // each layer has its own, to be counted after the step
	b.NormMatMul(m.logits, x, l.norm, experts.router)
	b.Route(chosen, m.shares, m.logits, e.Router, experts.steering, m.in)
	chosen = m.own(b, chosen, e.Count)
	if e.Clamp != nil {
		m.clamped(y, residual, x, l, chosen)
	} else {
		if m.shared.Present() {
			b.NormMatMulAct(m.shared, x, l.norm, l.up, m.c.Activation)
		}
		if l.gate.Weight.Data.Present() {
			b.NormMatMul(m.gate, x, l.norm, l.gate)
			b.SigmoidMul(m.shared, m.shared, m.gate)
		}
		b.FusedMoE(y, m.hidden, residual, x, l.norm, experts.up.Weight, experts.down.Weight, chosen, m.shares, m.c.Activation)
	}
	if m.shared.Present() {
		b.MatMulAdd(y, m.shared, l.down)
	}
}

// clamped records the routed experts of a model with a Clamp, and the first half of its shared expert.
func (m *mixer) clamped(y, residual, x kernels.Tensor, l mlp, chosen kernels.Tensor) {
	b, e, rows, width := m.b, m.c.Experts, m.in.Rows(), m.expertFFN.n
	b.Norm(m.normed, x, l.norm)
	if m.shared.Present() {
		both := m.wide.Start(rows, 2*m.sharedFFN.n)
		b.MatMul(both, m.normed, l.up)
		b.ClampedSwiGLU(m.shared, both, *e.Clamp)
	}
	b.ExpertMatMul(m.wide.Start(rows, e.Top, 2*width), m.normed, l.experts.up, chosen)
	b.ClampedSwiGLU(m.hidden.Reshape(rows*e.Top, width), m.wide.Start(rows*e.Top, 2*width), *e.Clamp)
	if !m.c.MLPBias {
		b.ExpertsAdd(y, residual, m.hidden, l.experts.down.Weight, chosen, m.shares)
		return
	}
	results := m.wide.Start(rows, e.Top, m.c.Dim)
	b.ExpertMatMul(results, m.hidden, l.experts.down, chosen)
	b.Combine(y, residual, results, m.shares)
}
