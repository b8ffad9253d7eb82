package cpu

import (
	"cmp"
	"slices"
	"time"

	native "tacho/csrc/cpu"
	"tacho/kernels"
	"tacho/kernels/internal/abi"
)

const blockBytes = native.CeilingJobBytes

// Ceilings implements [kernels.PeakMeasurer].
func (d *device) Ceilings(t kernels.DType) (kernels.Ceilings, error) {
	return d.ceilings(t, d.WeightBlocks(blockBytes))
}

// ceilings reads the given blocks of weights, and adds to the memory in use only what they lack to overflow
// the caches. Other work on the machine only slows a trial down, so each rate is the best of several short ones.
func (d *device) ceilings(t kernels.DType, weights []uint64) (c kernels.Ceilings, err error) {
	const rounds, flopsPerThread = 3, 5e8
	blocks := int(min(max(8*d.info.CacheBytes, 256<<20), d.info.Memory/8))/blockBytes + 1
	list, err := d.listBlocks(blocks, weights)
	if err != nil {
		return c, err
	}
	defer d.Free(list) //nolint:errcheck // it was just allocated

	trial := func(op string, amount, way int) float64 {
		seconds, failure := d.time(op, abi.Words(nil, list.Addr, uint64(amount), uint64(way)))
		err = cmp.Or(err, failure)
		return float64(amount) / seconds
	}
	var reads [native.CeilingReadWays][]float64
	var products []float64
	for range rounds {
		for way := range reads {
			reads[way] = append(reads[way], trial("read_ceiling", blocks*blockBytes, way))
			products = append(products, trial("multiply_ceiling", flopsPerThread*d.info.Threads, int(t)))
		}
	}
	for _, rates := range reads {
		c.Bytes, c.UsualBytes = max(c.Bytes, slices.Max(rates)), max(c.UsualBytes, median(rates))
	}
	c.FLOPs, c.UsualFLOPs = slices.Max(products), median(products)
	return c, err
}

// listBlocks returns memory that starts with the addresses of n resident blocks, and holds those that are not given.
func (d *device) listBlocks(n int, given []uint64) (kernels.Tensor, error) {
	const page = 4096
	listBytes, lacking := (8*n/page+1)*page, max(n-len(given), 0)
	list, err := d.Alloc(kernels.I32, (listBytes+lacking*blockBytes)/4)
	if err != nil {
		return list, err
	}
	addresses, memory := abi.Words(nil, given[:n-lacking]...), d.From(list.Addr)
	for at := listBytes; at < list.Bytes(); at += blockBytes {
		addresses = abi.Words(addresses, list.Addr+uint64(at))
	}
	// Until a page is written, reading it reads one shared page of zeros.
	for at := listBytes; at < list.Bytes(); at += page {
		memory[at] = 1
	}
	return list, d.Write(list, addresses)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// time runs the default variant of a ceiling's work.
func (d *device) time(op string, args []byte) (seconds float64, err error) {
	variants := native.Variants(op)
	best := slices.IndexFunc(variants, func(v native.Variant) bool {
		plan := v.Plan(1, args)
		return plan.Unsupported == "" && !plan.Slow
	})
	p, err := d.pool.NewProgram([]native.Call{{Variant: variants[best], Args: args}}, false)
	if err != nil {
		return 0, err
	}
	defer p.Close()
	start := time.Now()
	p.Start()
	p.Wait()
	return time.Since(start).Seconds(), nil
}
