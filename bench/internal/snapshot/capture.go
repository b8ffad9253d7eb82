package snapshot

import (
	"slices"

	"tacho/kernels"
)

// A Camera captures ops on a device whose weights do not change meanwhile.
type Camera struct {
	Device kernels.Device

	weights map[kernels.Tensor][]byte
	kept    int64 // bytes in weights
}

// Capture returns an op that is about to run. Of a KV cache it keeps the pages
// up to the last that the op names.
func (c *Camera) Capture(op kernels.Op) (s *Snapshot, err error) {
	s = outline(op)
	tensors := slices.Concat(op.Out, op.In)
	// The indices come after the caches, whose size depends on them.
	for i, x := range slices.Backward(tensors) {
		o := &s.operands[i]
		switch {
		case !o.Present() || o.fresh():
		case o.role.Weight:
			o.data, err = c.weight(x)
		case isCache(o.role):
			o.Shape[0] = slices.Max(s.pages()) + 1
			o.data, err = read(c.Device, x.Slice(0, 0, o.Shape[0]))
		default:
			o.data, err = read(c.Device, x)
		}
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Outputs returns what op, of which s was captured, has written since.
func (c *Camera) Outputs(s *Snapshot, op kernels.Op) (got [][]byte, err error) {
	got = make([][]byte, len(op.Out))
	for i, x := range op.Out {
		if !x.Present() {
			continue
		}
		if got[i], err = read(c.Device, x.Slice(0, 0, s.operands[i].Shape[0])); err != nil {
			return nil, err
		}
	}
	return got, nil
}

// weight keeps what it reads while memory is ample, since every step has the same weights.
func (c *Camera) weight(w kernels.Tensor) ([]byte, error) {
	if data, ok := c.weights[w]; ok {
		return data, nil
	}
	data, err := readWeight(c.Device, w)
	if c.weights == nil {
		c.weights = map[kernels.Tensor][]byte{}
	}
	if size := int64(len(data)); err == nil && c.kept+size <= min(1<<30, c.Device.Info().Memory/16) {
		c.weights[w], c.kept = data, c.kept+size
	}
	return data, err
}

func read(dev kernels.Device, x kernels.Tensor) ([]byte, error) {
	memory := make([]byte, span(x).Bytes())
	err := dev.Read(memory, span(x))
	return gather(x, memory), err
}
