package model

import "tacho/engine/internal/settings"

func init() {
	register("qwen2", architecture{classes: "Qwen2ForCausalLM", read: readQwen2, build: newLlama})
	register("qwen3", architecture{classes: "Qwen3ForCausalLM", read: readQwen3, build: newLlama})
}

func readQwen2(s settings.Object, c *Config) {
	c.readQwen(s, 0)
	c.QKVBias = true
}

func readQwen3(s settings.Object, c *Config) {
	c.readQwen(s, 128)
	c.QKVBias, c.OutBias, c.QKNorm = s.Flag("attention_bias", false), s.Flag("attention_bias", false), true
}

func (c *Config) readQwen(s settings.Object, headDim int) {
	c.readDecoder(s, Config{Vocab: 151936, FFNDim: 22016, Context: 32768, KVHeads: 32, HeadDim: headDim})
	window := 0
	if s.Flag("use_sliding_window", false) {
		window = slidingWindow(s, 4096)
	}
	first := s.Number("max_window_layers", 28)
	c.setWindows(s, window, func(i int) bool { return float64(i+1) > first })
}
