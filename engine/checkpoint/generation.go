package checkpoint

import (
	"context"
	"fmt"
	"slices"
)

// Sampling is how a model's makers would have it sampled. A zero TopK cuts nothing.
type Sampling struct {
	Temperature, TopP, MinP float64
	TopK                    int
}

// Sampling returns that of generation_config.json. What it leaves out changes nothing of the model's distribution.
func (c *Checkpoint) Sampling(ctx context.Context) (Sampling, error) {
	s, path, err := c.readGeneration(ctx)
	if err != nil {
		return Sampling{}, err
	}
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

// StopTokens returns the ids that end a generation: those of config.json and
// of generation_config.json.
func (c *Checkpoint) StopTokens(ctx context.Context) ([]int32, error) {
	s, path, err := c.readGeneration(ctx)
	if err != nil {
		return nil, err
	}
	stop := slices.Concat(c.Config.EOS, s.tokens("eos_token_id"))
	if *s.err != nil {
		return nil, fmt.Errorf("%s: %w", path, *s.err)
	}
	return stop, nil
}

// readGeneration returns empty settings for a model without generation_config.json.
func (c *Checkpoint) readGeneration(ctx context.Context) (s settings, path string, err error) {
	var object map[string]any
	if !c.builtIn {
		object, path, err = c.readJSON(ctx, "generation_config.json")
	}
	return newSettings(object), path, err
}
