package dataset

import (
	"context"

	"tacho/engine/tokenizer"
)

// Endless gives the first n ids of prompt i, for any n.
type Endless func(i, n int) []int32

// LoadEndless returns the o.Count prompts of random or random-ids before they
// are cut to length, so that a sweep over lengths reads its file once.
func LoadEndless(ctx context.Context, o Options, t *tokenizer.Tokenizer) (Endless, error) {
	l, err := newLoader(o, t)
	if err != nil {
		return nil, err
	}
	return l.endless(ctx)
}

func (l *loader) random(ctx context.Context) ([]Request, error) {
	if err := checkSize(l.Count, l.Random.InputLen); err != nil {
		return nil, err
	}
	prompt, err := l.endless(ctx)
	if err != nil {
		return nil, err
	}
	return each(ctx, l.Count, func(i int) (Request, error) {
		o, rng := l.Random, l.rng("request", i)
		inputLen, outputLen := draw(rng, o.InputLen, o.RangeRatio), draw(rng, o.OutputLen, o.RangeRatio)
		return l.sized(prompt(i, inputLen), outputLen, rng), nil
	})
}

func (l *loader) endless(ctx context.Context) (Endless, error) {
	var questions []Request
	if l.Name == "random" {
		var err error
		if questions, err = l.questions(ctx); err != nil {
			return nil, err
		}
	}
	// No two prompts start alike while the vocabulary lasts, so that a server's prefix cache gains nothing.
	starts := l.rng("starts").Perm(len(l.ordinary))
	return func(i, n int) []int32 {
		cycle, start := l.ordinary, starts[i%len(starts)]
		if i < len(questions) {
			cycle, start = questions[i].IDs, 0
		}
		ids := make([]int32, n)
		for j := range ids {
			ids[j] = cycle[(start+j)%len(cycle)]
		}
		return ids
	}, nil
}

// questions returns the ids of up to l.Count of ShareGPT's, if a file is at hand.
func (l *loader) questions(ctx context.Context) ([]Request, error) {
	path := l.Path
	if path == "" {
		if path = shareGPTFile.Cached(l.Hub); path == "" {
			l.Infof("the prompts are synthetic ids, since ShareGPT is not in the cache; --dataset-path can name a file of real text")
			return nil, nil
		}
		l.Infof("the prompts are cut from %s", path)
	}
	questions, _, err := l.pick(ctx, path, func(e exchange) (*Request, error) {
		if ids := l.t.EncodeBare(e.prompt); len(ids) > 0 {
			return &Request{IDs: ids}, nil
		}
		return nil, nil
	})
	if err != nil {
		return nil, err
	}
	if len(questions) == 0 {
		return nil, l.enough(path, 0, "no record has a question and a reply")
	}
	return questions, l.enough(path, len(questions), "the rest are synthetic ids")
}
