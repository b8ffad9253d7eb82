package transfer

import (
	"context"
	"fmt"
	"slices"

	"tacho/engine"
	"tacho/engine/checkpoint"
	"tacho/engine/model"
	"tacho/kernels"
	"tacho/scheduler"
)

// A cache is an Engine's state. Nothing in it changes, so any goroutine may read it.
type cache struct {
	meaning   map[string]string // all that decides what the bytes of a token are
	regions   []*region
	streamers []kernels.CopyStreamer // of each rank, unless the device is the host
}

// A region is the buffers of one name.
type region struct {
	model.Buffer // the first rank's
	layout
	shards   []shard
	pageSize int
	packed   bool // so that a slot is a whole page
}

// A shard is one rank's part of a region.
type shard struct {
	tensors []kernels.Tensor // layer by layer, as [slots, heads, dim]
	host    [][]byte         // their bytes, if the device is the host
}

func newCache(ctx context.Context, e *engine.Engine, ckpt *checkpoint.Checkpoint) (*cache, error) {
	meaning, err := meaningOf(ctx, e, ckpt)
	if err != nil {
		return nil, err
	}
	c, members := &cache{meaning: meaning}, kernels.Members(e.Runner.Device())
	if e.Budget.Ranks > len(members) {
		return nil, fmt.Errorf("the KV cache of an instance on several hosts cannot be transferred: this one has %d of its %d ranks", len(members), e.Budget.Ranks)
	}
	for rank, dev := range members {
		streamer, streams := dev.(kernels.CopyStreamer)
		host, isHost := dev.(kernels.HostMemory)
		if streams {
			c.streamers = append(c.streamers, streamer)
		} else if !isHost {
			return nil, fmt.Errorf("a KV cache cannot be transferred to or from the device %s", dev.Info().Name)
		}
		for b, x := range e.Runner.State(rank) {
			r := c.regionOf(b, e.Budget.PageSize)
			if r.packed = b.Packed(x.Type); r.packed {
				r.Dim, meaning["the size of a packed page"] = x.Shape[3], fmt.Sprint(e.Budget.PageSize, " tokens")
			}
			if len(r.shards) == rank {
				r.shards, r.Shards, r.Slots = append(r.shards, shard{}), append(r.Shards, b.Heads), x.Shape[0]*x.Shape[1]
			}
			s := &r.shards[rank]
			s.tensors = append(s.tensors, x.Reshape(r.Slots, len(b.Heads), r.Dim))
			if streams {
				continue
			}
			bytes, err := host.Host(*x)
			if err != nil {
				return nil, err
			}
			s.host = append(s.host, bytes)
		}
	}
	return c, nil
}

func (c *cache) regionOf(b model.Buffer, pageSize int) *region {
	if i := slices.IndexFunc(c.regions, func(r *region) bool { return r.Name == b.Name }); i >= 0 {
		return c.regions[i]
	}
	c.regions = append(c.regions, &region{Buffer: b, pageSize: pageSize})
	return c.regions[len(c.regions)-1]
}

// A run is slots that follow each other.
type run struct {
	First int `json:"first"`
	N     int `json:"n"`
}

// cut takes the first n slots off r.
func (r *run) cut(n int) run {
	r.First, r.N = r.First+n, r.N-n
	return run{r.First - n, n}
}

// A share is where one region has its part of a transfer.
type share struct {
	Slots []run `json:"slots"`
}

// shares returns where each region keeps some positions of m's prompt, and how many those are.
func (c *cache) shares(m *move, ranges []scheduler.Range) (all []share, tokens int, err error) {
	last := 0
	for _, r := range ranges {
		if r.Start < last || r.End <= r.Start || r.End > len(m.prompt) {
			return nil, 0, fmt.Errorf("the positions from %d to %d are out of order, or not in a prompt of %d tokens", r.Start, r.End, len(m.prompt))
		}
		last, tokens = r.End, tokens+r.End-r.Start
	}
	all = make([]share, len(c.regions))
	for i, r := range c.regions {
		if all[i].Slots, err = r.slots(m, ranges); err != nil {
			return nil, 0, err
		}
	}
	return all, tokens, nil
}

func (r *region) slots(m *move, ranges []scheduler.Range) (runs []run, err error) {
	if r.PerSequence && len(ranges) > 0 {
		return []run{{int(m.slot), 1}}, nil
	}
	every := max(r.Every, 1)
	for _, positions := range ranges {
		for at := positions.Start/every*every + every - 1; at < positions.End; at += every { // the last token of each row
			page := int(m.pages[at/r.pageSize])
			if page == 0 {
				return nil, fmt.Errorf("position %d has left the attention window", at)
			}
			slot := page*r.Rows(r.pageSize) + at%r.pageSize/every
			if r.packed {
				slot = page
			}
			switch i := len(runs) - 1; {
			case i < 0 || slot < runs[i].First+runs[i].N-1 || slot > runs[i].First+runs[i].N:
				runs = append(runs, run{slot, 1})
			case slot == runs[i].First+runs[i].N:
				runs[i].N++
			}
		}
	}
	return runs, nil
}

// view returns some slots and heads of a shard's tensor, as a matrix with a row for each slot.
func view(x kernels.Tensor, r run, first place, heads int) kernels.Tensor {
	dim := x.Shape[2]
	return x.Flat().Slice(0, r.First, r.N).Slice(1, first.head*dim, heads*dim)
}

func (r *region) headBytes() int { return r.Dim * r.shards[0].tensors[0].Type.Size() }
