package snapshot

import (
	"bytes"
	"errors"
	"math"
	"slices"

	"tacho/kernels"
	"tacho/kernels/optest"
)

const (
	guardBytes = 512
	smallShare = 16   // of all that a copy takes, one part in this many is small
	poison     = 0xff // a NaN in every floating-point type, and -1 as an integer
)

// Copies are a Snapshot's op on a device, each with operands of its own. Those
// that are small beside its weight they share, since a model has them in cache.
// They share a weight of experts as long as each can read other experts.
type Copies struct {
	Ops []kernels.Op

	from   *Snapshot
	dev    kernels.Device
	starts []int          // of each operand, in image
	image  []byte         // all operands but the weight, with NaN around them
	memory kernels.Tensor // the images, then the temporaries that all copies share
	images int
	owned  []kernels.Tensor // memory, then the weights
}

// layout returns where each operand but the weight starts, and the size of them all.
func (s *Snapshot) layout() (starts []int, size int) {
	starts, size = make([]int, len(s.operands)), guardBytes
	for region := range s.operands {
		start := size
		for i, o := range s.operands {
			if o.region == region && o.Present() && !o.role.Weight {
				starts[i] = start + int(o.Addr)
				size = max(size, (starts[i]+span(o.Tensor).Bytes()+255)&^255+guardBytes)
			}
		}
	}
	return starts, size
}

// Footprint returns the memory that one copy takes.
func (s *Snapshot) Footprint() int64 {
	_, size := s.layout()
	for _, o := range s.operands {
		if o.role.Weight {
			size += o.Bytes()
		}
	}
	return int64(size)
}

// Place puts n copies of s on a device, which are to be freed.
func (s *Snapshot) Place(dev kernels.Device, n int) (_ *Copies, err error) {
	starts, size := s.layout()
	c := &Copies{from: s, dev: dev, starts: starts, image: bytes.Repeat([]byte{poison}, size), images: n}
	if int64(size) < s.Footprint()/smallShare {
		c.images = 1
	}
	for i, o := range s.operands {
		if o.Present() && !o.role.Weight && !o.fresh() {
			scatter(o.Tensor, c.image[starts[i]:], o.data)
		}
	}
	b := kernels.NewBuilder(0, s.activation())
	if _, err := s.record(b, func(_ int, o operand) kernels.Tensor { return o.Tensor }); err != nil {
		return nil, err
	}
	if c.memory, err = dev.Alloc(kernels.I32, (c.images*size+b.WorkspaceBytes())/4); err != nil {
		return nil, err
	}
	c.owned = append(c.owned, c.memory)
	b = kernels.NewBuilder(c.memory.Addr+uint64(c.images*size), s.activation())
	for len(c.Ops) < n {
		if err := c.add(b, n); err != nil {
			return nil, errors.Join(err, c.Free())
		}
	}
	return c, nil
}

func (c *Copies) add(b *kernels.Builder, copies int) error {
	home := c.memory.Slice(0, len(c.Ops)%c.images*len(c.image)/4, len(c.image)/4)
	apart, sharer := map[int]kernels.Tensor{}, len(c.Ops)%c.from.Sharers()
	for i, o := range c.from.operands {
		var err error
		switch {
		case o.role.Weight && sharer > 0:
			apart[i] = c.Ops[len(c.Ops)-1].In[i-len(c.from.Def.Out)]
			continue
		case o.role.Weight:
			apart[i], err = loadWeight(c.dev, o)
		case o.role.Name == "chosen" && !o.output && copies > 1:
			if apart[i], err = c.dev.Alloc(kernels.I32, shape(o.Tensor)...); err == nil {
				err = c.dev.Write(apart[i], c.from.chosenOf(sharer))
			}
		default:
			continue
		}
		if err != nil {
			return err
		}
		c.owned = append(c.owned, apart[i])
	}
	op, err := c.from.record(b, func(i int, o operand) kernels.Tensor {
		if x, ok := apart[i]; ok {
			return x
		}
		o.Addr = home.Addr + uint64(c.starts[i])
		return o.Tensor
	})
	c.Ops = append(c.Ops, op)
	return errors.Join(err, c.dev.Write(home, c.image))
}

// Free frees the copies' memory.
func (c *Copies) Free() (err error) {
	for _, x := range c.owned {
		err = errors.Join(err, c.dev.Free(x))
	}
	return err
}

// Reset gives the first copy its original operands, and fills all other memory with NaN.
func (c *Copies) Reset() error {
	return c.dev.Write(c.memory, slices.Concat(c.image, bytes.Repeat([]byte{poison}, c.memory.Bytes()-len(c.image))))
}

// Check resets the first copy, runs what [kernels.Select] made of it, and judges the result.
func (c *Copies) Check(selected []kernels.Op) (v Verdict, err error) {
	s := c.from
	for i, x := range c.Ops[0].In {
		if o := &s.operands[len(s.Def.Out)+i]; o.role.Weight && o.data == nil {
			if o.data, err = readWeight(c.dev, x); err != nil {
				return v, err
			}
		}
	}
	if err := c.Reset(); err != nil {
		return v, err
	}
	if err := optest.Run(c.dev, selected, kernels.Options{Poison: true}); err != nil {
		return v, err
	}
	after := make([]byte, len(c.image))
	if err := c.dev.Read(after, c.memory); err != nil {
		return v, err
	}
	var got [][]byte
	for i, o := range s.operands[:len(s.Def.Out)] {
		got = append(got, gather(o.Tensor, after[c.starts[i]:]))
		scatter(o.Tensor, after[c.starts[i]:], gather(o.Tensor, c.image[c.starts[i]:]))
	}
	if !bytes.Equal(after, c.image) {
		return Verdict{Row: -1, Error: math.Inf(1), Fault: "it wrote to an input or a guard band"}, nil
	}
	return s.Judge(got, selected...)
}
