package checkpoint

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"tacho/engine/checkpoint/safetensors"
	"tacho/kernels"
)

// Experts describe the layers whose MLP is a mixture of experts.
type Experts struct {
	Count, Top int    // in a layer, and for a token
	FFNDim     int    // of each
	Layers     []bool // which have them
	kernels.Router
}

// In reports whether a layer has experts. e may be nil.
func (e *Experts) In(layer int) bool { return e != nil && e.Layers[layer] }

const (
	maxExperts    = 4096 // in a layer
	maxAllExperts = 1 << 17
)

// readExperts leaves c without any if no layer is sparse.
func (c *Config) readExperts(s settings, defaults Experts, sparse func(layer int) bool) {
	e := &defaults
	e.Count, e.Top = s.size("num_experts", e.Count), s.size("num_experts_per_tok", e.Top)
	switch {
	case e.Count > maxExperts:
		s.fail("%d experts are past the limit of %d", e.Count, maxExperts)
	case e.Count*len(c.Layers) > maxAllExperts:
		s.fail("%d experts in each of %d layers are past the limit of %d in all", e.Count, len(c.Layers), maxAllExperts)
	case e.Count*e.FFNDim > maxSize:
		s.fail("%d experts times their intermediate size %d is past the limit of %d", e.Count, e.FFNDim, maxSize)
	case e.Top > e.Count:
		s.fail("num_experts_per_tok is %d, but there are only %d experts", e.Top, e.Count)
	}
	for i := range c.Layers {
		e.Layers = append(e.Layers, sparse(i))
	}
	if slices.Contains(e.Layers, true) {
		c.Experts = e
	}
}

func readMixtral(s settings, c *Config) {
	if !s.has("rope_theta") {
		s.values["rope_theta"] = 1e6
	}
	c.readDecoder(s, Config{Vocab: 32000, FFNDim: 14336, Context: 131072, KVHeads: 8})
	c.NormEps = s.number("rms_norm_eps", 1e-5)
	if s.has("sliding_window") {
		c.setWindows(s, slidingWindow(s), 0)
	}
	c.readExperts(s, Experts{Count: 8, Top: 2, FFNDim: c.FFNDim, Router: kernels.Router{Normalize: true}}, func(int) bool { return true })
}

func readQwen3MoE(s settings, c *Config) {
	for key, fallback := range map[string]float64{"hidden_size": 2048, "num_hidden_layers": 24} {
		if !s.has(key) {
			s.values[key] = fallback
		}
	}
	c.readDecoder(s, Config{Vocab: 151936, FFNDim: 6144, Context: 32768, KVHeads: 4})
	c.QKVBias, c.OutBias, c.QKNorm = s.flag("attention_bias", false), s.flag("attention_bias", false), true
	if s.flag("use_sliding_window", false) {
		c.setWindows(s, slidingWindow(s), 0) // unlike the dense Qwen3, in every layer
	}
	if s.number("num_experts", 1) == 0 {
		return
	}
	step, dense := s.size("decoder_sparse_step", 1), list[float64](s, "mlp_only_layers", "a list of layers")
	e := Experts{Count: 128, Top: 8, FFNDim: s.size("moe_intermediate_size", 768), Router: kernels.Router{Normalize: s.flag("norm_topk_prob", false)}}
	c.readExperts(s, e, func(i int) bool { return (i+1)%step == 0 && !slices.Contains(dense, float64(i)) })
}

var (
	fusedExperts = regexp.MustCompile(`^(.*\.experts)\.(gate_up|down)_proj(_scale_inv)?$`)
	mixtralNames = strings.NewReplacer(".mlp.", ".block_sparse_moe.", ".gate_proj.", ".w1.", ".down_proj.", ".w2.", ".up_proj.", ".w3.")
)

// splitExperts gives stored tensors the names that the models were published
// with. transformers 5 can also save them as it holds them: one tensor for all
// the experts of a projection, and Mixtral's under the names of Qwen's.
func (c Config) splitExperts(stored map[string]safetensors.Tensor) {
	for name, t := range maps.Clone(stored) {
		m := fusedExperts.FindStringSubmatch(name)
		if m == nil {
			continue
		}
		parts := strings.Split(m[2], "_")
		if len(t.Shape) != 3 || t.Shape[0] > maxExperts || t.Shape[1]%len(parts) != 0 {
			continue // and is reported as missing
		}
		delete(stored, name)
		n := t.Shape[0] * len(parts)
		size := len(t.Data) / max(n, 1)
		for i := range n {
			stored[fmt.Sprintf("%s.%d.%s_proj.weight%s", m[1], i/len(parts), parts[i%len(parts)], m[3])] = safetensors.Tensor{
				DType: t.DType, Shape: []int{t.Shape[1] / len(parts), t.Shape[2]}, Data: t.Data[i*size:][:size],
			}
		}
	}
	if c.Architecture == "mixtral" {
		for name, t := range maps.Clone(stored) {
			delete(stored, name)
			stored[mixtralNames.Replace(name)] = t
		}
	}
}
