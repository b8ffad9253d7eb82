package checkpoint

import (
	"context"
	"fmt"
)

// Sampling is how a model's makers would have it sampled. A zero TopK cuts nothing.
type Sampling struct {
	Temperature, TopP, MinP float64
	TopK                    int
}

// Sampling returns that of generation_config.json. What it leaves out changes nothing of the model's distribution.
func (c *Checkpoint) Sampling(ctx context.Context) (Sampling, error) {
	var generation map[string]any
	var path string
	if !c.builtIn {
		var err error
		if generation, path, err = c.readJSON(ctx, "generation_config.json"); err != nil {
			return Sampling{}, err
		}
	}
	s := newSettings(generation)
	within := func(key string, fallback, least, most float64) float64 {
		v := s.number(key, fallback)
		if v < least || v > most {
			s.reject(key, fmt.Sprintf("a number from %g to %g", least, most))
		}
		return v
	}
	sampling := Sampling{
		Temperature: within("temperature", 1, 0, 1e6), TopP: within("top_p", 1, 0, 1), MinP: within("min_p", 0, 0, 1),
		TopK: max(int(within("top_k", 0, -1, 1e9)), 0),
	}
	if *s.err != nil {
		return Sampling{}, fmt.Errorf("%s: %w", path, *s.err)
	}
	return sampling, nil
}

// Class returns the name of the model's class in transformers, such as LlamaForCausalLM.
func (c Config) Class() string { return architectures[c.Architecture].class }
