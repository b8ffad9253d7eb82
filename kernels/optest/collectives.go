package optest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"

	"tacho/kernels"
)

// CheckCollectives runs all_reduce and all_gather on g's ranks, as steps compiled with o, and twice
// each, for the activations of a model of type t. The values are small integers, so the results are exact.
func CheckCollectives(g kernels.Group, t kernels.DType, o kernels.Options) error {
	errs := make([]error, len(g.Members()))
	var ranks sync.WaitGroup
	for i, dev := range g.Members() {
		ranks.Go(func() {
			for _, shape := range [][2]int{{1, 1}, {3, 37}, {33, 2051}} {
				if errs[i] = checkRank(dev, dev.Activation(t), shape[0], shape[1], o); errs[i] != nil {
					errs[i] = fmt.Errorf("rank %d, %d rows of %d: %w", dev.Info().Rank, shape[0], shape[1], errs[i])
					g.Abort(errs[i])
					return
				}
			}
		})
	}
	ranks.Wait()
	return errors.Join(errs...)
}

// checkRank gathers x, then sums it in place, in memory of which nothing else may change.
func checkRank(dev kernels.Device, t kernels.DType, rows, n int, o kernels.Options) (err error) {
	rank, ranks := dev.Info().Rank, dev.Info().Ranks
	layout := func(at uint64) (b *kernels.Builder, x, all, token kernels.Tensor) {
		b = kernels.NewBuilder(at, t)
		b.Temp(1)
		x, all, token = b.Temp(rows, n), b.Temp(ranks, rows, n), b.TempOf(kernels.I32, 1)
		b.AllGather(all, x)
		b.AllReduce(x)
		return b, x, all, token
	}
	b, _, _, _ := layout(0)
	memory, err := dev.Alloc(kernels.I32, b.WorkspaceBytes()/4)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Free(memory)) }()
	b, x, all, token := layout(memory.Addr)
	ops, err := b.Ops()
	if err == nil {
		ops, err = kernels.Select(dev, ops, nil)
	}
	if err != nil {
		return err
	}
	p, err := dev.Compile(ops, token, token, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()

	for round := range 2 {
		each, sum := make([]float64, all.Len()), make([]float64, x.Len())
		for i := range each {
			each[i] = float64((i*7+i/x.Len()*3+round)%17 - 8)
			sum[i%x.Len()] += each[i]
		}
		got := bytes.Repeat([]byte{0xff}, memory.Bytes())
		want := slices.Clone(got)
		kernels.Encode(got[x.Addr-memory.Addr:], t, each[rank*x.Len():][:x.Len()])
		kernels.Encode(want[x.Addr-memory.Addr:], t, sum)
		kernels.Encode(want[all.Addr-memory.Addr:], t, each)
		if err := dev.Write(memory, got); err != nil {
			return err
		}
		if err := p.Start(got[:4]); err != nil {
			return err
		}
		if err := errors.Join(p.Wait(make([]byte, 4)), dev.Read(got, memory)); err != nil {
			return err
		}
		if !bytes.Equal(got, want) {
			return fmt.Errorf("run %d: a sum or a gathered row is wrong, or memory beside them has changed", round+1)
		}
	}
	return nil
}
