package model

import (
	"cmp"
	"math"
	"slices"

	"tacho/engine/internal/settings"
	"tacho/kernels"
)

// Rope describes rotary position embeddings.
type Rope struct {
	Type  string // default, linear, llama3 or yarn
	Theta float64
	Freqs []float32 // radians a position, for each pair of a head's elements
	Scale float64   // of queries and keys
}

// dim returns how many of a head's elements it rotates.
func (r *Rope) dim() int { return 2 * len(r.Freqs) }

// angles records those of some positions. freqs are r's, on the device.
func (r *Rope) angles(b *kernels.Builder, freqs, positions kernels.Tensor) kernels.Tensor {
	angles := b.TempOf(kernels.F32, positions.Len(), r.dim())
	b.RopeAngles(angles, positions, freqs, r.Scale)
	return angles
}

func partialFactor(s, scaling settings.Object, fallback float64) float64 {
	return scaling.Number("partial_rotary_factor", s.Number("partial_rotary_factor", fallback))
}

// readRope reads that of a model that rotates whole heads.
func (c *Config) readRope(s settings.Object, scaling string, theta float64) {
	p := s.Object(scaling)
	if partial := partialFactor(s, p, 1); partial != 1 {
		s.Fail("partial_rotary_factor is %g, but for this model tacho rotates whole heads only", partial)
	}
	c.Rope = c.readRopeOf(s, p, theta, c.HeadDim)
}

// readRopeOf works out the frequencies in float32, step for step as transformers
// does: at position 100,000 their last bit is worth 0.006 radians. The explicit
// conversions also keep Go from fusing a multiply with an add.
func (c *Config) readRopeOf(s, p settings.Object, theta float64, dim int) *Rope {
	r := &Rope{Type: p.Text("rope_type", p.Text("type", "default")), Theta: theta, Scale: 1}
	switch {
	case dim == c.HeadDim && dim%2 != 0:
		s.Fail("the head size is %d, but rope needs an even one", dim)
	case dim%2 != 0 || dim < 2 || dim > c.HeadDim:
		s.Fail("rope is to take %d of a head's %d elements, but must take an even number of them", dim, c.HeadDim)
	}
	if s.Err() != nil {
		return r
	}
	periods := make([]float32, dim/2) // positions a radian
	for i := range periods {
		periods[i] = float32(math.Pow(float64(float32(r.Theta)), float64(float32(2*i)/float32(dim))))
		r.Freqs = append(r.Freqs, 1/periods[i])
	}
	original := func() float64 {
		const key = "original_max_position_embeddings"
		return s.Positive(key, p.Positive(key, float64(c.Context)))
	}

	switch r.Type {
	case "default":
		if p.Number("factor", 1) != 1 && !p.Has("rope_type") && !p.Has("type") {
			s.Fail("the rope scaling has a factor but no rope_type; name one of linear, llama3 and yarn")
		}
	case "linear":
		factor := p.Positive("factor", 0)
		for i := range r.Freqs {
			r.Freqs[i] /= float32(factor)
		}
		c.stretchContext(float64(c.Context) * factor)
	case "llama3":
		r.scaleLlama3(p, original())
	case "yarn":
		factor := p.Positive("factor", float64(c.Context)/original())
		r.scaleYaRN(p, periods, factor, original())
		c.stretchContext(original() * factor)
	default:
		s.Fail("tacho lacks the rope type %q; it has default, linear, llama3 and yarn", r.Type)
	}
	if !isFinite(float32(r.Scale)) || slices.ContainsFunc(r.Freqs, func(x float32) bool { return !isFinite(x) }) {
		s.Fail("rope_theta %g and its scaling give numbers that float32 cannot hold", theta)
	}
	return r
}

func isFinite(x float32) bool { return math.Abs(float64(x)) <= math.MaxFloat32 }

func (c *Config) stretchContext(to float64) {
	c.Context = max(c.Context, int(min(to, settings.MaxSize)))
}

// scaleLlama3 slows the frequencies that turn less than low_freq_factor times
// in the original context, keeps those above high_freq_factor, and blends between.
func (r *Rope) scaleLlama3(p settings.Object, original float64) {
	factor, low, high := float32(p.Positive("factor", 0)), p.Positive("low_freq_factor", 0), p.Positive("high_freq_factor", 0)
	if high <= low {
		p.Fail("rope's high_freq_factor %g must be above its low_freq_factor %g", high, low)
	}
	for i, freq := range r.Freqs {
		switch wavelength := float32(1/freq) * float32(2*math.Pi); {
		case wavelength > float32(original/low):
			r.Freqs[i] = freq / factor
		case wavelength >= float32(original/high):
			kept := (float32(float32(1/wavelength)*float32(original)) - float32(low)) / float32(high-low)
			r.Freqs[i] = (1-kept)*freq/factor + float32(kept*freq)
		}
	}
}

func yarnGain(factor, mscale float64) float64 { return 1 + 0.1*mscale*math.Log(max(factor, 1)) }

// scaleYaRN keeps the frequencies that turn more than beta_fast times in the
// original context, slows those below beta_slow, and blends between by index.
func (r *Rope) scaleYaRN(p settings.Object, periods []float32, factor, original float64) {
	r.Scale = yarnGain(factor, 1)
	if m, all := p.Number("mscale", 0), p.Number("mscale_all_dim", 0); m != 0 && all != 0 {
		r.Scale = yarnGain(factor, m) / yarnGain(factor, all)
	}
	r.Scale = p.Positive("attention_factor", r.Scale)

	pairs := float64(len(periods))
	index := func(turns float64) float64 { return pairs * math.Log(original/(turns*2*math.Pi)) / math.Log(r.Theta) }
	low, high := index(cmp.Or(p.Number("beta_fast", 0), 32)), index(cmp.Or(p.Number("beta_slow", 0), 1))
	if p.Flag("truncate", true) {
		low, high = math.Floor(low), math.Ceil(high)
	}
	low, high = max(low, 0), min(high, 2*pairs-1)
	for i, period := range periods {
		kept := 1 - min(max((float32(i)-float32(low))/float32(cmp.Or(high-low, 0.001)), 0), 1)
		r.Freqs[i] = float32(1/(float32(factor)*period)*(1-kept)) + float32(r.Freqs[i]*kept)
	}
}
