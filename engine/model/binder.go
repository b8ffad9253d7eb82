package model

import (
	"tacho/kernels"
)

// A binder loads a rank's share of weights, by the names of their modules in transformers.
type binder struct {
	Loader
	layout
	transposed bool // linear finds its weights as [inputs, outputs]
	plain      bool // and leaves them unquantised
}

func (w binder) unquantized() binder {
	w.plain = true
	return w
}

func (w binder) transposing() binder {
	w.transposed = true
	return w
}

func part(name string, rows, cols span) Tensor {
	return Tensor{Name: name, Row: rows.first, Rows: rows.n, Col: cols.first, Cols: cols.n}
}

func (w binder) vector(name string, n int) kernels.Tensor {
	return w.Weight(Tensor{Name: name, Rows: n}).Data
}

// norm binds an RMS norm.
func (w binder) norm(module string, n int, eps float64) kernels.Norm {
	return kernels.Norm{Weight: w.vector(module+".weight", n), Eps: eps}
}

// gains binds the weight of a norm that scales by one plus what is stored.
func (w binder) gains(module string, n int) kernels.Tensor {
	return w.Weight(Tensor{Name: module + ".weight", Rows: n, PlusOne: true, Float32: true}).Data
}

// floats binds a part of a vector, in float32.
func (w binder) floats(name string, s span) kernels.Tensor {
	return w.Weight(Tensor{Name: name, Row: s.first, Rows: s.n, Float32: true}).Data
}

// array binds some rows of a tensor that has a Width. Unlike a weight matrix it lies as any other tensor does.
func (w binder) array(t Tensor, rows ...span) kernels.Tensor {
	var parts []Tensor
	for _, s := range rows {
		t.Row, t.Rows = s.first*t.Width, s.n*t.Width
		parts = append(parts, t)
	}
	x := w.Weight(parts...).Data
	return kernels.NewTensor(x.Addr, x.Type, x.Len()/t.Width, t.Width)
}

func (w binder) table(module string, rows span) kernels.Weight {
	t := part(module+".weight", rows, w.dim)
	t.Table = true
	return w.Weight(t)
}

// A projection is some outputs of one nn.Linear.
type projection struct {
	module  string
	outputs span
}

// linear stacks projections of the same inputs. Where ranks share those, the first has the bias.
func (w binder) linear(inputs span, bias bool, parts ...projection) kernels.Linear {
	var weights, biases []Tensor
	for _, p := range joined(parts) {
		weight := part(p.module+".weight", p.outputs, inputs)
		weight.Transposed, weight.Unquantized = w.transposed, w.plain
		weights, biases = append(weights, weight), append(biases, part(p.module+".bias", p.outputs, span{}))
	}
	l := kernels.Linear{Weight: w.Weight(weights...)}
	if bias && inputs.first == 0 {
		l.Bias = w.Weight(biases...).Data
	}
	return l
}

// joined makes one of each run of projections that continue each other.
func joined(parts []projection) (runs []projection) {
	for _, p := range parts {
		if last := len(runs) - 1; last >= 0 && runs[last].module == p.module && runs[last].outputs.end() == p.outputs.first {
			runs[last].outputs.n += p.outputs.n
		} else {
			runs = append(runs, p)
		}
	}
	return runs
}

// qkv stacks the query, key and value projections of an attention module.
func (w binder) qkv(attn string, bias bool) kernels.Linear {
	return w.linear(w.dim, bias, append([]projection{{attn + "q_proj", w.queries}}, w.keysAndValues(attn)...)...)
}

func (w binder) keysAndValues(attn string) (parts []projection) {
	for _, name := range []string{"k_proj", "v_proj"} {
		for _, head := range w.kvHeads {
			parts = append(parts, projection{attn + name, span{head, 1}.times(w.queries.n / w.heads.n)})
		}
	}
	return parts
}
