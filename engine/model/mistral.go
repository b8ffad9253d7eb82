package model

import "tacho/engine/internal/settings"

func init() {
	register("mistral", architecture{classes: "MistralForCausalLM", read: readMistral, build: newLlama})
}

// readMistral reads a Llama with a window.
func readMistral(s settings.Object, c *Config) {
	c.readDecoder(s, Config{Vocab: 32000, FFNDim: 14336, Context: 131072, KVHeads: 8})
	c.setWindows(s, slidingWindow(s, 4096), everyLayer)
}
