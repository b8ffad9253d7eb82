package cpu

import (
	"cmp"
	"slices"
	"time"

	native "tacho/csrc/cpu"
	"tacho/kernels"
	"tacho/kernels/internal/abi"
)

// Ceilings implements [kernels.Gauged]. Other work on the machine only slows a
// trial down, so each rate is the best of several short ones.
func (d *device) Ceilings(t kernels.DType) (c kernels.Ceilings, err error) {
	const rounds, flopsPerThread = 3, 5e8
	jobs := int(min(max(8*d.info.CacheBytes, 256<<20), d.info.Memory/8))/native.CeilingJobBytes + 1
	buffer, err := d.Alloc(kernels.I32, jobs*native.CeilingJobBytes/4)
	if err != nil {
		return c, err
	}
	defer d.Free(buffer) //nolint:errcheck // it was just allocated
	// Until a page is written, reading it reads one shared page of zeros.
	memory := d.From(buffer.Addr)
	for at := 0; at < len(memory); at += 4096 {
		memory[at] = 1
	}

	trial := func(op string, amount, way int) float64 {
		seconds, failure := d.time(op, abi.Words(nil, buffer.Addr, uint64(amount), uint64(way)))
		err = cmp.Or(err, failure)
		return float64(amount) / seconds
	}
	var reads [native.CeilingReadWays][]float64
	var products []float64
	for range rounds {
		for way := range reads {
			reads[way] = append(reads[way], trial("read_ceiling", buffer.Bytes(), way))
			products = append(products, trial("multiply_ceiling", flopsPerThread*d.info.Threads, int(t)))
		}
	}
	for _, rates := range reads {
		c.Bytes, c.UsualBytes = max(c.Bytes, slices.Max(rates)), max(c.UsualBytes, median(rates))
	}
	c.FLOPs, c.UsualFLOPs = slices.Max(products), median(products)
	return c, err
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// time runs the variant of a ceiling's work that has the most advanced instructions.
func (d *device) time(op string, args []byte) (seconds float64, err error) {
	variants := native.Variants(op)
	best := slices.IndexFunc(variants, func(v native.Variant) bool { return v.Misfit(args) == "" })
	if dots := slices.IndexFunc(variants, func(v native.Variant) bool { return v.Plan(1, args).Rounds != 0 }); dots >= 0 {
		best = dots
	}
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
