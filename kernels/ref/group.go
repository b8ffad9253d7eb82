package ref

import (
	"context"
	"errors"
	"sync"

	"gonum.org/v1/gonum/floats"

	"tacho/kernels"
	"tacho/kernels/internal/host"
)

// A group is its first rank, and closes the others with it.
type group struct {
	*device
	members []kernels.Device
	aborted context.Context
	abort   context.CancelCauseFunc

	lock    sync.Mutex
	meeting *meeting // that not every rank has come to
}

// A meeting is one collective. It is over when every rank has brought its x.
type meeting struct {
	def     *kernels.Def
	y       string // the type and shape that all must have
	brought map[int][]float64
	over    chan struct{}
}

// OpenGroup returns that many Devices, each with an equal share of the threads and the memory.
func OpenGroup(o Options, ranks int) (kernels.Group, error) {
	shares, err := host.Share("ref", o.Threads, ranks)
	if err != nil {
		return nil, err
	}
	g := &group{}
	g.aborted, g.abort = context.WithCancelCause(context.Background())
	for _, info := range shares {
		g.members = append(g.members, newDevice(o, info, g))
	}
	g.device = g.members[0].(*device)
	return g, nil
}

func (g *group) Members() []kernels.Device { return g.members }

func (g *group) Abort(cause error) { g.abort(cause) }

func (g *group) Close() (err error) {
	for _, d := range g.members {
		err = errors.Join(err, d.Close())
	}
	return err
}

func (g *group) arrive(rank int, op kernels.Op, x []float64) *meeting {
	g.lock.Lock()
	defer g.lock.Unlock()
	if g.meeting == nil {
		g.meeting = &meeting{op.Def, op.Out[0].String(), map[int][]float64{}, make(chan struct{})}
	}
	m := g.meeting
	if m.def != op.Def || m.y != op.Out[0].String() {
		g.abort(host.ErrMismatch)
	}
	if m.brought[rank] = x; len(m.brought) == len(g.members) {
		g.meeting = nil
		close(m.over)
	}
	return m
}

// collective is the reference of all_reduce and all_gather.
func (d *device) collective(op kernels.Op) error {
	g, y, x := d.group, op.Out[0], make([]float64, op.In[0].Len())
	kernels.Decode(x, op.In[0].Type, d.From(op.In[0].Addr))
	m := g.arrive(d.info.Rank, op, x)
	select {
	case <-m.over:
	case <-g.aborted.Done():
	}
	if err := context.Cause(g.aborted); err != nil {
		return err
	}
	result := make([]float64, y.Len())
	for rank := range g.members {
		floats.Add(result[rank*len(x)%len(result):][:len(x)], m.brought[rank]) // all in one place, or each in its own
	}
	kernels.Encode(d.From(y.Addr), y.Type, result)
	return nil
}
