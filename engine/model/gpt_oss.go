package model

import (
	"tacho/engine/internal/settings"
	"tacho/kernels"
)

func init() {
	register("gpt_oss", architecture{classes: "GptOssForCausalLM", read: readGPTOSS, build: newGPTOSS})
}

func readGPTOSS(s settings.Object, c *Config) {
	c.readSizes(s, Config{Vocab: 201088, Dim: 2880, FFNDim: 2880, Heads: 64, HeadDim: 64, Context: 131072, AllLayers: 36})
	c.readKVHeads(s, 8)
	c.NormEps, c.Overflows = s.Number("rms_norm_eps", 1e-5), true
	c.QKVBias, c.OutBias, c.MLPBias = s.Flag("attention_bias", true), s.Flag("attention_bias", true), true
	require(s, "hidden_act", "silu")
	if !s.Has("rope_scaling") {
		s.Values["rope_scaling"] = map[string]any{"rope_type": "yarn", "factor": 32.0, "truncate": false, "original_max_position_embeddings": 4096.0}
	}
	c.readRope(s, "rope_scaling", s.Positive("rope_theta", 150000))
	c.setWindows(s, slidingWindow(s, 128), func(i int) bool { return i%2 == 0 })
	clamp := &kernels.Clamp{Limit: s.Positive("swiglu_limit", 7), Alpha: s.Positive("swiglu_alpha", 1.702), Shift: 1, Interleaved: true}
	c.readExperts(s, Experts{Count: 128, Top: 4, FFNDim: c.FFNDim, Router: kernels.Router{Normalize: true}, Clamp: clamp}, everyLayer)
}

// newGPTOSS returns Mixtral with a sink for each head, and with biases in its routers and experts.
func newGPTOSS(c Config, w binder) Model {
	m := newSparseLlama(c, w, func(module string) *mixture {
		stored, module := w, module+"mlp."
		stored.transposed = c.Quantization.Type == 0
		project := func(name string, all int, outputs, inputs span) kernels.Linear {
			l := stored.stacked(module, outputs, inputs, name)
			var biases []Tensor
			for expert := w.experts.first; inputs.first == 0 && expert < w.experts.end(); expert++ {
				biases = append(biases, Tensor{Name: module + "experts." + name + "_bias", Row: expert*all + outputs.first, Rows: outputs.n, Width: all})
			}
			if biases != nil {
				l.Bias = w.Weight(biases...).Data
			}
			return l
		}
		return &mixture{
			router: w.unquantized().linear(w.dim, true, projection{module + "router", span{0, c.Experts.Count}}),
			up:     project("gate_up_proj", 2*c.Experts.FFNDim, w.expertFFN.times(2), w.dim),
			down:   project("down_proj", c.Dim, w.dim, w.expertFFN),
		}
	})
	for i, layer := range c.Layers {
		m.blocks[i].sinks = w.floats(layer.module()+"self_attn.sinks", w.heads)
	}
	return m
}
