package enginetest

import (
	"errors"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"tacho/kernels"
)

// A mask is an Observer that computes attention itself, in float64, and asks of each pair of positions whether
// one sees the other. Its Engine runs one sequence at a time, in one page, and knows nothing of these windows.
type mask struct {
	dev           kernels.Device
	windows       []int
	sinks, prompt int
}

func (m *mask) sees(query, key, layer, own int) bool {
	window := own
	if len(m.windows) > 0 && (m.sinks == 0 || query >= m.prompt) {
		window = min(window, m.windows[layer%len(m.windows)])
	}
	if query < m.prompt {
		return query-key < window
	}
	return key < m.sinks || query-key < window-m.sinks
}

func (m *mask) Around(op kernels.Op, run func() error) (err error) {
	if !slices.Contains(op.Def.Attr, "window") {
		return run()
	}
	read := func(x kernels.Tensor) []float64 {
		data, values := make([]byte, x.Bytes()), make([]float64, x.Len())
		err = errors.Join(err, m.dev.Read(data, x))
		kernels.Decode(values, x.Type, data)
		return values
	}
	y, scale, own := op.Out[0], op.Attr[0], int(op.Attr[1])
	if own == 0 {
		own = math.MaxInt
	}
	rows, heads, dim, kvHeads := y.Shape[0], y.Shape[1], y.Shape[2], op.In[1].Shape[2]
	length, page := int(read(op.In[4])[0]), int(read(op.In[6].Slice(0, 0, 1))[0])
	q, k, v := read(op.In[0]), read(op.In[1].Slice(0, page, 1)), read(op.In[2].Slice(0, page, 1))

	out := make([]float64, y.Len())
	for i := range rows * heads {
		query, kvHead, sum, total := length-rows+i/heads, i%heads/(heads/kvHeads), out[i*dim:][:dim], 0.0
		for key := range query + 1 {
			if at := (key*kvHeads + kvHead) * dim; m.sees(query, key, op.Layer, own) {
				weight := math.Exp(scale * floats.Dot(q[i*dim:][:dim], k[at:][:dim]))
				floats.AddScaled(sum, weight, v[at:][:dim])
				total += weight
			}
		}
		floats.Scale(1/total, sum)
	}
	data := make([]byte, y.Bytes())
	kernels.Encode(data, y.Type, out)
	return errors.Join(err, run(), m.dev.Write(y, data))
}
