package model

import "tacho/kernels"

// An mlp is the second half of a layer. If it has experts, up and down are those of a shared expert, or absent.
type mlp struct {
	norm     kernels.Norm
	up, down kernels.Linear
	gate     kernels.Linear // optional: the sigmoid of its one output scales the shared expert
	experts  *mixture
}

// projectionNames are those of an MLP's gate, up and down.
type projectionNames [3]string

var usualNames, numberedNames = projectionNames{"gate_proj", "up_proj", "down_proj"}, projectionNames{"w1", "w3", "w2"}

// gatedMLP binds some columns of the MLP in a module.
func (w binder) gatedMLP(norm kernels.Norm, module string, names projectionNames, columns span, bias bool) mlp {
	if columns.n == 0 {
		return mlp{norm: norm}
	}
	return mlp{
		norm: norm,
		up:   w.linear(w.dim, bias, projection{module + names[0], columns}, projection{module + names[1], columns}),
		down: w.linear(columns, bias, projection{module + names[2], w.dim}),
	}
}

// mlps returns what adds an mlp's output to the residual stream x.
func (s layout) mlps(b *kernels.Builder, c Config, x kernels.Tensor, in kernels.Step, add adder) func(mlp) {
	var hidden, sum, zeros kernels.Tensor
	if c.hasDenseLayer() {
		hidden = b.Temp(in.Rows(), s.ffn.n)
	}
	mixer := s.newMixer(b, c, in)
	if mixer != nil && s.ranks > 1 {
		sum, zeros = b.Temp(in.Rows(), c.Dim), zerosLike(b, x)
	}
	return func(l mlp) {
		switch {
		case l.experts == nil:
			b.NormMatMulAct(hidden, x, l.norm, l.up, c.Activation)
			add(hidden, l.down)
		case s.ranks == 1:
			mixer.mix(x, x, x, l)
		default:
			mixer.mix(sum, zeros, x, l)
			s.reduce(b, sum)
			b.Add(x, x, sum)
		}
	}
}

func zerosLike(b *kernels.Builder, x kernels.Tensor) kernels.Tensor {
	zeros := b.Temp(x.Shape[0], x.Shape[1])
	b.Scale(zeros, x, 0)
	return zeros
}
